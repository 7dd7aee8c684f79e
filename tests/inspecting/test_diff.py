import json
import random
import shutil

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from hf_tokext import convert, diff, edit, prune, show
from hf_tokext.alignment import align_tokens
from tests.adapting.checkpoints import edit_json, with_pieces
from tests.support.tiny import GLM_FAMILIES, TEXT


@pytest.mark.parametrize("name", ["llama", "byte-bpe", *GLM_FAMILIES])
def test_a_source_and_its_conversion_are_the_same(name, tiny, converted):
    result = diff(tiny(name), converted(name), corpus=TEXT)
    assert (result.verdict, result.settings, result.serves, result.differing) == ("same", {}, True, 0)


def test_any_two_sources(tiny, converted):
    loaded = AutoTokenizer.from_pretrained(converted("byte-bpe"))
    assert diff(loaded, tiny("byte-bpe")).verdict == "same"
    result = diff(tiny("llama") / "tokenizer.model", loaded)
    assert result.verdict == "incompatible" and not result.serves
    assert "▁the" in [text for text, *_ in result.moved] and "▁the" not in result.lost.values()


def test_settings(converted, tmp_path, cli):
    base = converted("byte-bpe")
    new = edit(base, tmp_path / "new", rename={"<|endoftext|>": "<|end|>"}).folder.path
    edit_json(new / "tokenizer_config.json", padding_side="left", chat_template="\x1b[31m{{ messages }}")
    result = diff(base, new)
    assert (result.verdict, result.serves, result.renamed) == (
        "settings",
        True,
        {0: ("<|endoftext|>", "<|end|>")},
    )
    assert result.settings["padding_side"] == ("right", "left")
    assert {"eos_token", "chat_template"} < result.settings.keys()
    out = cli("diff", base, new).out
    assert out.startswith("settings: ") and "padding_side" in out and "\x1b" not in out


def test_another_pipeline_with_the_same_ids(converted, tmp_path):
    new = shutil.copytree(converted("byte-bpe"), tmp_path / "new")
    edit_json(new / "tokenizer.json", normalizer={"type": "Lowercase"})
    result = diff(converted("byte-bpe") / "tokenizer.json", new / "tokenizer.json")
    assert result.verdict == "settings" and "normalizer" in result.settings and result.cut


def test_an_extension_and_the_first_text_that_it_cuts_differently(tiny, tmp_path, cli):
    base, new = tiny("llama"), with_pieces(tiny("llama"), tmp_path / "new", "白河")
    (corpus := tmp_path / "c.txt").write_text("one\n" + "晚上" * 50 + "白河入海" + "流" * 50, "utf-8")
    result = json.loads(cli("diff", base, new, "--corpus", corpus, "--json").out)
    assert (result["verdict"], result["added"], result["serves"]) == ("extends", {"560": "白河"}, False)
    assert (result["documents"], result["differing"]) == (2, 1)
    assert result["tokens"] == [
        sum(len(r.ids) for r in show(t, corpus.read_text().split())) for t in (base, new)
    ]
    cut = result["cut"]
    assert (
        "白河" in cut["b"] and "".join(cut["a"]) == "".join(cut["b"]) == cut["text"] and len(cut["text"]) < 30
    )
    assert diff(new, base).verdict == "incompatible"


def test_a_pruned_vocabulary_moves_as_its_map_says(tiny, tmp_path):
    pruned = prune(tiny("chatglm3-6b"), TEXT[:2], tmp_path / "new", remove=30)
    result, moves = diff(tiny("chatglm3-6b"), pruned.folder.path), list(enumerate(pruned.old_to_new))
    assert [(old, new) for _, old, new in result.moved] == [m for m in moves if m[1] not in (None, m[0])]
    assert [*result.lost] == [old for old, new in moves if new is None] and not result.added


def test_the_alignment_rebuilds_the_second_list_from_the_first():
    choose = random.Random(0)
    for _ in range(300):
        first, second = (choose.sample(range(12), choose.randint(0, 10)) for _ in range(2))
        alignment = align_tokens(first, second)
        gone = {*alignment.lost, *(old for old, _ in alignment.moved)}
        rebuilt = {index: token for index, token in enumerate(first) if index not in gone}
        rebuilt |= {new: first[old] for old, new in alignment.moved} | {i: second[i] for i in alignment.added}
        assert rebuilt == dict(enumerate(second))
        assert {second[index] for index in alignment.added} == {*second} - {*first}
        assert alignment.keeps_ids == (second[: len(first)] == first)


@pytest.mark.parametrize("name", ["llama2", "qwen3"])
def test_real_sources_are_the_same_as_their_conversions(name, shared, tmp_path):
    assert diff(shared / "vocab" / name, convert(shared / "vocab" / name, tmp_path).path).verdict == "same"


def test_wordpiece_pieces_are_compared_whatever_marks_a_continuation(tmp_path):
    for prefix in ("##", "@@"):
        pieces = {"[UNK]": 0, "play": 1, f"{prefix}ing": 2}
        backend = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]", continuing_subword_prefix=prefix))
        backend.pre_tokenizer = pre_tokenizers.Whitespace()
        backend.save(str(tmp_path / f"{prefix}.json"))
    result = diff(tmp_path / "##.json", tmp_path / "@@.json", corpus=["playing"])
    assert (result.differing, result.lost, result.added) == (0, {}, {})

"""No command leaves a tokenizer beside weights that mean something else by its ids."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext as tokext
from hf_tokext import TokextError, adapt, check, convert, diff, edit, export, prune, push
from hf_tokext.checkpoints.model import vocabulary_record
from hf_tokext.formats.sentencepiece import parse_sentencepiece
from hf_tokext.reading.read import read_vocabulary
from tests.adapting.checkpoints import edit_json, llama, snapshot, tensors, with_pieces
from tests.files.commands import CORPUS
from tests.loopback_hub import loopback_hub
from tests.support.tiny import TEXT, sentencepiece_model

EMBED = "model.embed_tokens.weight"
OLD_TEXT = "The old tokenizer cuts this article."

WRITERS = {
    "convert": lambda m, out, **o: convert(m, out, **o),
    "convert another": lambda m, out, **o: convert(m.parent / "donor.model", out, **o),
    "edit": lambda m, out, **o: edit(m, out, special_tokens=["pad=<|pad|>"], **o),
    "rename": lambda m, out, **o: edit(m, out, rename={"</s>": "<|end|>"}, **o),
    "extend": lambda m, out, **o: tokext.extend(m, CORPUS, out, add=8, evidence=False, **o),
    "merge": lambda m, out, **o: tokext.merge(m, m.parent / "donor.model", out, protect="none", **o),
    "grow": lambda m, out, **o: tokext.grow(
        m, CORPUS, out, state=f"{out}.json", max_size=570, evidence=False, **o
    ),
    "tune": lambda m, out, **o: tokext.tune(CORPUS, out, base=m, sizes=[5, 10], evidence=False, **o),
    "prune": lambda m, out, **o: prune(m, TEXT, out, remove=9, **o),
    "train": lambda m, out, **o: tokext.train(CORPUS, out, vocab_size=520, evidence=False, **o),
}
KEEP_IDS = {"convert", "edit", "rename", "extend", "merge", "grow", "tune"}


@pytest.fixture(scope="module")
def original(tiny, tmp_path_factory):
    """It has spare rows enough for every extension here, so that counting rows shows nothing."""
    root = tmp_path_factory.mktemp("original")
    (root / "donor.model").write_bytes(sentencepiece_model(vocab_size=300))
    return llama(root / "m", tiny("llama"), spare=208)


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "root") / "m"


@pytest.fixture
def adapted(model, tmp_path):
    return adapt(
        model, with_pieces(model, tmp_path / "new", "白河", "黄山"), tmp_path / "adapted", for_training=True
    ).folder.path


def old_logits(place, size=560):
    ids = AutoTokenizer.from_pretrained(place)(OLD_TEXT, return_tensors="pt")["input_ids"]
    return AutoModelForCausalLM.from_pretrained(place)(ids).logits[..., :size]


def failures(folder):
    return " ".join(finding.message for finding in check(folder).findings if finding.status == "fail")


@pytest.mark.parametrize("name", WRITERS)
def test_writing_into_a_models_folder_keeps_its_logits_or_changes_nothing(name, model, original, tmp_path):
    before = snapshot(model)
    if name not in KEEP_IDS:
        with pytest.raises(TokextError, match='m-tokenizer"`, and then `hf-tokext adapt '):
            WRITERS[name](model, model, overwrite=True)
        assert snapshot(model) == before
        return
    WRITERS[name](model, model, overwrite=True)
    assert torch.equal(old_logits(model), old_logits(original))
    # Adapting it to itself gives what a separate folder gives.
    added = len(read_vocabulary(model)) - len(read_vocabulary(original))
    assert ("only spare rows" in failures(model)) == bool(added) == (name not in ("convert", "rename"))
    assert adapt(model, model, tmp_path / "itself", for_training=True).added == added
    adapt(original, model, tmp_path / "separate", for_training=True)
    assert torch.equal(
        tensors(tmp_path / "itself")[EMBED],
        tensors(tmp_path / "separate")[EMBED],
    )
    assert snapshot(tmp_path / "itself")["config.json"] == snapshot(tmp_path / "separate")["config.json"]


@pytest.mark.parametrize("name", WRITERS)
def test_pushing_into_a_models_repo_keeps_its_logits_or_changes_nothing(name, original, tmp_path):
    WRITERS[name](original, result := tmp_path / "result")
    with loopback_hub(tmp_path) as hub:
        hub.add("me/m", snapshot(original))
        if name in ("convert", "rename"):
            assert push(result, "me/m").commit
        else:
            with pytest.raises(TokextError, match="hf-tokext adapt me/m "):
                push(result, "me/m")
            assert not hub.count("POST", "/")
        assert torch.equal(old_logits("me/m"), old_logits(original))


def test_an_adapted_folder_goes_into_a_models_repo_only_with_its_weights(original, adapted, tmp_path):
    with loopback_hub(tmp_path) as hub:
        hub.add("me/m", snapshot(original))
        with pytest.raises(TokextError, match="Pass `with_model=True`"):
            push(adapted, "me/m")
        assert "model.safetensors" in push(adapted, "me/m", with_model=True).replaced
        assert torch.equal(old_logits("me/m"), old_logits(original))
        with pytest.raises(TokextError, match="would not suit"):
            push(convert(original, tmp_path / "base").path, "me/m")

        # Weights for another runtime would stay behind with the old rows.
        hub.add("me/onnx", snapshot(original) | {"onnx/model.onnx": b"old"})
        with pytest.raises(TokextError, match=r"Delete its model\.onnx"):
            push(adapted, "me/onnx", with_model=True)


def test_a_repos_rows_come_from_its_weights_and_not_from_its_config(tiny, tmp_path):
    short = llama(tmp_path / "short", tiny("llama"), spare=-40)
    edit_json(short / "config.json", vocab_size=560)
    assert "declares 560 rows, and the weights have 520" in failures(short)
    with loopback_hub(tmp_path) as hub:
        hub.add("me/m", snapshot(short))
        with pytest.raises(TokextError, match="know 520 tokens"):
            push(convert(tiny("llama"), tmp_path / "new").path, "me/m")


def test_a_size_under_llm_config_is_found(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "m")
    (folder / "config.json").write_text('{"llm_config": {"vocab_size": 500}}')
    assert "the model 500 rows" in failures(folder)


def test_another_extension_beside_adapted_weights_is_refused_everywhere(model, adapted, tmp_path):
    right = shutil.copytree(adapted, tmp_path / "right")
    shutil.copytree(with_pieces(model, tmp_path / "other", "黄山", "白河"), adapted, dirs_exist_ok=True)
    assert "adapted to another vocabulary" in failures(adapted)
    result = diff(right, adapted)
    assert (result.verdict, result.moved) == ("incompatible", (("白河", 560, 561), ("黄山", 561, 560)))
    assert diff(adapted, right).serves and not diff(adapted, adapted).serves
    for call in (
        lambda: adapt(adapted, right, tmp_path / "out"),
        lambda: export(adapted, tmp_path / "out.gguf"),
        lambda: push(adapted, "me/m", dry_run=True),
        lambda: convert(adapted, adapted, overwrite=True),
    ):
        with pytest.raises(TokextError, match="adapted to another vocabulary"):
            call()
    convert(right, adapted, overwrite=True)
    assert check(adapted).ok


def test_the_record_survives_a_fine_tune_and_tokens_that_the_user_appends(model, adapted, tmp_path):
    tuned, tokenizer = AutoModelForCausalLM.from_pretrained(adapted), AutoTokenizer.from_pretrained(adapted)
    tokenizer.add_tokens(["<tool>", "zork"])
    tuned.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for each in (tuned, tokenizer):
        each.save_pretrained(out := tmp_path / "tuned")
    convert(out, out, overwrite=True)
    assert check(out).ok
    shutil.copy(model / "tokenizer.model", out)
    for name in ("tokenizer.json", "tokenizer_config.json", "added_tokens.json", "hf_tokext.json"):
        (out / name).unlink()
    assert "adapted to another vocabulary" in failures(out)


def test_spare_rows_that_were_trained_after_an_extension_in_place_count(model):
    WRITERS["extend"](model, model, overwrite=True)
    tuned = AutoModelForCausalLM.from_pretrained(model)
    tuned.save_pretrained(model)
    assert "only spare rows" in failures(model)
    tuned.get_input_embeddings().weight.data[560:568] += 1
    tuned.save_pretrained(model)
    assert check(model).ok


@pytest.mark.parametrize("name", ["extend", "prune"])
def test_files_that_the_user_copies_over_to_the_weights_are_understood(name, model, original, tmp_path):
    WRITERS[name](model, tmp_path / "new")
    shutil.copytree(tmp_path / "new", model, dirs_exist_ok=True)
    assert f"hf-tokext adapt {model} {model}" in failures(model)
    with pytest.raises(TokextError, match="hf-tokext adapt"):
        export(model, tmp_path / "out.gguf", llama_cpp=converter(tmp_path))
    adapt(model, model, tmp_path / "itself", for_training=True)
    adapt(original, tmp_path / "new", tmp_path / "separate", for_training=True)
    assert torch.equal(tensors(tmp_path / "itself")[EMBED], tensors(tmp_path / "separate")[EMBED])


def converter(folder):
    (folder / "convert_hf_to_gguf.py").touch()
    return folder


def with_swapped_names(folder, first, second):
    for file in ("tokenizer.json", "tokenizer_config.json", "added_tokens.json"):
        text = (folder / file).read_text("utf-8")
        (folder / file).write_text(
            text.replace(first, "\0").replace(second, first).replace("\0", second), "utf-8"
        )


def test_the_weights_know_the_name_of_every_control_token_unless_edit_renamed_it(model, tmp_path):
    edit(model, tmp_path / "new", special_tokens=[f"<|audio_{n}|>" for n in range(200)])
    adapted = adapt(model, tmp_path / "new", tmp_path / "adapted").folder.path
    for old, new in (("</s>", "<|end|>"), ("<|end|>", "<|stop|>")):
        edit(adapted, adapted, rename={old: new}, overwrite=True)
    (adapted / "hf_tokext.json").unlink()  # as after a fine-tune
    assert check(adapted).ok and diff(tmp_path / "new", adapted).renamed == {2: ("</s>", "<|stop|>")}
    with_swapped_names(adapted, "<|audio_150|>", "<|audio_199|>")
    assert "another vocabulary" in failures(adapted)


def test_a_record_of_format_1_still_holds(adapted):
    record = json.loads((adapted / "config.json").read_text())["hf_tokext"]
    del record["names_sha256"]
    edit_json(adapted / "config.json", hf_tokext=record | {"format": 1, "controls": {"<s>": 1, "</s>": 2}})
    edit(adapted, adapted, rename={"</s>": "<|end|>"}, overwrite=True)
    assert check(adapted).ok
    edit_json(adapted / "config.json", hf_tokext=record | {"format": 1, "controls": {"<s>": 2}})
    assert "another vocabulary" in failures(adapted)


def test_another_token_at_an_id_is_no_rename(tiny, tmp_path):
    sql, tool = (
        edit(tiny("llama"), tmp_path / name, tokens=[f"<{name}>"]).folder.path for name in ("sql", "tool")
    )
    model = llama(tmp_path / "m", sql)
    result = diff(model, tool)
    assert (result.verdict, result.renamed, result.serves) == ("incompatible", {}, False)
    with pytest.raises(TokextError, match="id 560 is '<sql>', and becomes '<tool>'"):
        convert(tool, model, overwrite=True)
    adapt(model, tool, tmp_path / "out", for_training=True)
    assert not torch.equal(tensors(tmp_path / "out")[EMBED][560], tensors(model)[EMBED][560])


def test_an_old_token_becomes_eos_only_together_with_the_models_configs(model, tmp_path):
    before = snapshot(model)
    with pytest.raises(TokextError, match=r"generation_config\.json stops at 2"):
        edit(model, model, special_tokens=["eos=<s>"], overwrite=True)
    assert snapshot(model) == before
    edit(model, tmp_path / "new", special_tokens=["eos=<s>"])
    out = adapt(model, tmp_path / "new", tmp_path / "out").folder.path
    assert check(out).ok and 1 in json.loads((out / "generation_config.json").read_text())["eos_token_id"]
    shutil.copytree(tmp_path / "new", model, dirs_exist_ok=True)
    assert "stops at 2" in failures(model)


def test_an_adapter_is_compared_with_its_base(model, adapted, tmp_path):
    tokext.add_lora(AutoModelForCausalLM.from_pretrained(adapted), r=2).save_pretrained(
        out := tmp_path / "lora"
    )
    shutil.copytree(tmp_path / "new", out, dirs_exist_ok=True)
    assert check(out).ok
    shutil.copytree(with_pieces(model, tmp_path / "other", "黄山", "白河"), out, dirs_exist_ok=True)
    assert "does not suit the adapter's base" in failures(out)
    edit_json(out / "adapter_config.json", base_model_name_or_path="me/elsewhere")
    assert any("was not compared" in finding.message for finding in check(out).findings)


def test_weights_without_a_tokenizer_take_one_of_their_size(tiny, original, tmp_path):
    for name, spare in (("fits", 0), ("large", 5000)):
        folder = llama(tmp_path / name, tiny("llama"), spare=spare)
        for file in folder.glob("tokenizer*"):
            file.unlink()
    assert convert(original, tmp_path / "fits").size == 560
    with pytest.raises(TokextError, match="far more than these 560 tokens"):
        convert(original, tmp_path / "large")


def test_the_hash_that_models_store_never_changes():
    from hashlib import sha256

    vocabulary = parse_sentencepiece(
        sentencepiece_model(vocab_size=200, user_defined_symbols=["<think>", "zork"])
    )
    texts = [None] * 4 + [piece.text for piece in vocabulary.pieces[4:]]
    assert texts[4] == "zork"
    assert vocabulary_record(vocabulary)["sha256"] == sha256(json.dumps(texts).encode()).hexdigest()

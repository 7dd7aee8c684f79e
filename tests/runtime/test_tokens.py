"""Control tokens, added tokens, the vocabulary and decoding."""

import json
import pickle
import random

import numpy as np
import pytest
import torch
from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import TextIteratorStreamer

from hf_tokext import GLMTokenizer, GLMTokenizerFast
from tests.support.tiny import GLM_FAMILIES


def bare(tok, text, **options):
    return tok.encode(text, add_special_tokens=False, **options)


def test_vocabulary_has_one_entry_for_each_id(tok):
    assert sorted(json.loads(json.dumps(tok.get_vocab())).values()) == list(range(len(tok)))


def test_every_control_token_is_recognised_unless_split(tok):
    assert {"[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"} <= set(tok.all_special_tokens)
    for text, index in zip(tok.all_special_tokens, tok.all_special_ids, strict=True):
        assert bare(tok, f"a{text}b") == [*bare(tok, "a"), index, *bare(tok, "b")]
        assert (
            tok.decode(bare(tok, f"a{text}b", split_special_tokens=True), skip_special_tokens=True)
            == f"a{text}b"
        )


def test_bare_names_work_but_cut_no_word(load):
    tok = load("chatglm3-6b")
    assert not set(bare(tok, "philosophy sopping people")) & set(tok.all_special_ids)
    assert tok.get_command("sop") == tok.convert_tokens_to_ids("sop") == tok.get_prefix_tokens()[1]
    assert [tok.get_command(name) for name in ("<bos>", "<eos>", "<pad>")] == [1, 2, 0]


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("chatglm-6b", "a"),
        ("chatglm2-6b", "a"),
        ("chatglm3-6b", "a<eop>"),
        ("glm-4-9b-chat", "a<eop><|endoftext|>"),
    ],
)
def test_decode_without_a_flag_suits_the_models_chat(load, name, default):
    tok = load(name)
    ids = [*bare(tok, "a<eop>"), tok.eos_token_id]
    assert tok.decode(ids) == default
    assert tok.decode(ids, skip_special_tokens=True) == "a"
    assert tok.decode(ids, skip_special_tokens=False) == f"a<eop>{tok.eos_token}"


def test_decode_takes_any_container_and_ignores_unknown_ids(tok):
    text = "if x:\n    y\ta , b !"
    ids = [-100, *bare(tok, text), len(tok), 10**6]
    for form in (ids, np.array(ids), torch.tensor(ids), list(torch.tensor(ids)), tuple(ids)):
        assert tok.decode(form) == text
    assert tok.batch_decode(torch.tensor([ids, ids])) == tok.decode([ids, ids]) == [text, text]
    assert tok.decode([]) == ""


def test_image_ids_shift_the_text_and_decode_to_nothing(load):
    early, late = load("chatglm-6b-early"), load("chatglm-6b")
    ids = early.encode("a <image_7>\n")
    assert ids == [index + 20_000 for index in late.encode("a <image_7>\n")]
    assert early.decode([7, *ids]) == "a <image_7>\n"
    assert early.convert_ids_to_tokens(7) == "<image_7>"


def test_streamer_joins_to_the_full_decode(tok):
    streamer = TextIteratorStreamer(tok)
    for index in bare(tok, "a 龘😊 b"):
        streamer.put(np.array([index]))
    streamer.end()
    assert "".join(streamer) == "a 龘😊 b"


@pytest.mark.parametrize("name", GLM_FAMILIES)
def test_bare_tokenizers_encodes_and_streams_alike(converted, load, name):
    backend = Tokenizer.from_file(str(converted(name) / "tokenizer.json"))
    text = "a 龘😊 b\n   c"
    assert backend.encode(text, text).ids == load(name).encode(text, text)
    stream = DecodeStream(skip_special_tokens=True)
    assert "".join(stream.step(backend, index) or "" for index in backend.encode(text).ids) == text


def test_added_words_are_used_and_survive_a_save(tok, tmp_path):
    size = len(tok)
    assert tok.add_tokens(["Zork", "谁呀", "café", "Zork"]) == 3
    assert tok.add_special_tokens({"additional_special_tokens": ["<tool>"]}) == 1
    tok.save_pretrained(tmp_path)
    texts = ["play Zork now", "Zork", "playZorknow", "Zork Zork", "你是谁呀好", "a\nZork  café\t"]
    for each in (tok, type(tok).from_pretrained(tmp_path), pickle.loads(pickle.dumps(tok))):
        assert len(each) == size + 4
        for text in texts:
            ids = bare(each, text)
            assert sum(index >= size for index in ids) == sum(map(text.count, ("Zork", "谁呀", "café")))
            assert each.decode(ids) == text
        assert each.decode(bare(each, "a<tool>[gMASK]"), skip_special_tokens=True) == "a"


def test_added_token_flags(load):
    tok = load("chatglm2-6b")
    tok.add_tokens(
        [AddedToken("Zork", single_word=True), AddedToken("<x>", lstrip=True, rstrip=True)],
        special_tokens=True,
    )
    assert len(tok) - 2 in bare(tok, "a Zork") and len(tok) - 2 not in bare(tok, "aZork")
    assert bare(tok, "a  <x>  b") == bare(tok, "a<x>b")


def test_sp_tokenizer(load):
    tok = load("chatglm-6b-early")
    inner, text = tok.sp_tokenizer, "a\n  b"
    assert inner.encode(text) == bare(tok, text) and inner.tokenize(text) == tok.tokenize(text)
    assert inner.decode(inner.encode(text)) == text
    assert inner["[gMASK]"] == tok.gmask_token_id and inner[tok.eop_token_id] == "<eop>"
    assert inner.num_tokens == len(tok) == inner.num_image_tokens + len(inner.text_tokenizer.proto.pieces)
    assert inner.text_tokenizer.convert_token_to_id("</s>") == tok.end_token_id - 20_000
    assert inner.tokenize("你好", add_dummy_prefix=False)[0][0] == "你"
    assert "<n>" not in inner.tokenize(text, linebreak=False)


@pytest.mark.parametrize("controls", [[], ["Ġthe"]])
@pytest.mark.parametrize("skip", [False, True])
def test_long_rows_decode_alike_through_tiktoken_and_through_the_table(controls, skip, converted):
    exact, fast = (
        kind.from_pretrained(converted("glm-4-9b-chat")) for kind in (GLMTokenizer, GLMTokenizerFast)
    )
    for tokenizer in (exact, fast):
        tokenizer.add_tokens(controls, special_tokens=True)
    rng, size = random.Random(0), exact.vocab_size
    odd = [-100, 2**40, len(exact), *exact.all_special_ids]
    rows = [rng.choices(range(size), k=200) for _ in range(100)]
    for row in rows:
        for place in rng.sample([0, 1, 100, -2, -1], rng.randint(0, 3)):
            row[place] = rng.choice(odd)
    assert exact.batch_decode(rows, skip) == fast.batch_decode(rows, skip)

import random

import numpy as np
import pytest
import torch
from transformers import DataCollatorWithPadding

from hf_tokext import GLMTokenizer, GLMTokenizerFast
from hf_tokext.runtime.tokenizer.engines import MAX_WHITESPACE_RUN
from hf_tokext.runtime.tokenizer.model_inputs import MAX_MASK_LENGTH
from tests.support.tiny import GLM_FAMILIES

WORDS = [
    "a",
    "the",
    " ",
    " ",
    "  ",
    "\n",
    "\t",
    "你好",
    "龘",
    "😊",
    "1",
    ",",
    "[MASK]",
    "[gMASK]",
    "<sop>",
    "Zork",
    "谁呀",
]


def plain(batch):
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in batch.items()}


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_keeps_positions_and_mask_aligned(tok, side):
    batch = tok(["a", "a b c"], padding=True, padding_side=side, return_tensors="np")
    alone = tok(["a"], padding=True, return_tensors="np")
    length, width = alone["input_ids"].shape[1], batch["input_ids"].shape[1]
    real = np.arange(length) + (width - length) * (side == "left")
    padding = np.setdiff1d(np.arange(width), real)
    assert len(padding) and (batch["input_ids"][0, padding] == tok.pad_token_id).all()
    assert (batch["input_ids"][0, real] == alone["input_ids"][0]).all()
    assert (batch["position_ids"][0][..., real] == alone["position_ids"][0]).all()
    assert not batch["position_ids"][0][..., padding].any()
    mask = batch["attention_mask"][0]
    if mask.ndim == 1:
        assert mask.tolist() == [int(place in real) for place in range(width)]
    else:
        assert (mask[0][np.ix_(real, real)] == alone["attention_mask"][0, 0]).all()
        assert mask[0][padding].all() and mask[0][:, padding].all()


def test_collator_pads_as_the_call_does(tok):
    texts = ["a", "a b c 你好"]
    wanted = tok(texts, padding=True, pad_to_multiple_of=8, return_tensors="pt")
    assert wanted["input_ids"].shape[1] % 8 == 0
    for options in ({}, {"truncation": True, "max_length": 50}, {"return_tensors": "pt"}):
        rows = [tok(text, **options) for text in texts]
        if "return_tensors" in options:
            rows = [{name: value[0] for name, value in row.items()} for row in rows]
        batch = DataCollatorWithPadding(tok, pad_to_multiple_of=8)(rows)
        assert batch.keys() == wanted.keys()
        assert all(torch.equal(batch[name], wanted[name]) for name in wanted)


def test_chatglm_6b_leaves_unpadded_rows_to_the_model(load):
    tok = load("chatglm-6b")
    assert [*tok("a")] == [*tok(["a", "b c"])] == ["input_ids"]
    batch = tok("a [MASK] b", "c", padding=True, return_tensors="pt")
    ids = batch["input_ids"][0].tolist()
    context, answer = ids.index(tok.bos_token_id), len(ids) - ids.index(tok.bos_token_id)
    assert batch["attention_mask"].dtype == torch.bool and batch["attention_mask"].shape == (
        1,
        1,
        len(ids),
        len(ids),
    )
    assert batch["position_ids"][0].tolist() == [
        [*range(context), *[ids.index(tok.mask_token_id)] * answer],
        [*[0] * context, *range(1, answer + 1)],
    ]


@pytest.mark.parametrize(
    ("text", "ending"),
    [("a", ["[gMASK]", "<sop>"]), ("a[MASK]", ["[MASK]", "<sop>"]), ("[gMASK]a", ["</s>", "<sop>"])],
)
def test_early_release_adds_a_mask_only_where_there_is_none(load, text, ending):
    tok = load("chatglm-6b-early")
    tokens = tok.convert_ids_to_tokens(tok.encode(text))
    assert tokens[-2:] == ending and sum("MASK" in token for token in tokens) == 1


@pytest.mark.parametrize("name", [*GLM_FAMILIES, "llama"])
def test_both_classes_answer_random_calls_alike(converted, name):
    both = [kind.from_pretrained(converted(name, "fast")) for kind in (GLMTokenizer, GLMTokenizerFast)]
    chance = random.Random(name)

    def texts():
        return ["".join(chance.choices(WORDS, k=chance.randint(1, 8))) for _ in range(3)]

    for turn in range(150):
        if turn == 75:
            assert [tok.add_tokens(["Zork", "谁呀"]) for tok in both] == [2, 2]
        options = {
            "text": texts(),
            "text_pair": chance.choice([None, texts()]),
            "add_special_tokens": chance.random() < 0.8,
            "split_special_tokens": chance.random() < 0.2,
            "padding": chance.choice([False, True, "max_length"]),
            "padding_side": chance.choice(["left", "right"]),
            "truncation": True,
            "max_length": chance.randint(6, 30),
            "return_token_type_ids": chance.random() < 0.3,
            "return_special_tokens_mask": chance.random() < 0.3,
        }
        side = chance.choice(["left", "right"])
        for tok in both:
            tok.truncation_side, tok.pad_token = side, tok.pad_token or tok.eos_token
        exact, fast = (plain(tok(**options)) for tok in both)
        assert exact == fast, options
        assert both[0].batch_decode(exact["input_ids"]) == both[1].batch_decode(fast["input_ids"])


def test_other_ways_to_call(tok):
    ids = tok.encode("a b", "c")
    assert tok.encode_plus("a b", "c")["input_ids"] == ids
    assert tok.batch_encode_plus([("a b", "c")])["input_ids"] == [ids]
    first, second = (tok.encode(text, add_special_tokens=False) for text in ("a b", "c"))
    assert tok.build_inputs_with_special_tokens(first, second) == ids
    assert len(tok.get_special_tokens_mask(first, second)) == len(ids)
    assert tok.num_special_tokens_to_add(pair=True) == len(ids) - len(first) - len(second)
    assert tok.convert_tokens_to_ids(tok.tokenize("a b")) == first
    assert tok.convert_tokens_to_string(tok.tokenize("a b")) == "a b"
    assert tok("a", text_target="a b")["labels"] == tok.encode("a b")
    assert tok([])["input_ids"] == []
    words = [index for word in ("the", "a") for index in tok.encode(word, add_special_tokens=False)]
    assert tok(["the", "a"], is_split_into_words=True, add_special_tokens=False)["input_ids"] == words


def test_offsets_are_ordered_and_bytes_point_at_their_character(converted):
    for name in GLM_FAMILIES:
        tok = GLMTokenizerFast.from_pretrained(converted(name, "fast"))
        offsets = tok("a 龘b", add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        assert offsets == sorted(offsets) and offsets.count((2, 3)) == 3
        padded = tok(["a", "a 龘b"], padding=True, return_offsets_mapping=True)
        assert (
            padded["input_ids"][0][padded.char_to_token(0, 0)] == tok.encode("a", add_special_tokens=False)[0]
        )
        assert padded["offset_mapping"][0] == padded.encodings[0].offsets


def test_plain_vocabularies_obey_the_bos_and_eos_flags(load):
    tok = load("llama", add_bos_token=False, add_eos_token=True)
    assert tok.encode("a") == [*tok.encode("a", add_special_tokens=False), tok.eos_token_id]
    assert load("chatglm3-6b", add_bos_token=False).encode("a") == load("chatglm3-6b").encode("a")


def test_lone_surrogate_is_named(load):
    with pytest.raises(ValueError, match=r"Character 1 .* lone surrogate '\\ud800'"):
        load("chatglm2-6b")(["a", "b\ud800"])


def test_limits_are_refused_with_their_cure(converted):
    with pytest.raises(ValueError, match="truncation=True"):
        GLMTokenizer.from_pretrained(converted("chatglm-6b"))("龘" * MAX_MASK_LENGTH, padding=True)
    tok = GLMTokenizer.from_pretrained(converted("glm-4-9b-chat"))
    longest = " " * MAX_WHITESPACE_RUN + "a"
    assert tok.decode(tok.encode(longest, add_special_tokens=False)) == longest
    with pytest.raises(ValueError, match="whitespace"):
        tok.encode(" " + longest)

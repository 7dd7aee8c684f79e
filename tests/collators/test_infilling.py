from functools import cache

import pytest
import torch

from hf_tokext import ChatCollator, InfillingCollator, TokextError
from tests.support.folders import load_tokenizer
from tests.support.tiny import GLM_FAMILIES, TEXT

MASKS = ["[MASK]", "[sMASK]", "[gMASK]"]
LONG = "".join(TEXT[5:8] * 3)


@pytest.fixture(scope="module")
def glm(tiny):
    return cache(lambda family: load_tokenizer(tiny(family)))


def solved(tokenizer, batch, mask):
    """The first row's text, put together again from what the model is given and taught; and its spans."""
    sop, eop, mask = tokenizer.convert_tokens_to_ids(["<sop>", "<eop>", mask])
    ids, labels, positions = (batch[name][0].tolist() for name in ("input_ids", "labels", "position_ids"))
    flat = not isinstance(positions[0], list)
    first = next(at for at, label in enumerate(labels) if label != -100) - 1
    blanks = [at for at in range(2 * flat, first) if ids[at] == mask]
    spans = {}
    for at in (at for at in range(first, len(ids)) if ids[at] == sop):
        end = labels.index(eop, at + 1)
        assert ids[at + 1 : end] == labels[at + 1 : end] != []
        if not flat:
            assert positions[0][at:end] == [positions[0][at]] * (end - at)
            assert positions[1][at:end] == list(range(1, end - at + 1))
        spans[blanks[len(spans)] if flat else positions[0][at]] = labels[at + 1 : end]
    assert sorted(spans) == blanks
    if not flat:
        assert batch["attention_mask"][0, 0].tolist() == [
            [key >= first and key > query for key in range(len(ids))] for query in range(len(ids))
        ]
    whole = [index for at in range(first) for index in spans.get(at, [ids[at]])]
    return [index for index in whole if index not in tokenizer.all_special_ids], spans


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("mask", MASKS)
def test_the_spans_fill_their_blanks(glm, family, mask):
    tokenizer = glm(family)
    for seed, text in enumerate(["a", "a b", *TEXT[:3], *TEXT[5:8], LONG]):
        batch = InfillingCollator(tokenizer, masks={mask: 1}, seed=seed)([{"text": text}])
        assert solved(tokenizer, batch, mask)[0] == tokenizer.encode(text, add_special_tokens=False)


def test_each_kind_of_blank_has_its_shape(glm):
    tokenizer = glm("chatglm-6b")
    ids = tokenizer.encode(LONG, add_special_tokens=False)
    found = {
        mask: [
            solved(tokenizer, InfillingCollator(tokenizer, masks={mask: 1}, seed=n)([LONG]), mask)[1]
            for n in range(20)
        ]
        for mask in MASKS
    }
    lengths = [len(span) for spans in found["[MASK]"] for span in spans.values()]
    assert (
        sum(lengths) / 20 == pytest.approx(0.15 * len(ids), abs=1) and 2.5 < sum(lengths) / len(lengths) < 3.5
    )
    assert any(list(spans) != sorted(spans) for spans in found["[MASK]"])
    for sentence in (tokenizer.decode(span) for spans in found["[sMASK]"] for span in spans.values()):
        assert sentence[-1] in "。?" and sum(map(sentence.count, "。?")) == 1
    for (span,) in (spans.values() for spans in found["[gMASK]"]):
        assert span == ids[-len(span) :] and len(ids) / 2 <= len(span) < len(ids)


def test_a_decimal_point_ends_no_sentence(glm):
    tokenizer, text = glm("chatglm3-6b"), "It is 3.14 now. Stop."
    batches = (
        InfillingCollator(tokenizer, masks={"[sMASK]": 1}, ratio=0.01, seed=n)([text]) for n in range(12)
    )
    spans = [span for batch in batches for span in solved(tokenizer, batch, "[sMASK]")[1].values()]
    assert {tokenizer.decode(span).strip() for span in spans} == {"It is 3.14 now.", "Stop."}


def test_gmask_on_chatglm_6b_is_its_prompt_and_answer_layout(glm):
    tokenizer = glm("chatglm-6b")
    batch = InfillingCollator(tokenizer, masks={"[gMASK]": 1}, seed=0)([TEXT[0], TEXT[5]])
    for name, column in ChatCollator(tokenizer)([row_of(batch, 0), row_of(batch, 1)]).items():
        assert torch.equal(batch[name], column)


def row_of(batch, index):
    real = ~batch["attention_mask"][index, 0, -1]
    return {name: batch[name][index][real] for name in ("input_ids", "labels")}


@pytest.mark.parametrize("family", ["chatglm-6b-early", "glm-4-9b-chat"])
@pytest.mark.parametrize("limit", [8, 40])
def test_long_texts_fit_and_keep_labels(glm, family, limit):
    labels = InfillingCollator(glm(family), max_length=limit)([LONG] * 30)["labels"]
    assert labels.shape[1] <= limit and (labels != -100).sum(1).min() >= 2


def test_blanks_follow_the_seed_or_else_torch(glm):
    fixed, free = (InfillingCollator(glm("chatglm-6b"), seed=seed) for seed in (3, None))
    assert fixed([LONG])["input_ids"].tolist() == fixed([LONG])["input_ids"].tolist()
    torch.manual_seed(0)
    first, second = free([LONG])["input_ids"].tolist(), free([LONG])["input_ids"].tolist()
    torch.manual_seed(0)
    assert free([LONG])["input_ids"].tolist() == first != second


def test_text_that_spells_a_control_token_stays_text(glm):
    tokenizer = glm("chatglm-6b")
    ids = InfillingCollator(tokenizer, masks={"[gMASK]": 1})(["a <sop> b <sop> c"])["input_ids"]
    assert (ids == tokenizer.bos_token_id).sum() == 1


@pytest.mark.parametrize(
    ("name", "options", "row", "message"),
    [
        ("llama", {}, "a", "needs a GLM tokenizer"),
        ("chatglm-6b", {"masks": {"[mask]": 1}}, "a", "masks is"),
        ("chatglm-6b", {"ratio": 0}, "a", "ratio is"),
        ("chatglm-6b", {"max_length": 3}, "a", "max_length is"),
        ("chatglm-6b", {}, "", "empty"),
        ("chatglm-6b", {}, {"body": "a"}, "needs text"),
    ],
)
def test_bad_input(glm, name, options, row, message):
    with pytest.raises(TokextError, match=message):
        InfillingCollator(glm(name), **options)([row])

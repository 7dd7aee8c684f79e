"""Both classes against what the original tokenizers return."""

import hashlib
import json

import numpy as np
import pytest
import sentencepiece
from transformers import AutoTokenizer

from hf_tokext import GLMTokenizer, GLMTokenizerFast, convert
from tests.support.corpora import CORPORA
from tests.support.tiny import GLM_FAMILIES

# Where tokenizers' Precompiled normaliser and its float64 sums part from SentencePiece; see docs/glm.md.
FOLDED_DIFFERENTLY = {"ａ́ ﬁ́", "ｶﾞｷﾞ ガギ"}
NEAR_TIES = 2


def documents(shared, name):
    with open(shared / "corpus" / name / "test.jsonl", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    return [row.get("text") or "\n".join(message["content"] for message in row["messages"]) for row in rows]


@pytest.fixture(scope="module", params=GLM_FAMILIES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def expected(shared, family):
    return json.loads((shared / "expected" / f"{family}.json").read_bytes())


@pytest.fixture(scope="module", params=["original", "exact", "fast"])
def tok(request, shared, real, family):
    if request.param == "original":
        return GLMTokenizer.from_pretrained(shared / "vocab" / family)
    return (GLMTokenizer if request.param == "exact" else GLMTokenizerFast).from_pretrained(real(family))


def is_approximate(tok, family):
    return tok.is_fast and family.startswith("chatglm-6b")


def test_texts(tok, family, expected):
    wrong = set()
    for case in expected["texts"]:
        assert tok.decode(case["ids"]) == case["decoded"]
        if tok.encode(case["text"], add_special_tokens=False) != case["ids"]:
            wrong.add(case["text"])
    assert wrong == (FOLDED_DIFFERENTLY if is_approximate(tok, family) else set())


def test_special_tokens(tok, expected):
    assert len(tok) == expected["len"]
    assert {name: getattr(tok, name) for name in expected["token_ids"]} == expected["token_ids"]
    for case in [*expected["single"], *expected.get("pairs", ())]:
        assert tok.encode(case["text"], case.get("pair")) == case["ids"]
    case = expected["truncated"]
    assert tok.encode(case["text"], truncation=True, max_length=case["max_length"]) == case["ids"]


def test_padding(tok, expected):
    wanted = dict(expected["padded"])
    batch = tok(wanted.pop("texts"), padding=True)
    assert {name: np.array(rows, dtype=int).tolist() for name, rows in batch.items()} == wanted


def test_chats(tok, expected):
    for case in expected["chats"]:
        assert (
            tok.apply_chat_template(case["messages"], add_generation_prompt=True, return_dict=False)
            == case["ids"]
        )


def test_corpora(tok, family, expected, shared):
    wrong = 0
    for name, digests in expected["corpus"].items():
        rows = tok(documents(shared, name), add_special_tokens=False, verbose=False)["input_ids"]
        for ids, digest in zip(rows, digests, strict=True):
            wrong += digest not in (None, hashlib.sha1(",".join(map(str, ids)).encode()).hexdigest()[:8])
    assert wrong == (NEAR_TIES if is_approximate(tok, family) else 0)


@pytest.mark.parametrize("name", ["llama2", "chinese-llama"])
def test_plain_checkpoints_match_sentencepiece(shared, real, name, tmp_path):
    original = shared / "vocab" / name / "tokenizer.model"
    engine = sentencepiece.SentencePieceProcessor(model_file=str(original))
    # LLaMA's own class departs from its model file on transformers 5, and ours does not.
    folder = convert(original.parent, tmp_path, auto_class="fast").path if name == "llama2" else real(name)
    tok = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    assert (folder / "tokenizer.model").read_bytes() == original.read_bytes()
    assert tok.encode("a") == [1, 263]
    for corpus in CORPORA:
        texts = documents(shared, corpus)
        assert tok(texts, add_special_tokens=False)["input_ids"] == engine.encode(texts)


def test_documented_cases(real):
    six, three, four = (
        GLMTokenizer.from_pretrained(real(name)) for name in ("chatglm-6b", "chatglm3-6b", "glm-4-9b-chat")
    )
    assert six.decode([67342, 12, 130001, 130004, 74747]) == "答: 晚上"
    assert three.decode([36474, 64988, -100]) == "你"
    assert four.apply_chat_template([{"role": "user", "content": "\na"}], return_dict=False)[3] == 271
    assert four.build_single_message("user", "", "\na")[1:3] == [198, 198]

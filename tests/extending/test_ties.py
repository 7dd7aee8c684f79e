"""Versions of SentencePiece break ties between Unigram cuts differently, so new pieces must make none."""

import json
import random
import subprocess

import pytest
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from hf_tokext import Corpus, extend, grow, merge
from hf_tokext.reading.read import read_vocabulary
from tests.support import stacks
from tests.support.tiny import sentencepiece_model

ENCODE = (
    "import json, sys, sentencepiece;"
    "print(json.dumps(sentencepiece.SentencePieceProcessor(sys.argv[1]).encode(json.load(sys.stdin))))"
)
LETTERS = "甲乙丙丁戊己"


def disagreements(folder, texts):
    """How many texts get other ids from sentencepiece 0.1.99 than from the installed version."""
    [model] = map(str, folder.glob("*.model"))
    old = subprocess.check_output(
        [stacks.python("t433"), "-c", ENCODE, model], input=json.dumps(texts), text=True
    )
    new = SentencePieceProcessor(model).encode(texts)
    return sum(a != b for a, b in zip(json.loads(old), new, strict=True))


def unigram(folder, pieces):
    proto = ModelProto.FromString(sentencepiece_model(vocab_size=200))
    del proto.pieces[3:]
    chance = random.Random(0)
    for text, score in {"▁": -3, "z": -20, **{text: chance.uniform(-9, -6) for text in pieces}}.items():
        proto.pieces.add(piece=text, score=score)
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(proto.SerializeToString())
    return folder


@pytest.mark.usefixtures("on_stack")
@pytest.mark.parametrize("command", ["extend", "grow", "merge"])
def test_overlapping_pieces_and_repetitions_make_no_tie(tmp_path, command):
    base, out, chance = unigram(tmp_path / "base", LETTERS), tmp_path / "out", random.Random(0)
    texts = ["".join(chance.choices(LETTERS + " ", k=12)) for _ in range(500)]
    if command == "extend":
        extend(base, texts, out, add=20)
    elif command == "grow":
        grow(base, texts, out, state=tmp_path / "state.json", max_size=len(read_vocabulary(base)) + 60)
    else:
        merge(base, unigram(tmp_path / "donor", ["甲乙", "乙丙", "丙丁", "甲甲", "己己"]), out)
    assert len(read_vocabulary(out)) >= len(read_vocabulary(base)) + 3
    triples = [f"{'z' * n}{a}{b}{c}" for a in LETTERS for b in LETTERS for c in LETTERS for n in range(8)]
    assert disagreements(out, triples) == 0


def test_a_repetition_is_added_only_by_name(tmp_path):
    base = unigram(tmp_path / "base", LETTERS)
    merged = merge(base, unigram(tmp_path / "donor", ["甲甲", "甲乙"]), tmp_path / "merged")
    assert merged.pieces == ("甲乙",)
    assert [texts for reason, texts in merged.skipped.items() if "repetition" in reason] == [["甲甲"]]
    assert (
        "甲甲"
        in extend(base, ["乙丙丁"] * 9, tmp_path / "named", add=3, words=["甲甲"], evidence=False).pieces
    )


@pytest.mark.usefixtures("on_stack")
def test_chatglm_6b_on_text_with_many_spaces(shared, tmp_path):
    base, chance = shared / "vocab/chatglm-6b", random.Random(0)
    train, test = (
        [
            "".join(letter + " " * (chance.random() < 0.1) for letter in text)
            for text in list(Corpus(shared / f"corpus/zh/{split}.jsonl"))[:2000]
        ]
        for split in ("train", "test")
    )
    extend(base, train, tmp_path, add=600)
    # Rounding in float32 still makes a rare near-tie, as it does between the base's own pieces.
    assert disagreements(tmp_path, test) <= disagreements(base, test) + 2

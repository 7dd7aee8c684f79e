"""Wherever the writer picks a fast class, tokenizer.json must give SentencePiece's ids."""

import random

import pytest
from tokenizers import Tokenizer

from hf_tokext.formats.encoder import Encoder
from hf_tokext.formats.sentencepiece import parse_sentencepiece
from hf_tokext.formats.tokenizer_json import tokenizer_json
from hf_tokext.reading.families import with_family
from hf_tokext.vocabulary import Obstacle, Piece, PieceType
from tests.support.tiny import llama_model


def disagreements(vocabulary, alphabet, seed):
    chance = random.Random(seed)
    texts = ["".join(chance.choices(alphabet, k=chance.randint(1, 12))) for _ in range(400)]
    encodings = Tokenizer.from_str(tokenizer_json(vocabulary)).encode_batch(texts, add_special_tokens=False)
    exact = Encoder(vocabulary).encode(texts)
    return [text for text, ids, fast in zip(texts, exact, encodings, strict=True) if ids != fast.ids]


@pytest.fixture(scope="module")
def base():
    return parse_sentencepiece(llama_model())


def with_random_pieces(base, seed, score):
    chance, texts = random.Random(seed), ["甲", "乙", "丙"]
    while len(texts) < 25:
        if (joined := chance.choice(texts) + chance.choice(texts)) not in texts and len(joined) < 6:
            texts.append(joined)
    return base.with_pieces(Piece(text, score(chance)) for text in texts)


@pytest.mark.parametrize("seed", range(10))
def test_distinct_scores_agree(base, seed):
    vocabulary = with_random_pieces(base, seed, lambda chance: -1000 - 1000 * chance.random())
    assert vocabulary.obstacle is None
    assert disagreements(vocabulary, "甲乙丙甲乙丙 a", seed) == []


def test_tied_scores_disagree_and_are_seen(base):
    vocabulary = with_random_pieces(base, 0, lambda chance: 0.0)
    assert disagreements(vocabulary, "甲乙丙", 0) and vocabulary.obstacle is Obstacle.TIES


def test_a_piece_whose_character_is_no_piece_disagrees_and_is_seen(base):
    vocabulary = base.with_pieces([Piece("甲乙", -5000.0)])
    assert disagreements(vocabulary, "甲乙", 0) and vocabulary.obstacle is Obstacle.CHARACTERS


@pytest.mark.parametrize("dummy_prefix", [True, False])
def test_placeholders_and_symbols_in_bpe(dummy_prefix):
    vocabulary = parse_sentencepiece(llama_model(add_dummy_prefix=dummy_prefix, pad_id=3))
    vocabulary = with_family(vocabulary, "chatglm-6b")
    assert vocabulary.obstacle is None
    assert disagreements(vocabulary, ["a", "the", " ", " " * 40, "\n", "\t", "你"], 0) == []
    vocabulary = vocabulary.with_pieces([Piece("甲乙", 0.0, PieceType.USER_DEFINED)])
    assert bool(disagreements(vocabulary, ["甲乙", "a"], 0)) == bool(vocabulary.obstacle) == dummy_prefix


def test_unknown_characters_without_byte_fallback():
    vocabulary = parse_sentencepiece(llama_model(byte_fallback=False, vocab_size=300))
    assert disagreements(vocabulary, "a 龘😊你", 0) == []

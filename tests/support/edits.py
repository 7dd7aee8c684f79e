"""What every edit of a vocabulary must keep, checked with the real engines."""

from dataclasses import replace

from hf_tokext import check
from hf_tokext.formats.encoder import Encoder
from hf_tokext.formats.exactness import unreachable
from hf_tokext.formats.tokenizer_json import load_backend, tokenizer_json
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.writing.classes import exact_tokenizer


def ids(source, texts):
    return Encoder(read_vocabulary(source)).encode(texts)


def tokens(source, texts):
    return sum(map(len, ids(source, texts)))


def unreached(vocabulary):
    """The texts of the pieces that their own text does not give, in Unigram models too."""
    if vocabulary.model.algorithm == "bpe":
        return {vocabulary.pieces[index].text for index in unreachable(vocabulary)}
    tokenize = load_backend(tokenizer_json(replace(vocabulary, added=()))).model.tokenize
    return {piece.text for piece in vocabulary.pieces if len(tokenize(piece.text)) > 1}


def round_trips(vocabulary, texts):
    tokenizer = exact_tokenizer(vocabulary)
    decoded = tokenizer.batch_decode(Encoder(vocabulary).encode(texts))
    return {text for text, back in zip(texts, decoded, strict=True) if text == back}


def assert_extends(base, folder, *, protected, texts):
    old, new = read_vocabulary(base), read_vocabulary(folder)
    assert len(new) > len(old)
    assert [piece.text for piece in new.entries[: len(old)]] == [piece.text for piece in old.entries]
    assert len(new.ids) == len(new)
    assert new.added == old.added
    assert new.conventions.roles == old.conventions.roles
    assert new.conventions.config.get("chat_template") == old.conventions.config.get("chat_template")
    assert Encoder(new).encode(protected) == Encoder(old).encode(protected)
    assert unreached(new).isdisjoint(piece.text for piece in new.entries[len(old) :])
    assert round_trips(old, texts) <= round_trips(new, texts)
    assert check(folder).ok

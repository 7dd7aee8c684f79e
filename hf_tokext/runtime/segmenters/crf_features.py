"""The CRF's features at each character. Trained models store their hashes, so a change needs a new format."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from zlib import crc32

import numpy as np

from ..tokenizer.engines import package
from .lexicon import Lexicon
from .segmenter import starts_of
from .text_arrays import BLANK, HAN, NUMERAL, Text, mixed, shifted


def features(text: Text, lexicon: Lexicon, *, jieba: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each feature template's name, and the hash of its value at each character."""
    reach = _Reach(text, lexicon)
    templates = {**_characters(text), **_known_words(text, reach)}
    if jieba:
        templates.update(_jieba(text, lexicon, reach))
    return ((name, mixed(*columns)) for name, columns in templates.items())


class _Cut:
    """A segmentation, as arrays. `place` encodes a character's offset in its word and the word's length."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = np.flatnonzero(starts)
        self.word = np.cumsum(starts) - 1
        self.first = self.starts[self.word]
        self.size = np.diff(self.starts, append=len(starts))[self.word]
        self.offset = np.arange(len(starts)) - self.first
        self.place = np.minimum(self.size, 5) * 5 + np.minimum(self.offset, 4)


class _Reach:
    """For each character, the lengths of the longest known words that start at, end at and span it."""

    def __init__(self, text: Text, lexicon: Lexicon) -> None:
        found = lexicon.matches(text)
        self.starting, self.ending, self.inside = np.zeros((3, len(text)), np.int64)
        size = np.minimum(found.end - found.start, 6)
        np.maximum.at(self.starting, found.start, size)
        np.maximum.at(self.ending, found.end - 1, size)
        for offset in range(1, 5):
            np.maximum.at(self.inside, found.start[size > offset] + offset, size[size > offset])
        self.likeliest = _Cut(lexicon.starts(text, "probable", found) | text.must | text.blank).place


def _around(values: np.ndarray, *offsets: int) -> tuple[np.ndarray, ...]:
    return tuple(shifted(values, offset) for offset in offsets)


def _characters(text: Text) -> dict[str, tuple[np.ndarray, ...]]:
    here = text.folded
    near = {offset: shifted(here, offset, ord(" ")) for offset in range(-2, 3)}
    before, after = shifted(text.kinds, -1, BLANK), shifted(text.kinds, 1, BLANK)
    return {
        **{f"character{offset:+}": (values,) for offset, values in near.items()},
        **{f"pair{a:+}{b:+}": (near[a], near[b]) for a, b in ((-2, -1), (-1, 0), (0, 1), (1, 2), (-1, 1))},
        "kinds": (before, text.kinds, after),
        "between": (before, here, after),
        "repeats": (here == near[-2], here == near[-1], here == near[1], text.kinds),
    }


def _known_words(text: Text, reach: _Reach) -> dict[str, tuple[np.ndarray, ...]]:
    return {
        "known before": (reach.starting, shifted(reach.ending, -1), reach.inside),
        "known after": (reach.ending, shifted(reach.starting, 1), shifted(reach.inside, 1)),
        "known start": (reach.starting, text.folded),
        "known end": (reach.ending, text.folded),
        "likeliest": (reach.likeliest, text.kinds),
    }


def _jieba(text: Text, lexicon: Lexicon, reach: _Reach) -> dict[str, tuple[np.ndarray, ...]]:
    """Gives features from jieba's words and parts of speech. Its dictionary is far larger than the CRF's."""
    library, string, here = package("rjieba"), text.string, text.folded
    words, parts_of_speech = zip(*library.tag(string))
    # jieba joins \r to a following \n, which may belong to the separator between texts.
    cut = _Cut(starts_of(words))
    place = np.where(text.blank, 0, cut.place)
    speech = np.where(text.blank, 0, np.array(list(map(_number, parts_of_speech)))[cut.word])
    known = np.array([word in lexicon.counts for word in words])[cut.word]
    plain = np.where(text.blank, 0, _Cut(starts_of(library.cut(string, False))).place)

    two, three, four = (_listed(text, size) for size in (2, 3, 4))
    pairs = mixed(*_around(two, -2, -1, 0, 1))
    pair_speech = np.zeros(len(text), np.int64)
    pair_speech[two] = [_speech_of(string[i : i + 2]) for i in np.flatnonzero(two).tolist()]
    own_speech = np.array(list(map(_speech_of, string)))
    return {
        "place": (place,),
        "places": _around(place, -1, 0, 1),
        **{f"place character{offset:+}": (place, shifted(here, offset)) for offset in (-1, 0, 1)},
        "word": (np.add.reduceat(mixed(here, cut.offset), cut.starts)[cut.word], cut.offset),
        "speech": (speech, place),
        "speech first": (speech, place, here[cut.first]),
        "speech last": (speech, place, here[cut.first + cut.size - 1]),
        "speeches before": (*_around(speech, -1, 0), *_around(place, -1, 0)),
        "speeches after": (*_around(speech, 0, 1), *_around(place, 0, 1)),
        "speech before": (shifted(speech, -1), here, place),
        "speech after": (shifted(speech, 1), here, place),
        # "plain" is jieba's segmentation without its HMM, which gives only words of its dictionary.
        "plain": (place, plain),
        "plain character": (plain, here),
        "plains": _around(plain, -1, 0, 1),
        "pairs": (place, pairs),
        "pairs character": (here, pairs),
        "pairs speech": (speech, place, pairs),
        "triples": (place, *_around(three, -3, -2, -1, 0, 1)),
        "quadruples": _around(four, -4, -3, -2, -1, 0),
        "known": (place, known, reach.likeliest),
        "known speech": (place, known, speech),
        "known place before": (place, known, reach.starting, shifted(reach.ending, -1)),
        "known place after": (place, known, reach.ending, shifted(reach.starting, 1)),
        "pair speech+0": (pair_speech, place),
        "pair speech-1": (shifted(pair_speech, -1), place),
        "pair speech-2": (shifted(pair_speech, -2), here),
        "pair speech+1": (shifted(pair_speech, 1), here),
        "own speech before": (*_around(own_speech, -1, 0), place),
        "own speech after": (*_around(own_speech, 0, 1), place),
    }


def _listed(text: Text, size: int) -> np.ndarray:
    """Says whether the `size` characters from each place on are Han, and a word of jieba's dictionary."""
    found = np.all(_around((text.kinds == HAN) | (text.kinds == NUMERAL), *range(size)), axis=0)
    string, has = text.string, package("rjieba").has_word
    found[found] = [has(string[i : i + size]) for i in np.flatnonzero(found).tolist()]
    return found


@lru_cache(maxsize=1024)
def _number(name: str) -> int:
    return crc32(name.encode())


@lru_cache(maxsize=1 << 17)
def _speech_of(word: str) -> int:
    tagged = package("rjieba").tag(word, False)
    return _number(tagged[0][1]) if len(tagged) == 1 else 0

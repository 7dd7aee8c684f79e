"""Metrics of words: how they are cut, agreement with labelled boundaries, and fairness across languages.

They use a sample of short passages. ICU finds the words, also in Chinese and Thai.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import regex
from icu4py.breakers import WordBreaker

from ..corpus import MAX_DOCUMENT_BYTES, Corpus
from ..corpus.sampling import Sampler
from ..corpus.text import numbered_lines
from ..errors import TokextError
from ..segmentation.labelled import agreement, read_labelled
from ..vocabulary import SPACE
from .counters import entropy, ratio
from .loading import LoadedTokenizer, Token

_LENGTH = 120
_ENDS = re.compile(r"[\n。！？；]|[,，、](?! )|(?= )")
# How far a passage's end may move to reach a space or a punctuation mark.
_REACH = 40


def _end_near(text: str, position: int) -> int:
    if position + _REACH >= len(text):
        return len(text)
    found = _ENDS.search(text, position, position + _REACH)
    return found.end() if found else position


class Passages:
    """A sample of passages in random order, so that any first part is a uniform sample too."""

    def __init__(self, characters: int) -> None:
        self._sampler = Sampler(characters, draw=np.random.default_rng(0).random)

    def add(self, texts: list[str]) -> None:
        for text in texts:
            ends = [_end_near(text, start + _LENGTH) for start in range(0, len(text), _LENGTH)]
            self._sampler.add(text[start:end] for start, end in pairwise([0, *ends]))

    def __iter__(self) -> Iterator[str]:
        return filter(str.strip, self._sampler.shuffled())


SAMPLE_CHARACTERS = 50_000
_PROBED_WORDS = 400
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


class Word(NamedTuple):
    row: int
    start: int
    end: int


def cuts(tokens: list[Token], text: str) -> set[int]:
    """Returns token boundaries as offsets into the text without whitespace. None splits a character."""
    before = np.cumsum([0, *(not character.isspace() for character in text)]).tolist()
    places = {before[left.end] for left, right in pairwise(tokens) if left.end <= right.start}
    return places - {0, before[-1]}


def _covering(tokens: list[Token], start: int, end: int) -> list[Token]:
    first = bisect_right(tokens, start, key=lambda token: token.end)
    return tokens[first : bisect_left(tokens, end, key=lambda token: token.start)]


def _inner_cuts(tokens: list[Token], start: int, end: int) -> list[int]:
    return [max(token.start - start, 0) for token in _covering(tokens, start, end)[1:]]


class WordSample:
    """The same passages and words for every tokenizer."""

    def __init__(self, passages: Iterable[str]) -> None:
        self.texts = list(passages)
        self.words: list[Word] = []
        #: Words, and also the spaces and marks between them.
        self.segments: Counter[str] = Counter()
        for row, text in enumerate(self.texts):
            for start, end in WordBreaker(text, "").segments():
                self.segments[text[start:end]] += 1
                if any(map(str.isalnum, text[start:end])):
                    self.words.append(Word(row, start, end))

    def metrics(self, tokenizer: LoadedTokenizer) -> dict[str, float | None]:
        tokens = tokenizer.tokens(self.texts)
        covering = [_covering(tokens[row], start, end) for row, start, end in self.words]
        total = sum(map(len, tokens))
        unknown = sum(any(token.id == tokenizer.unknown for token in each) for each in covering)
        whole = sum(len(each) == 1 and each[0].id != tokenizer.unknown for each in covering)
        return {
            "tokens_per_word": total / len(covering) if covering else None,
            "unk_word_share": ratio(unknown, len(covering)),
            "single_token_word_share": ratio(whole, len(covering)),
            "continuation_share": ratio(sum(len(each[1:]) for each in covering), total) if covering else None,
            "consistency": self._consistency(tokenizer, tokens),
            "information_kept": self._information(tokenizer),
        }

    def _consistency(self, tokenizer: LoadedTokenizer, tokens: list[list[Token]]) -> float | None:
        long = [word for word in self.words if word.end - word.start > 1]
        kept = []
        probes = [
            (word, list(self._variants(word)))
            for word in islice(long, 0, None, -(-len(long) // _PROBED_WORDS) or 1)
        ]
        results = iter(tokenizer.tokens([text for _, variants in probes for text, _ in variants]))
        for (row, start, end), variants in probes:
            alone, *others = [_inner_cuts(next(results), at, at + end - start) for _, at in variants]
            kept += [each == alone for each in (*others, _inner_cuts(tokens[row], start, end))]
        return ratio(sum(kept), len(kept))

    def _variants(self, word: Word) -> Iterator[tuple[str, int]]:
        """Yields texts that contain the word, each with the word's offset. The first is the word alone."""
        text = self.texts[word.row][word.start : word.end]
        space, marks = ("", "（）。") if _UNSPACED.match(text) else (" ", "().")
        yield space + text, len(space)
        yield marks[0] + text + marks[1], 1
        yield space + text + marks[2], len(space)
        swapped = text[0].swapcase() + text[1:]
        if swapped != text and len(swapped) == len(text):
            yield space + swapped, len(space)

    def _information(self, tokenizer: LoadedTokenizer) -> float | None:
        """Returns the mutual information of segments and ids over the segments' entropy. Ids are a function
        of the segment, so the mutual information is the entropy of the ids.
        """
        encodings: Counter[tuple[int, ...]] = Counter()
        for ids, count in zip(tokenizer.encode([*self.segments]), self.segments.values(), strict=True):
            encodings[tuple(ids)] += count
        return ratio(*(entropy(np.array([*counts.values()])) for counts in (encodings, self.segments)))


File = str | os.PathLike[str]

#: The longest gold sentence. Locating tokens without an offset mapping takes quadratic time.
MAX_SENTENCE = 5000
_STATED_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")
#: The standard lists of Han characters, each as a codec with its first and last code.
_HAN_LISTS = {
    "han_level_1": ("gb2312", 0xB0A1, 0xD7F9),
    "han_level_2": ("gb2312", 0xD8A1, 0xF7FE),
    "han_traditional": ("big5", 0xA440, 0xC67E),
}


class GoldSentence(NamedTuple):
    text: str
    words: list[str]


def read_gold(path: File, encoding: str) -> list[GoldSentence]:
    """Reads labelled sentences. The text is the words run together, unless the file states it."""
    lines = {number: line for number, line in numbered_lines(path, encoding) if line}
    if sum(line.count("\t") == 1 for line in lines.values()) * 2 > len(lines):
        halves = {number: line.partition("\t") for number, line in lines.items()}
        rows = {
            number: GoldSentence(text, (words or text).split()) for number, (text, _, words) in halves.items()
        }
    else:
        rows = {}
        for sentence in read_labelled(path, encoding=encoding):
            number, stated = sentence.line - 1, None
            while "\t" in lines[sentence.line] and not stated and lines.get(number, "").startswith("#"):
                stated, number = _STATED_TEXT.fullmatch(lines[number]), number - 1
            rows[sentence.line] = GoldSentence(stated[1] if stated else sentence.text, sentence.words)
    for number, (text, words) in rows.items():
        if "".join(text.split()) != "".join(words):
            raise TokextError(
                f"{path}, line {number}: the words do not spell {text[:40]!r}. Correct one of the two."
            )
        if len(text) > MAX_SENTENCE:
            raise TokextError(
                f"{path}, line {number}: over {MAX_SENTENCE:,} characters. Put each sentence on a line."
            )
    return list(rows.values())


def boundary_metrics(
    tokenizer: LoadedTokenizer, gold: Sequence[GoldSentence] | None
) -> dict[str, float | None]:
    precision = recall = f1 = None
    if gold:
        texts = [text for text, _ in gold]
        found = list(map(cuts, tokenizer.tokens(texts), texts))
        wanted = [set(accumulate(map(len, words[:-1]))) for _, words in gold]
        scores = agreement(wanted, found)
        precision = scores.precision / 100 if any(found) else None
        recall = scores.recall / 100 if any(wanted) else None
        f1 = scores.f1 / 100 if any(found) or any(wanted) else None
    return {"boundary_precision": precision, "boundary_recall": recall, "boundary_f1": f1}


def parity(
    tokenizers: Sequence[LoadedTokenizer], files: Sequence[File], encoding: str
) -> list[dict[str, Any] | None]:
    """Returns for each tokenizer, each file's tokens over the first file's."""
    if not files:
        return [None] * len(tokenizers)
    if len(files) < 2:
        raise TokextError("--parallel: give two files or more, the reference first.")
    tokens, lines = {}, []
    for file in files:
        corpus, totals = Corpus(file, encoding=encoding), [0] * len(tokenizers)
        for batch in corpus.batches(max_bytes=MAX_DOCUMENT_BYTES):
            for index, tokenizer in enumerate(tokenizers):
                totals[index] += sum(map(len, tokenizer.encode(batch)))
        tokens[os.fspath(file)] = totals
        lines.append(corpus.counts[0].documents)
        if lines[-1] != lines[0]:
            raise TokextError(
                f"{file}: {lines[-1]:,} lines of text, and {files[0]} has {lines[0]:,}. "
                "Parallel files hold the same sentences, line for line."
            )
    reference, *_ = tokens.values()
    return [
        {name: ratio(totals[index], reference[index]) for name, totals in tokens.items()}
        for index in range(len(tokenizers))
    ]


def han_coverage(tokenizer: LoadedTokenizer) -> dict[str, float]:
    """Returns for each standard list of Han characters, the share that one known token spells."""
    shares = {}
    for key, (codec, first, last) in _HAN_LISTS.items():
        decoded = (code.to_bytes(2, "big").decode(codec, "replace") for code in range(first, last + 1))
        characters = [text for text in decoded if len(text) == 1 and text != "\ufffd"]
        # A dummy prefix is no part of the character.
        rows = [[i for i in ids if tokenizer.piece(i) != SPACE] for ids in tokenizer.encode(characters)]
        shares[key] = sum(len(ids) == 1 and ids[0] != tokenizer.unknown for ids in rows) / len(rows)
    return shares

"""Metrics that need no corpus: agreement with labelled boundaries, parity, and coverage of Han characters."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..corpus import MAX_DOCUMENT_BYTES, Corpus
from ..corpus.text import numbered_lines
from ..errors import Option, TokextError
from ..segmentation.labelled import agreement, read_labelled
from ..vocabulary import SPACE
from .counters import ratio
from .loading import LoadedTokenizer, Token

File = str | os.PathLike[str]

#: The length limit of a labelled sentence, since locating tokens without an offset mapping takes quadratic
#: time.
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
    """Reads word-segmented sentences. Unless the file gives a sentence's text, that is its joined words."""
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


def cuts(tokens: list[Token], text: str) -> set[int]:
    """Returns the token boundaries between characters, as offsets into the text without its whitespace."""
    before = np.cumsum([0, *(not character.isspace() for character in text)]).tolist()
    places = {before[left.end] for left, right in pairwise(tokens) if left.end <= right.start}
    return places - {0, before[-1]}


def boundary_metrics(tokenizer: LoadedTokenizer, gold: Sequence[GoldSentence]) -> dict[str, Any]:
    if not gold:
        return {}
    texts = [text for text, _ in gold]
    found = list(map(cuts, tokenizer.tokens(texts), texts))
    wanted = [set(accumulate(map(len, words[:-1]))) for _, words in gold]
    scores = agreement(wanted, found)
    return {
        "boundary_precision": scores.precision / 100 if any(found) else None,
        "boundary_recall": scores.recall / 100 if any(wanted) else None,
        "boundary_f1": scores.f1 / 100 if any(found) or any(wanted) else None,
    }


def parity(
    tokenizers: Sequence[LoadedTokenizer], files: Sequence[File], encoding: str
) -> list[dict[str, Any]]:
    """Returns the parity metrics of each tokenizer: how its token counts on the parallel files compare."""
    if len(files) == 1:
        raise TokextError(Option("parallel"), ": give two files or more, the reference first.")
    totals, lines = [Counter[str]() for _ in tokenizers], []
    for file in dict.fromkeys(os.fspath(each) for each in files):
        corpus = Corpus(file, encoding=encoding)
        for batch in corpus.batches(max_bytes=MAX_DOCUMENT_BYTES):
            for tokenizer, counts in zip(tokenizers, totals, strict=True):
                counts[file] += sum(map(len, tokenizer.encode(batch)))
        lines.append(corpus.counts[0].documents)
        if lines[-1] != lines[0]:
            raise TokextError(
                f"{file}: {lines[-1]:,} lines of text, and {files[0]} has {lines[0]:,}. "
                "Parallel files hold the same sentences, line for line."
            )
    return [
        {
            "parity": {file: ratio(count, counts[os.fspath(files[0])]) for file, count in counts.items()},
            "worst_parity": ratio(max(counts.values()), min(counts.values())),
        }
        if counts
        else {}
        for counts in totals
    ]


def han_coverage(tokenizer: LoadedTokenizer) -> dict[str, float]:
    """Returns the share of the characters in each standard list that are single tokens."""
    shares = {}
    for key, (codec, first, last) in _HAN_LISTS.items():
        decoded = (code.to_bytes(2, "big").decode(codec, "replace") for code in range(first, last + 1))
        characters = [text for text in decoded if len(text) == 1 and text != "\ufffd"]
        # SentencePiece's dummy prefix does not count as a token of the character.
        rows = [[i for i in ids if tokenizer.piece(i) != SPACE] for ids in tokenizer.encode(characters)]
        shares[key] = sum(len(ids) == 1 and ids[0] != tokenizer.unknown for ids in rows) / len(rows)
    return shares

"""Agreement with labelled boundaries, and fairness across languages."""

import os
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from ..corpus import MAX_DOCUMENT_BYTES, Corpus
from ..corpus.text import numbered_lines
from ..errors import TokextError
from ..segmentation.labelled import agreement, read_labelled
from ..vocabulary import SPACE
from .counters import ratio
from .loading import LoadedTokenizer
from .word_metrics import cuts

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


class Labelled(NamedTuple):
    text: str
    words: list[str]


def read_gold(path: File, encoding: str) -> list[Labelled]:
    """A sentence's text is its words run together, unless the file states it, with its spaces."""
    lines = {number: line for number, line in numbered_lines(path, encoding) if line}
    if sum(line.count("\t") == 1 for line in lines.values()) * 2 > len(lines):
        halves = {number: line.partition("\t") for number, line in lines.items()}
        rows = {
            number: Labelled(text, (words or text).split()) for number, (text, _, words) in halves.items()
        }
    else:
        rows = {}
        for sentence in read_labelled(path, encoding=encoding):
            number, stated = sentence.line - 1, None
            while "\t" in lines[sentence.line] and not stated and lines.get(number, "").startswith("#"):
                stated, number = _STATED_TEXT.fullmatch(lines[number]), number - 1
            rows[sentence.line] = Labelled(stated[1] if stated else sentence.text, sentence.words)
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


def boundary_metrics(tokenizer: LoadedTokenizer, gold: Sequence[Labelled] | None) -> dict[str, float | None]:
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
    """For each tokenizer, each file's tokens over the first file's."""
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
    """For each standard list of Han characters, the share that one known token spells."""
    shares = {}
    for key, (codec, first, last) in _HAN_LISTS.items():
        decoded = (code.to_bytes(2, "big").decode(codec, "replace") for code in range(first, last + 1))
        characters = [text for text in decoded if len(text) == 1 and text != "\ufffd"]
        # A dummy prefix is no part of the character.
        rows = [[i for i in ids if tokenizer.piece(i) != SPACE] for ids in tokenizer.encode(characters)]
        shares[key] = sum(len(ids) == 1 and ids[0] != tokenizer.unknown for ids in rows) / len(rows)
    return shares

"""BPE from counted words, for every algorithm that is built by merging: bpe, byte-bpe and wordpiece.

All three start from whole characters, so no piece joins part of a character to its neighbour. Chinese then
takes a third of the time and memory that it would as bytes.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

import numpy as np

from ..learning.counting import character_saving
from ..learning.evidence import Evidence
from ..learning.learner import Learned, Material, PieceClass, learn
from ..learning.pairs import GAP
from ..learning.words import as_material, count_characters
from .settings import TrainingSettings

_DIGIT = re.compile(r"\d")


def character_pieces(
    words: Counter[str],
    settings: TrainingSettings,
    evidence: Evidence,
    required: list[str],
    allowed: Callable[[str], bool],
) -> Iterator[str]:
    """Yields the pieces after the `required` characters, best first, for a model that falls back on bytes.

    Without a character coverage, the other characters compete with merges by the tokens that they save.
    """
    counts = count_characters(words)
    savings = dict.fromkeys(required, 0.0)
    if settings.character_coverage is None:
        savings = {c: character_saving(c) for c in counts if allowed(c) and not evidence.bars(c)} | savings
    learned = _learner(words, settings, evidence, allowed)(as_material(words, savings))
    yield from (piece.text for piece in learned)
    yield from (character for character, _ in counts.most_common() if character in savings)


def byte_merges(
    words: Counter[str], settings: TrainingSettings, evidence: Evidence, alphabet: Iterable[str]
) -> Iterator[tuple[bytes, bytes]]:
    """Yields the merges of byte-level BPE, best first, after those that build the `alphabet`."""
    counts = {c: count for c, count in count_characters(words).items() if not evidence.bars(c)}
    # A character's bytes are merged from the left. Each such merge saves a token in every character that
    # starts with those bytes.
    steps: dict[bytes, float] = {}
    for character, count in (counts | dict.fromkeys(alphabet, math.inf)).items():
        raw = character.encode()
        for end in range(2, len(raw) + 1):
            steps[raw[:end]] = steps.get(raw[:end], 0) + count
    waiting = [raw for raw, count in steps.items() if count >= settings.min_frequency]
    waiting.sort(key=lambda raw: (steps[raw], -len(raw)))

    def steps_that_save(tokens: float) -> Iterator[tuple[bytes, bytes]]:
        while waiting and steps[waiting[-1]] >= tokens:
            raw = waiting.pop()
            yield raw[:-1], raw[-1:]

    savings = {character: float(not character.isascii()) for character in counts}
    for piece in _learner(words, settings, evidence)(as_material(words, savings)):
        yield from steps_that_save(piece.score)
        if piece.right:
            yield piece.left.encode(), piece.right.encode()
    yield from steps_that_save(0)


def word_pieces(
    words: Counter[str], settings: TrainingSettings, evidence: Evidence, alphabet: list[str]
) -> Iterator[str]:
    """Returns WordPiece's pieces, best first. One that starts a word has a space before it."""
    learner = _learner(words, settings, evidence)
    material = as_material(words, dict.fromkeys(alphabet, 0.0))
    cells = material.cells
    cells[1:][(cells[:-1] == GAP) & (cells[1:] != GAP)] += len(alphabet)
    texts = [*material.texts, *(f" {character}" for character in alphabet)]
    marked = material._replace(texts=texts, savings=np.zeros(len(texts)))
    return (piece.text for piece in learner(marked))


def _learner(
    words: Counter[str],
    settings: TrainingSettings,
    evidence: Evidence,
    allowed: Callable[[str], bool] = lambda piece: True,
) -> Callable[[Material], Iterator[Learned]]:
    """Returns the merge learner for these words. Call this before `as_material` empties `words`."""
    longest = settings.max_piece_length or math.inf

    def classify(piece: str) -> PieceClass:
        joins_digit = settings.split_digits and len(piece) > 1 and _DIGIT.search(piece)
        if len(piece) > longest or joins_digit or evidence.bars(piece) or not allowed(piece):
            return PieceClass.FORBIDDEN
        return PieceClass.WITHIN_WORD

    recurs = evidence.recurring(words)
    min_count = max(settings.min_frequency, 1 if recurs else evidence.contexts(""))
    return lambda material: learn(material, classify, evidence.contexts, recurs=recurs, min_count=min_count)


def covering(counts: Counter[str], settings: TrainingSettings, evidence: Evidence) -> list[str]:
    """Returns the most frequent characters that make up the character coverage, or else all."""
    ranked = [(c, n) for c, n in counts.most_common() if n >= settings.min_frequency and not evidence.bars(c)]
    wanted = (settings.character_coverage or 1) * counts.total()
    before = accumulate((count for _, count in ranked), initial=0)
    return [character for (character, _), done in zip(ranked, before, strict=False) if done < wanted]


def filled(first: Iterable[str], more: Iterable[str], size: int) -> list[str]:
    """Takes all of `first`, and then just enough new texts from `more` to reach `size`."""
    pieces, rest = dict.fromkeys(first), iter(more)
    while len(pieces) < size and (text := next(rest, None)):
        pieces[text] = None
    return list(pieces)

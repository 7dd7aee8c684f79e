"""How well one way of cutting a text agrees with another."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise


@dataclass(frozen=True)
class Scores:
    """In percent."""

    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class WordScores(Scores):
    """Word `precision`, `recall` and `f1`, in percent, on a gold file of that many `words`.

    `unseen` of them are out of the segmenter's vocabulary, and `unseen_recall` is on those, or None.
    """

    words: int
    unseen: int
    unseen_recall: float | None


def agreement(gold: Iterable[Set[object]], found: Iterable[Set[object]]) -> Scores:
    """Summed over sentences, each given as a set of spans or of boundaries."""
    right = wanted = offered = 0
    for expected, predicted in zip(gold, found, strict=True):
        right += len(expected & predicted)
        wanted += len(expected)
        offered += len(predicted)
    return Scores(
        100 * right / (offered or 1), 100 * right / (wanted or 1), 200 * right / (wanted + offered or 1)
    )


def spans(words: Iterable[str]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(map(len, words), initial=0)))


def word_scores(
    gold: Sequence[Sequence[str]], found: Iterable[Iterable[str]], knows: Callable[[str], bool]
) -> WordScores:
    """A word is right when both its ends are. Whitespace among the words that were found is ignored."""
    wanted = list(map(spans, gold))
    offered = [set(spans("".join(word.split()) for word in words if not word.isspace())) for words in found]
    knows = cache(knows)
    unseen = [
        {span for span, word in zip(places, words, strict=True) if not knows(word)}
        for places, words in zip(wanted, gold, strict=True)
    ]
    count = sum(map(len, unseen))
    return WordScores(
        **vars(agreement(map(set, wanted), offered)),
        words=sum(map(len, gold)),
        unseen=count,
        unseen_recall=agreement(unseen, offered).recall if count else None,
    )

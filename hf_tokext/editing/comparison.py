"""What an edit does to a text: tokens before and after, and one sentence cut both ways."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from ..formats.encoder import Encoder
from ..vocabulary import Vocabulary
from .counting import blocks

#: About the most characters of a training corpus that are encoded again for the summary.
SAMPLE = 300_000
_SENTENCE = re.compile(r"[^\s.!?。！？][^\n.!?。！？]{0,59}[.!?。！？]?")


@dataclass(frozen=True)
class Comparison:
    """`seen` says that the text is from the corpus that chose the pieces, which flatters them."""

    seen: bool
    characters: int
    tokens_before: int
    tokens_after: int
    sentence: str
    pieces_before: tuple[str, ...]
    pieces_after: tuple[str, ...]


class Sample:
    """Text from all along a corpus that is read once: every block, or every second, fourth and so on."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._stride, self._seen, self._size = 1, 0, 0

    def watch(self, texts: Iterable[str]) -> Iterator[str]:
        for text in chain.from_iterable(blocks(texts)):
            if self._seen % self._stride == 0:
                self.texts.append(text)
                self._size += len(text)
            self._seen += 1
            if self._size > SAMPLE:
                del self.texts[1::2]
                self._stride, self._size = self._stride * 2, sum(map(len, self.texts))
            yield text


def compare(before: Vocabulary, after: Vocabulary, batches: Iterable[list[str]], *, seen: bool) -> Comparison:
    old, new = Encoder(before), Encoder(after)
    characters = tokens_before = tokens_after = 0
    sentences: list[str] = []
    for batch in batches:
        characters += sum(map(len, batch))
        tokens_before += sum(map(len, old.encode(batch)))
        tokens_after += sum(map(len, new.encode(batch)))
        sentences = sentences or [found for text in batch[:50] for found in _SENTENCE.findall(text[:500])]

    # The median of the sentences that change is a fair example, where the first or the best would not be.
    sentences = sentences or [""]
    cuts = list(zip(sentences, old.encode(sentences), new.encode(sentences), strict=True))
    changed = [cut for cut in cuts if len(cut[1]) != len(cut[2])] or cuts
    changed.sort(key=lambda cut: len(cut[2]) / max(len(cut[1]), 1))
    sentence, old_ids, new_ids = changed[len(changed) // 2]
    return Comparison(
        seen,
        characters,
        tokens_before,
        tokens_after,
        sentence,
        _pieces(before, old_ids),
        _pieces(after, new_ids),
    )


def _pieces(vocabulary: Vocabulary, ids: list[int]) -> tuple[str, ...]:
    return tuple(map(vocabulary.readable, ids))

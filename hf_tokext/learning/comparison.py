"""Compares two vocabularies on a text: the token count of each, and one sentence split by both."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from ..corpus import MAX_DOCUMENT_BYTES, CorpusLike, as_corpus
from ..corpus.sampling import Sampler
from ..formats.encoder import Encoder
from ..summaries import Result
from ..text import spelled
from ..vocabulary import Vocabulary
from .counting import blocks

#: Without held-out text, the comparison uses a sample of this many characters of the training corpus.
SAMPLE = 300_000
_SENTENCE = re.compile(r"[^\s.!?。！？][^\n.!?。！？]{0,59}[.!?。！？]?")


@dataclass(frozen=True)
class Comparison(Result):
    """The token counts of a text before and after a change of vocabulary, and its length in `characters`.

    `seen` is true if the text is from the training corpus, which overstates the gain.
    `sentence` is a typical sentence of the text, split as `pieces_before` and `pieces_after`.
    """

    seen: bool
    characters: int
    tokens_before: int
    tokens_after: int
    sentence: str
    pieces_before: tuple[str, ...]
    pieces_after: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        return self.lines("seen text (--eval CORPUS gives a fair figure)")

    def lines(self, seen_text: str) -> Iterator[str]:
        """Yields the summary's lines. `seen_text` is the label for a text from the training corpus."""
        before, after = self.tokens_before, self.tokens_after
        text = seen_text if self.seen else "the --eval text"
        change = f" ({after / before - 1:+.1%})" if before else ""
        yield f"Tokens on {self.characters:,} characters of {text}: {before:,} -> {after:,}{change}"
        for label, pieces in (("before", self.pieces_before), ("after", self.pieces_after)):
            yield f"  {label:<6} {len(pieces):>3}  {spelled(pieces)}"


class Sample(Sampler):
    """Samples a corpus while it is being read for another purpose. Long documents are cut into blocks."""

    def __init__(self) -> None:
        super().__init__(SAMPLE)

    def watch(self, texts: Iterable[str]) -> Iterator[str]:
        return super().watch(chain.from_iterable(blocks(texts)))


def read_held_out(corpus: CorpusLike | None) -> list[list[str]] | None:
    """Reads the held-out corpus into memory. Call it before the long work, so that an error shows early."""
    return None if corpus is None else list(as_corpus(corpus).batches(max_bytes=MAX_DOCUMENT_BYTES))


def count_tokens(vocabulary: Vocabulary, batches: list[list[str]]) -> int:
    encoder = Encoder(vocabulary, added_tokens="words")
    return sum(len(ids) for batch in batches for ids in encoder.encode(batch))


def compare(
    before: Vocabulary, after: Vocabulary, held_out: list[list[str]] | None, sample: Sample
) -> Comparison:
    """Compares on the held-out batches, or else on the sample of the training corpus."""
    old, new = Encoder(before, added_tokens="words"), Encoder(after, added_tokens="words")
    characters = tokens_before = tokens_after = 0
    sentences: list[str] = []
    for batch in held_out or [sample.texts]:
        characters += sum(map(len, batch))
        tokens_before += sum(map(len, old.encode(batch)))
        tokens_after += sum(map(len, new.encode(batch)))
        sentences = sentences or [found for text in batch[:50] for found in _SENTENCE.findall(text[:500])]

    # Of the sentences whose token count changes, show the one with the median change, so that the example is
    # typical.
    sentences = sentences or [""]
    cuts = list(zip(sentences, old.encode(sentences), new.encode(sentences), strict=True))
    changed = [cut for cut in cuts if len(cut[1]) != len(cut[2])] or cuts
    changed.sort(key=lambda cut: len(cut[2]) / max(len(cut[1]), 1))
    sentence, old_ids, new_ids = changed[len(changed) // 2]
    pieces = tuple(map(before.readable, old_ids)), tuple(map(after.readable, new_ids))
    return Comparison(held_out is None, characters, tokens_before, tokens_after, sentence, *pieces)

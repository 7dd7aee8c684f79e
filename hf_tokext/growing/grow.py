"""`grow`, which feeds one batch of text to a `DynamicVocabulary`, and saves its folder and its state."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..corpus import CorpusLike, as_corpus
from ..corpus.terms import Words
from ..learning.boundaries import Boundaries
from ..learning.rules import ProtectedText
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..segmentation.loading import SegmenterLike
from ..summaries import FolderResult, examples, note_lines
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .dynamic import MIN_COUNT, UPDATE_AT, DynamicVocabulary, write_with_state
from .state import Statistics, Update
from .state_file import state_output


@dataclass(frozen=True)
class Growth(FolderResult):
    """The `folder` that `grow` wrote, and the `update` that it made, if one was due.

    `statistics` are from before that update. `saving` is the share of tokens that it saves, or would save.
    `notes` are cautions for the user, and `update_at` and `evict` are the options of those names.
    """

    folder: Folder
    statistics: Statistics
    saving: float
    update: Update | None
    notes: tuple[str, ...]
    update_at: float
    evict: bool

    def _summary(self) -> Iterator[str]:
        seen, update, recent = self.statistics, self.update, self.statistics.recent
        since = f"update {seen.updates}" if seen.updates else "the start"
        drift = "" if seen.drift is None else f" (drift {seen.drift:+.1%})"
        yield (
            f"Since {since}: {recent.characters:,} characters, "
            f"{recent.tokens_per_character:.3f} tokens for each{drift}, "
            f"{recent.unknown_rate:.2%} unknown, {recent.fallback_rate:.2%} byte fallback."
        )
        if seen.added:
            yield f"Of the {seen.added:,} pieces added so far, {seen.added - seen.unused:,} have been used."
        if update:
            yield (
                f"Update {update.number} saves {update.saving:.1%} of that text's tokens, with "
                f"{len(update.added):,} new pieces: {examples(list(update.added.values()))}"
            )
            if update.evicted:
                yield f"Evicted {len(update.evicted):,}: {examples(list(update.evicted.values()))}"
                yield f"Reused ids, whose rows `hf-tokext adapt` resets: {' '.join(map(str, update.evicted))}"
        elif self.saving:
            saved, needed = f"{self.saving:.2%}", f"{self.update_at:.2%}"
            yield f"No update is due: it would save {saved}, and --update-at is {needed}."
        elif seen.size == seen.max_size and not self.evict:
            yield "No update: the vocabulary is full. Raise --max-size, or pass --evict."
        else:
            yield "No update is due: no new piece has enough evidence yet."
        yield f"Room for {seen.max_size - self.folder.size:,} more pieces."
        yield from note_lines(self.notes)
        yield from str(self.folder).splitlines()


def grow(
    base: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    state: str | os.PathLike[str],
    max_size: int,
    update_at: float = UPDATE_AT,
    min_count: float = MIN_COUNT,
    evict: bool = False,
    boundaries: Boundaries | None = None,
    protect: CorpusLike = "ascii",
    segmenter: SegmenterLike | None = None,
    evidence: bool = True,
    exclude: Words | None = None,
    list_column: str | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Growth:
    """Read a new batch of text, and add its frequent new pieces if they save enough tokens.

    Args:
        base: The first base, or the last folder that was written from `state`.
        corpus: The new batch of text.
        state: The file that carries the history between runs. The first run makes it, and a failure leaves it
            as it was.
        max_size, min_count, evict: As for `DynamicVocabulary`.
        update_at (SHARE): As for `DynamicVocabulary`.
        boundaries: Where a new piece must end, as in `extend`. The state keeps the choice of its first run,
            which by default is "base".

    Example:
        >>> growth = hf_tokext.grow("base", "zh.txt", "out", state="state.json", max_size=5000)
    """
    progress = as_progress(progress)
    corpus = as_corpus(corpus)
    protect = ProtectedText.parse(protect)
    inputs = [corpus, exclude, *protect.corpora]
    saved = state_output(state, *inputs)
    with TokenizerOutput(
        output, "grow", overwrite=overwrite, sources=[base], inputs=inputs, state=saved
    ) as target:
        vocabulary = DynamicVocabulary(
            base,
            max_size=max_size,
            state=state,
            update_at=update_at,
            min_count=min_count,
            evict=evict,
            boundaries=boundaries,
            protect=protect,
            segmenter=segmenter,
            evidence=evidence,
            exclude=exclude,
            list_column=list_column,
            family=family,
        )
        vocabulary.watch(corpus, progress=progress)
        statistics, saving = vocabulary.statistics(), vocabulary.saving(progress=progress)
        update = vocabulary.update() if vocabulary.due() else None
        progress("Writing and checking", 0, None)
        folder = write_with_state(vocabulary, target, auto_class)
    return Growth(folder, statistics, saving, update, vocabulary.notes, update_at, evict)

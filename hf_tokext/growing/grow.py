"""One batch of text through a growing vocabulary."""

import os
from dataclasses import dataclass
from typing import Literal

from ..corpus import CorpusLike, as_corpus
from ..folders.locate import Source
from ..folders.write import Folder, TokenizerOutput
from ..progress import Progress, silent
from ..segmentation.loading import SegmenterLike
from .dynamic import MIN_COUNT, UPDATE_AT, DynamicVocabulary, Statistics
from .state import Update, state_bytes, state_output


@dataclass(frozen=True)
class Growth:
    folder: Folder
    #: After the batch was watched, and before any update.
    statistics: Statistics
    #: The share of tokens that an update saves, or would have saved.
    saving: float
    update: Update | None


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
    protect: CorpusLike = "ascii",
    segmenter: SegmenterLike | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Growth:
    """Watch `corpus`, update if due, write `output` and save `state`. A failure leaves the old state."""
    corpus = as_corpus(corpus)
    inputs = [corpus, protect]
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
            protect=protect,
            segmenter=segmenter,
            family=family,
        )
        vocabulary.watch(corpus, progress=progress)
        statistics, saving = vocabulary.statistics(), vocabulary.saving(progress=progress)
        update = vocabulary.update() if vocabulary.due() else None
        progress("Writing and checking", 0, None)
        folder = vocabulary._write(target, auto_class, state_bytes(vocabulary._state)[0])
    return Growth(folder, statistics, saving, update)

"""One batch of text through a growing vocabulary."""

import os
from dataclasses import dataclass
from typing import Literal

from ..corpus import CorpusLike, as_corpus
from ..corpus.terms import Words
from ..extending.boundaries import Boundaries
from ..extending.rules import ProtectedText
from ..folders.locate import Source
from ..folders.staging import Folder
from ..folders.write import TokenizerOutput
from ..progress import Progress, silent
from ..segmentation.loading import SegmenterLike
from .dynamic import MIN_COUNT, UPDATE_AT, DynamicVocabulary, Statistics
from .state import Update, state_bytes, state_output


@dataclass(frozen=True)
class Growth:
    """The `folder` that `grow` wrote, and the `update` that it made, if one was due.

    `statistics` are from before that update. `saving` is the share of tokens that it saves, or would save.
    `notes` are cautions for the user.
    """

    folder: Folder
    statistics: Statistics
    saving: float
    update: Update | None
    notes: tuple[str, ...]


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
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Growth:
    """Watch one batch of text, add pieces if an update is due, write the tokenizer and save the state.

    Args:
        base: The first base, or the last folder that was written from `state`.
        corpus: The new batch of text.
        output: The folder to write.
        state: The file that carries the history between runs. A failure leaves it as it was.
        max_size, update_at, min_count, evict: As for `DynamicVocabulary`.
        boundaries, protect, segmenter, evidence, exclude, family: Likewise.
        auto_class: Which of our classes AutoTokenizer returns. By default, the fastest exact choice.
        overwrite: Whether a tokenizer that is in `output` may be replaced.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> growth = hf_tokext.grow("base", "zh.txt", "out", state="state.json", max_size=5000)
    """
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
            family=family,
        )
        vocabulary.watch(corpus, progress=progress)
        statistics, saving = vocabulary.statistics(), vocabulary.saving(progress=progress)
        update = vocabulary.update() if vocabulary.due() else None
        progress("Writing and checking", 0, None)
        folder = vocabulary._write(target, auto_class, state_bytes(vocabulary._state)[0])
    return Growth(folder, statistics, saving, update, vocabulary._notes)

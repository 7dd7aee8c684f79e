"""`prune`, which drops the pieces that a corpus needs least."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from ..checkpoints.files import ID_MAP_FILE
from ..corpus import CorpusLike, as_corpus
from ..errors import Option, TokextError
from ..formats.encoder import Encoder
from ..learning.comparison import Comparison, Sample, compare, read_held_out
from ..learning.editors import require_editable
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..summaries import FolderResult, examples, note_lines
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .removal import without
from .selection import Selection
from .usage import Counts, count_usage


@dataclass(frozen=True)
class Agreement:
    """How many held-out `documents` there are, and how many are tokenized `unchanged` after pruning."""

    documents: int = 0
    unchanged: int = 0
    #: The documents' token count before pruning, and how many of those tokens are pieces that were kept.
    tokens: int = 0
    kept_tokens: int = 0

    @property
    def share(self) -> float:
        """`unchanged` as a share of `documents`."""
        return self.unchanged / max(self.documents, 1)


@dataclass(frozen=True)
class Pruning(FolderResult):
    """The `folder` that `prune` wrote, the `removed` pieces (least needed first), and their `comparison`.

    `used` counts the removed pieces that the corpus used. `old_to_new[i]` is the new id of id i, or None.
    """

    folder: Folder
    removed: tuple[str, ...]
    used: int
    old_to_new: tuple[int | None, ...]
    comparison: Comparison
    #: How much held-out text is tokenized as before. It is measured on `eval_corpus`, or else on a tenth of
    #: the corpus, after a trial pruning on the other nine tenths.
    agreement: Agreement
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        yield f"Removed {len(self.removed):,} pieces, of which the corpus used {self.used:,}."
        if self.removed:
            yield f"  The last to go: {examples(self.removed[::-1])}"
        yield from str(self.comparison).splitlines()
        if (held := self.agreement).documents:
            yield (
                f"Cut exactly as before: {held.share:.1%} of {held.documents:,} held-out documents. "
                f"{held.kept_tokens / max(held.tokens, 1):.2%} of their tokens are pieces that stay."
            )
        else:
            yield "Too few documents to hold any out. --eval CORPUS tells how many are cut as before."
        yield from note_lines(self.notes)
        yield f"Ids have moved, as {ID_MAP_FILE} lists. Fit the model to them with hf-tokext adapt."
        yield from str(self.folder).splitlines()


def prune(
    base: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    to: int | None = None,
    unused: bool = False,
    remove: int | None = None,
    eval_corpus: CorpusLike | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Pruning:
    """Drop the pieces that a corpus needs least, and write the map from old ids to new.

    Pass one of `to`, `unused` and `remove`.

    Args:
        corpus: The text that the tokenizer should still serve well, with a source for each language.
        to: Exactly how many tokens to keep. Any room that the corpus does not need goes to the pieces that
            unseen text is likeliest to use.
        unused: Remove every piece that the corpus never needs, except the characters of its scripts.
        remove: Exactly how many pieces to remove. Every single character stays.

    Example:
        >>> len(hf_tokext.prune("base", "en.txt", "out", remove=20).removed)
        20
    """
    progress = as_progress(progress)
    given = {"to": to, "unused": unused or None, "remove": remove}
    goal = {name: value for name, value in given.items() if value is not None}
    if len(goal) != 1:
        options = Option("to"), ", ", Option("unused", True), " and ", Option("remove")
        raise TokextError("Say how far to prune with exactly one of ", *options, ".")
    for name, value in goal.items():
        if value < 1:
            raise TokextError(Option(name, value), ": pass 1 or more.")
    corpus, sample = as_corpus(corpus), Sample()
    inputs = [corpus, eval_corpus]
    with TokenizerOutput(
        output, "prune", overwrite=overwrite, sources=[base], inputs=inputs, names=[ID_MAP_FILE]
    ) as target:
        old = read_vocabulary(base, family=family)
        require_editable(old, "prune")
        selection = Selection(old, to, remove)
        held_out = read_held_out(eval_corpus)
        usage = count_usage(old, selection.characters, corpus, sample, progress)

        progress("Choosing the pieces", 0, None)
        removed = selection.choose(usage)
        new = without(old, removed)
        if held_out is None:
            trial = selection.choose(usage.without_sample()) if usage.sample else []
            agreement = _agreement([ids for _, ids, _ in usage.sample], trial, len(old))
        else:
            rows = chain.from_iterable(map(Encoder(old, added_tokens="words").encode, held_out))
            agreement = _agreement([np.array(ids, np.int64) for ids in rows], removed, len(old))
        old_to_new = tuple(new.ids.get(piece.text) for piece in old.entries)
        id_map = {"version": 1, "old_size": len(old), "new_size": len(new), "old_to_new": old_to_new}
        comparison = compare(old, new, held_out, sample)
        progress("Writing and checking", 0, None)
        folder = target.write(
            new,
            base=old,
            settings=goal,
            corpus=corpus.summary(),
            auto_class=auto_class,
            extra_files={ID_MAP_FILE: json.dumps(id_map).encode() + b"\n"},
        )
    names, used = tuple(map(old.readable, removed)), int(np.count_nonzero(usage.tokens.sum(0)[removed]))
    notes = tuple(selection.notes(usage, removed))
    return Pruning(folder, names, used, old_to_new, comparison, agreement, notes)


def _agreement(documents: list[Counts], removed: list[int], size: int) -> Agreement:
    """Counts the documents that pruning leaves unchanged, from their old ids alone.

    Removing pieces never makes another segmentation win, so a document that uses none of them is unchanged.
    """
    gone = np.zeros(size, bool)
    gone[removed] = True
    lost, tokens = [int(gone[ids].sum()) for ids in documents], sum(map(len, documents))
    return Agreement(len(documents), lost.count(0), tokens, tokens - sum(lost))

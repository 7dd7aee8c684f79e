"""What `adapt` returns."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..summaries import FolderResult, note_lines
from ..writing.staging import Folder
from .fitting import Fit


@dataclass(frozen=True)
class Adaptation(FolderResult):
    """The result of `adapt`. The embedding had `old_rows` and has `rows`, `tied` to the head or not."""

    folder: Folder
    #: How many tokens kept their rows, got new rows, and are missing from the new vocabulary.
    kept: int
    added: int
    dropped: int
    old_rows: int
    rows: int
    tied: bool
    #: The training of the new tokens, or None if the model was not run.
    fit: Fit | None
    notes: tuple[str, ...]
    #: The model's parameters and the bytes of its weight files, before and after.
    old_parameters: int
    parameters: int
    old_bytes: int
    bytes: int
    #: Whether the model predicts the next token, as a fit to a corpus needs.
    causal: bool
    #: How many of the `added` tokens are control tokens, whose rows only a fine-tune can train.
    controls: int
    #: Whether a peft adapter was written. If so, the rows count its base, and the parameters the adapter.
    is_adapter: bool = False

    def _summary(self) -> Iterator[str]:
        if self.fit:
            yield from self.fit.comparison.lines()
            yield ""
        head = ", tied to the head" if self.tied else ""
        yield f"Tokens: {self.kept:,} kept, {self.added:,} new, {self.dropped:,} dropped."
        yield f"Embedding rows{head}: {self.old_rows:,} before, {self.rows:,} now."
        yield f"Parameters: {self.old_parameters:,} before, {self.parameters:,} now."
        yield f"Weights: {self.old_bytes / 1e6:,.1f} MB before, {self.bytes / 1e6:,.1f} MB now."
        if self.fit:
            yield from self.fit.lines()
        if self.is_adapter:
            yield "Old tokens keep what the adapter taught them, and new ones have the new base's rows."
        elif self.added > self.controls and not (self.fit and self.fit.comparison.passed):
            yield "This is a start for training. Fine-tune it before use: add_lora trains the new rows too."
        if self.controls:
            yield "New control tokens start improbable. Fine-tune to teach them: add_lora trains their rows."
        yield from note_lines(self.notes)
        yield from str(self.folder).splitlines()

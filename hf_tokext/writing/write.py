"""Writes a tokenizer folder. Every command that makes one goes through here."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..alignment import align
from ..checkpoints.files import PROVENANCE_FILE, tokenizer_files
from ..checkpoints.model import Checkpoint, Mismatch
from ..errors import Option, TokextError
from ..files.output import FileOutput, FolderOutput
from ..reading.provenance import provenance_bytes, recorded_edits
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .processors import renamed_settings
from .staging import Folder, stage_tokenizer
from .weights import adapt_command, beside, outranking_fault, stop_fault, trained_vocabulary


class TokenizerOutput(FolderOutput):
    """The folder that a command is going to write. Enter it before the work, and call `write` at the end.

    Args:
        sources: The tokenizers that the command reads. With `overwrite`, the target may be one of them.
        inputs: Whatever else it reads, such as corpora and term lists.
        names: Files that it writes besides the tokenizer's.
        state: The output for a state file that is saved together with the folder.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        command: str,
        *,
        overwrite: bool,
        sources: Iterable[object] = (),
        inputs: Iterable[object] = (),
        names: Iterable[str] = (),
        state: FileOutput | None = None,
    ) -> None:
        sources = list(sources)
        first = next(iter(sources), None)
        #: The first source, if it is on this machine.
        self._source = Path(os.path.expanduser(first)) if isinstance(first, str | os.PathLike) else None
        self._has_own_ids = command in ("train", "prune") or sources == [None]
        super().__init__(
            target,
            command,
            "a tokenizer",
            tokenizer_files,
            overwrite=overwrite,
            names=[PROVENANCE_FILE, CONFIG_FILE, JSON_FILE, *names],
            inputs=inputs,
            sources=sources,
            state=state,
        )

    def _prepare(self) -> None:
        if self._has_own_ids and Checkpoint(self.path).has_weights:
            raise self._beside_weights(f"{self.command} gives the ids another meaning.")
        super()._prepare()

    def _beside_weights(self, cause: object) -> TokextError:
        other = beside(self.name, "tokenizer")
        return TokextError(
            f"{self.name}: not written, since the weights there would not suit the tokenizer: {cause} Run "
            "the same command with ",
            Option("output", other),
            f", and then {adapt_command(self.name, other)}.",
        )

    def _weights_record(self, vocabulary: Vocabulary, base: Vocabulary | None) -> dict[str, Any] | None:
        """Raises if the target's weights do not fit the new ids. Otherwise records which tokens they know.

        If the target has no weights, the record describes the source's, in case the user copies the new
        tokenizer there.
        """
        trained = None
        if (model := Checkpoint(self.path)).has_weights:
            try:
                trained = trained_vocabulary(model, vocabulary, base)
            except Mismatch as mismatch:
                raise self._beside_weights(mismatch) from None
            if fault := stop_fault(model, trained, vocabulary):
                raise self._beside_weights(fault)
        elif base and self._source and (model := Checkpoint(self._source)).has_weights:
            with suppress(Mismatch):
                trained = model.trained_for(base)
            trained = trained if trained and align(trained, vocabulary).keeps_ids else None
        roles = vocabulary.conventions.roles
        if trained and (len(trained) != len(vocabulary) or trained.conventions.roles != roles):
            return model.extension_record(trained)
        return None

    def write(
        self,
        vocabulary: Vocabulary,
        *,
        base: Vocabulary | None = None,
        settings: Mapping[str, Any] | None = None,
        corpus: Any = None,
        auto_class: str | None = None,
        extra_files: Mapping[str, bytes] | None = None,
        state: bytes | None = None,
    ) -> Folder:
        """Stages, checks and publishes the folder. `base`, `settings` and `corpus` are its provenance."""
        if fault := outranking_fault(self.path, vocabulary):
            raise TokextError(f"{self.name}: not written, since {fault}. Write to another folder.")
        if stale := renamed_settings(self.path, vocabulary):
            raise self._beside_weights(f"{min(stale)} has the old name of a renamed token.")
        settings = {**(recorded_edits(self._source) if self._source else {}), **(settings or {})}
        weights = self._weights_record(vocabulary, base)
        provenance = provenance_bytes(self.command, base, settings, corpus, weights)
        folder = stage_tokenizer(
            self, vocabulary, auto_class, {PROVENANCE_FILE: provenance, **(extra_files or {})}
        )
        self.publish(CONFIG_FILE, state=state)
        return folder

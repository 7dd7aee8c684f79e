"""Writes a tokenizer folder. Every command goes through here."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import TokextError
from ..files.output import FileOutput, FolderOutput
from ..formats.readers import read_model_file
from ..formats.tekken import TEKKEN_FILE
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .filenames import PROVENANCE_FILE
from .own_files import own_tokenizer_files
from .provenance import provenance_bytes
from .staging import Folder, stage_tokenizer


class TokenizerOutput(FolderOutput):
    """The folder that a command is going to write. Enter it before the work, and call `write` at the end.

    Args:
        target: The folder, as the user named it.
        command: The command's name.
        overwrite: Whether a tokenizer that is there may be replaced.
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
        super().__init__(
            target,
            command,
            "a tokenizer",
            own_tokenizer_files,
            overwrite=overwrite,
            names=[PROVENANCE_FILE, CONFIG_FILE, JSON_FILE, *names],
            inputs=inputs,
            sources=sources,
            state=state,
        )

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
        _refuse_stale_tekken(self, vocabulary)
        provenance = provenance_bytes(self.command, base, settings, corpus)
        folder = stage_tokenizer(
            self, vocabulary, auto_class, {PROVENANCE_FILE: provenance, **(extra_files or {})}, base
        )
        self.publish(CONFIG_FILE, state=state)
        return folder


def _refuse_stale_tekken(output: FolderOutput, vocabulary: Vocabulary) -> None:
    """Where mistral-common is installed, transformers 5 and vLLM take tekken.json and ignore our files."""
    path = output.path / TEKKEN_FILE
    if path.is_file() and len(read_model_file(path)[0]) != len(vocabulary):
        raise TokextError(
            f"{output.name}: not written, since loaders would prefer the {TEKKEN_FILE} there, which has "
            "other ids. Write to another folder."
        )


def write_folder(vocabulary: Vocabulary, output: str | os.PathLike[str], *, command: str) -> Folder:
    """Writes a vocabulary that is already made to a folder that holds no tokenizer yet."""
    with TokenizerOutput(output, command, overwrite=False) as target:
        return target.write(vocabulary)

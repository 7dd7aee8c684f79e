"""Writes a tokenizer folder. Every command goes through here."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.output import FileOutput, FolderOutput
from ..formats.exactness import why_inexact
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .check import Inspection
from .filenames import PROVENANCE_FILE
from .layout import STOCK, folder_files
from .own_files import own_tokenizer_files
from .provenance import provenance_bytes


@dataclass(frozen=True)
class Folder:
    """A folder that was written and checked: its `path`, its `size` in tokens, and its `family`, if any.

    `auto_class` is what AutoTokenizer returns: "exact", "fast" or "word" from the folder's code, or "stock".
    `notes` are the cautions of the check.
    """

    path: Path
    size: int
    family: str | None
    auto_class: str
    notes: tuple[str, ...] = ()


def choose_class(vocabulary: Vocabulary, wanted: str | None = None) -> str:
    if wanted not in (None, "exact", "fast"):
        raise TokextError(f"there is no class {wanted!r}. Pass --auto-class exact or --auto-class fast.")
    classes = vocabulary.model.classes
    if wanted or "fast" not in classes:
        return wanted if wanted in classes else classes[0]
    if why_inexact(vocabulary):
        return "exact"
    return "fast" if vocabulary.conventions.family or vocabulary.conventions.behaviour else STOCK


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
        provenance = provenance_bytes(self.command, base, settings, corpus)
        folder = stage_tokenizer(
            self, vocabulary, auto_class, {PROVENANCE_FILE: provenance, **(extra_files or {})}
        )
        self.publish(CONFIG_FILE, state=state)
        return folder


def stage_tokenizer(
    output: FolderOutput, vocabulary: Vocabulary, auto_class: str | None, extra_files: Mapping[str, bytes]
) -> Folder:
    """Puts the tokenizer's files among those that `output` will publish, and checks them there."""
    chosen = choose_class(vocabulary, auto_class)
    with output.staging({**extra_files, **folder_files(vocabulary, chosen)}) as stage:
        findings = list(Inspection(stage, vocabulary, shown=output.name).promises())
    for finding in findings:
        if finding.status == "fail":
            raise TokextError(f"{output.name}: not written, since it failed its check. {finding.message}")
    notes = tuple(finding.message for finding in findings if finding.status == "note")
    return Folder(output.shown, len(vocabulary), vocabulary.conventions.family, chosen, notes)


def write_folder(vocabulary: Vocabulary, output: str | os.PathLike[str], *, command: str) -> Folder:
    """Writes a vocabulary that is already made to a folder that holds no tokenizer yet."""
    with TokenizerOutput(output, command, overwrite=False) as target:
        return target.write(vocabulary)

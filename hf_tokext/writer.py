"""The one way in which a tokenizer folder comes to exist."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import TokextError
from .evaluation.agreement import why_inexact
from .evaluation.check import Inspection
from .formats.files import PROVENANCE_FILE
from .formats.folder import STOCK, folder_files
from .formats.placing import ensure_writable, staged
from .formats.provenance import provenance_bytes
from .vocabulary import PipelineModel, Vocabulary, WordModel

__all__ = ["Folder", "choose_class", "ensure_writable", "write_folder"]


@dataclass(frozen=True)
class Folder:
    """A folder that was written and checked."""

    path: Path
    size: int
    family: str | None
    #: What AutoTokenizer returns: "exact", "fast" or "word" from the folder's code, or "stock".
    auto_class: str
    notes: tuple[str, ...] = ()


def choose_class(vocabulary: Vocabulary, wanted: str | None = None) -> str:
    if wanted not in (None, "exact", "fast"):
        raise TokextError(f"there is no class {wanted!r}. Pass --auto-class exact or --auto-class fast.")
    if isinstance(vocabulary.model, WordModel):
        return "word"
    if wanted:
        # Where tokenizer.json is the vocabulary itself, the fast class is the exact one.
        return "fast" if isinstance(vocabulary.model, PipelineModel) else wanted
    if why_inexact(vocabulary):
        return "exact"
    return "fast" if vocabulary.conventions.family or vocabulary.conventions.behaviour else STOCK


def write_folder(
    vocabulary: Vocabulary,
    output: str | os.PathLike[str],
    *,
    command: str,
    base: Vocabulary | None = None,
    settings: Mapping[str, Any] | None = None,
    corpus: Any = None,
    auto_class: str | None = None,
    overwrite: bool = False,
    extra_files: Mapping[str, bytes] | None = None,
) -> Folder:
    target = ensure_writable(output, overwrite)
    chosen = choose_class(vocabulary, auto_class)
    files = {
        PROVENANCE_FILE: provenance_bytes(command, base, settings, corpus),
        **(extra_files or {}),
        **folder_files(vocabulary, chosen),
    }
    with staged(target, files) as stage:
        findings = list(Inspection(stage, vocabulary, shown=os.fspath(output)).promises())
        for finding in findings:
            if finding.status == "fail":
                raise TokextError(f"{output}: not written, since it failed its check. {finding.message}")
    notes = tuple(finding.message for finding in findings if finding.status == "note")
    return Folder(Path(output), len(vocabulary), vocabulary.conventions.family, chosen, notes)

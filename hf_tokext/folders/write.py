"""Writes a tokenizer folder. Every command goes through here."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.output import FileOutput, FolderOutput
from ..formats.collector import collector_paused
from ..formats.exactness import is_exact_today, why_inexact
from ..formats.readers import read_model_file
from ..formats.tekken import TEKKEN_FILE
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE
from ..vocabulary import Vocabulary
from .check import Inspection
from .filenames import MODEL_CONFIG_FILE, PROVENANCE_FILE
from .layout import STOCK, folder_files
from .own_files import own_tokenizer_files
from .provenance import provenance_bytes
from .source_classes import GENERIC_CLASS


@dataclass(frozen=True)
class Folder:
    """A folder that was written and checked: its `path`, its `size` in tokens, and its `family`, if any.

    `auto_class` is what AutoTokenizer returns: "exact", "fast" or "word" from the folder's code, or "stock".
    `needs_trust` is false where it also loads without trust_remote_code, as transformers' own fast class.
    `notes` are the cautions of the check, and what could not be carried over from the source.
    """

    path: Path
    size: int
    family: str | None
    auto_class: str
    notes: tuple[str, ...] = ()
    needs_trust: bool = True


def choose_class(vocabulary: Vocabulary, wanted: str | None = None) -> str:
    if wanted not in (None, "exact", "fast"):
        raise TokextError(f"there is no class {wanted!r}. Pass --auto-class exact or --auto-class fast.")
    classes = vocabulary.model.classes
    if wanted or "fast" not in classes:
        return wanted if wanted in classes else classes[0]
    if why_inexact(vocabulary):
        return "exact"
    return "fast" if vocabulary.conventions.family or vocabulary.conventions.behaviour else STOCK


def _choices(
    vocabulary: Vocabulary, wanted: str | None, beside_model: bool
) -> Iterator[tuple[str, str | None]]:
    """The pairs of our class and a stock class to try, best first. The first to pass the check is written."""
    chosen, conventions = choose_class(vocabulary, wanted), vocabulary.conventions
    preferred = conventions.config.get("tokenizer_class")
    if chosen == STOCK:
        yield from ((STOCK, name) for name in dict.fromkeys([preferred or GENERIC_CLASS, GENERIC_CLASS]))
        if beside_model:
            # For some values of model_type, transformers 5 rebuilds the tokenizer unless the folder has code.
            yield "fast", GENERIC_CLASS
        return
    is_plain = not conventions.family and conventions.behaviour.keys() <= {"prefix_scheme"}
    if (
        not wanted
        and is_plain
        and chosen == "exact"
        and (preferred or is_exact_today(why_inexact(vocabulary)))
    ):
        yield chosen, GENERIC_CLASS
    yield chosen, None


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


@collector_paused()
def stage_tokenizer(
    output: FolderOutput, vocabulary: Vocabulary, auto_class: str | None, extra_files: Mapping[str, bytes]
) -> Folder:
    """Puts the tokenizer's files among those that `output` will publish, and checks them there."""
    _refuse_stale_tekken(output, vocabulary)
    with output.staging(extra_files) as stage:
        model = next(
            (folder for folder in (stage, output.path) if (folder / MODEL_CONFIG_FILE).is_file()), None
        )
        files: dict[str, bytes] = {}
        for chosen, stock_class in _choices(vocabulary, auto_class, model is not None):
            for name in files:
                (stage / name).unlink()
            files = folder_files(vocabulary, chosen, stock_class)
            with output.staging(files):
                findings = list(Inspection(stage, vocabulary, shown=output.name, model=model).promises())
            if not (faults := [finding.message for finding in findings if finding.status == "fail"]):
                break
        else:
            raise TokextError(f"{output.name}: not written, since it failed its check. {faults[0]}")
    conventions = vocabulary.conventions
    notes = [*conventions.notes, *(finding.message for finding in findings if finding.status == "note")]
    preferred = conventions.config.get("tokenizer_class")
    if preferred and not auto_class and preferred not in (GENERIC_CLASS, stock_class):
        notes.append(f"The folder does not name {preferred}, so its options and methods are gone.")
    if stock_class == GENERIC_CLASS and conventions.load_options:
        notes.append(_load_options_note(conventions.load_options, output.name, has_code=chosen != STOCK))
    return Folder(
        output.shown, len(vocabulary), conventions.family, chosen, tuple(notes), stock_class is None
    )


def _load_options_note(options: tuple[str, ...], folder: str, *, has_code: bool) -> str:
    """No stock class both obeys LLaMA's load options and keeps the ids on transformers 5."""
    cure = "load it with trust_remote_code=True"
    if not has_code:
        command = shlex.join(["hf-tokext", "convert", folder, "-o", folder, "--overwrite"])
        cure = f"run `{command} --auto-class fast`, and {cure}"
    return (
        f"The folder has the source's {', '.join(options[:-1])} and {options[-1]} built in. "
        f"To change them when loading, {cure}."
    )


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

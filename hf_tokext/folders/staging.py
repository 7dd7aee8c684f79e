"""Chooses a folder's class, and lays out its files where they are checked before they are published."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import TokextError
from ..files.output import FolderOutput
from ..formats.collector import collector_paused
from ..formats.exactness import is_exact_today, why_inexact
from ..vocabulary import Vocabulary
from .check import Inspection
from .filenames import MODEL_CONFIG_FILE
from .layout import STOCK, folder_files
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
    notes: tuple[str, ...]
    needs_trust: bool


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


@collector_paused()
def stage_tokenizer(
    output: FolderOutput,
    vocabulary: Vocabulary,
    auto_class: str | None,
    extra_files: Mapping[str, bytes],
    base: Vocabulary | None = None,
) -> Folder:
    """Puts the tokenizer's files among those that `output` will publish, and checks them there."""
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

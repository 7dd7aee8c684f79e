"""Chooses a folder's class, and lays out its files where they are checked before they are published."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..errors import TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json
from ..formats.tokenizer_json import collector_paused
from ..summaries import WrittenResult, note_lines
from ..vocabulary import Vocabulary
from .configs import notes_on_lost_keys
from .findings import Finding
from .gate import AS_SOURCE, Gate
from .layout import SPELLINGS_FILE, STOCK, Change, Plan, change_of, folder_files
from .source_classes import GENERIC_CLASS, class_named, class_on_5

_CLASS_NAMES = {
    "stock": "transformers' own fast class",
    "fast": "GLMTokenizerFast",
    "exact": "GLMTokenizer",
    "word": "WordTokenizer",
}


@dataclass(frozen=True)
class Folder(WrittenResult):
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

    def _summary(self) -> Iterator[str]:
        loaded = _CLASS_NAMES[self.auto_class]
        if self.auto_class != "stock" and not self.needs_trust:
            loaded = f"{_CLASS_NAMES['stock']}, or {loaded} with trust"
        family = f"{self.family}, " if self.family else ""
        yield f"Wrote and checked {self.path}: {family}{self.size:,} tokens, {loaded}."
        yield from note_lines(self.notes)
        trust = ", trust_remote_code=True" if self.needs_trust else ""
        yield f"Load it with AutoTokenizer.from_pretrained({str(self.path)!r}{trust})"


class _Portability(IntEnum):
    """How well a plan serves on the versions of transformers that are not installed. Lower is better."""

    GOOD = 0
    #: The class has a fault there that another would avoid. It is tried only if no other passes the gate.
    FAULTY = 1
    #: The class would undo the change that was asked for.
    DEFEATS_CHANGE = 2


def _own_class(vocabulary: Vocabulary, wanted: str | None) -> str:
    """Names the class of ours that the vocabulary needs or the user wants, or else "stock"."""
    if wanted not in (None, "exact", "fast"):
        raise TokextError(f"there is no class {wanted!r}. Pass --auto-class exact or --auto-class fast.")
    classes = vocabulary.model.classes
    if wanted or "fast" not in classes:
        return wanted if wanted in classes else classes[0]
    if vocabulary.obstacle:
        return "exact"
    return "fast" if vocabulary.conventions.family or vocabulary.conventions.behaviour else STOCK


def _plans(
    vocabulary: Vocabulary, change: Change | None, wanted: str | None, model_type: object
) -> list[Plan]:
    """Returns the plans to try, best first. The first that passes the gate is written."""
    own, conventions = _own_class(vocabulary, wanted), vocabulary.conventions
    if wanted or own == "word" or conventions.family or conventions.behaviour.keys() - {"prefix_scheme"}:
        return [Plan(own)]
    name = conventions.config.get("tokenizer_class")
    source, obstacle = class_named(name), vocabulary.obstacle
    plans = []
    if source.versions:
        on_5 = class_on_5(name, model_type, has_code=False)
        stock = Plan(STOCK, name, states_defaults=not change or on_5 != change.source_on_5)
        plans += [stock] if own == STOCK else [Plan(own, name), stock]
    if own == STOCK:
        # Our code obeys the load options that the generic class ignores, and keeps model_type from choosing
        # the class on transformers 5.
        wants_code = source.adds_bos is not None or (change and "auto_map" in change.origin.config)
        generic = [Plan(STOCK, GENERIC_CLASS), Plan("fast", GENERIC_CLASS)]
        plans += generic[::-1] if wants_code else generic if model_type else generic[:1]
    elif name or not (obstacle and obstacle.holds_today):
        plans.append(Plan(own, GENERIC_CLASS))
    if own != STOCK and not name:
        plans.append(Plan(own))
    fits = {plan: _portability(plan, vocabulary, change, model_type) for plan in plans}
    return sorted((plan for plan in plans if fits[plan] < _Portability.DEFEATS_CHANGE), key=fits.__getitem__)


def _portability(
    plan: Plan, vocabulary: Vocabulary, change: Change | None, model_type: object
) -> _Portability:
    """Judges a plan by the table of classes, so that every version of transformers writes the same folder."""
    named = class_named(plan.stock_class)
    on_5 = class_on_5(plan.stock_class, model_type, has_code=plan.auto_class != STOCK)
    is_as_source = bool(change and on_5 == change.source_on_5)
    if on_5.misreads_on_5(vocabulary, change.origin.config if change else {}):
        return (
            _Portability.FAULTY
            if change and change.keeps_steps and is_as_source
            else _Portability.DEFEATS_CHANGE
        )
    if change and on_5.builds and not vocabulary.byte_level:
        # LLaMA's class puts a space after every added token, and so would put one inside a sentence.
        adds_words = vocabulary.model.dummy_prefix and vocabulary.words() - change.base.words()
        if adds_words or not change.keeps_steps:
            return _Portability.DEFEATS_CHANGE
        if not is_as_source:
            return _Portability.FAULTY
    return _Portability.FAULTY if named.name and "4.57" not in named.fast_versions else _Portability.GOOD


@collector_paused()
def stage_tokenizer(
    output: FolderOutput,
    vocabulary: Vocabulary,
    auto_class: str | None,
    extra_files: Mapping[str, bytes],
) -> Folder:
    """Puts the tokenizer's files among those that `output` will publish, once they have passed the gate.

    Args:
        output: The folder that is being written.
        vocabulary: What it is to hold. Its conventions say which source it must behave as.
        auto_class: The class of our code that the user wants, if any.
        extra_files: Other files of the result, which may include the model's config.json.
    """
    change = change_of(vocabulary)
    with output.staging({**_spellings(change, output.path), **extra_files}) as stage:
        model = next(
            (folder for folder in (stage, output.path) if (folder / MODEL_CONFIG_FILE).is_file()), None
        )
        model_type = model and peek_json(model / MODEL_CONFIG_FILE).get("model_type")
        files: dict[str, bytes] = {}
        faults: list[Finding] = []
        for plan in _plans(vocabulary, change, auto_class, model_type):
            for name in files:
                (stage / name).unlink()
            files = folder_files(vocabulary, plan)
            with output.staging(files):
                findings = list(Gate(stage, vocabulary, output.name, model, plan, change).promises())
            failed = [finding for finding in findings if finding.status == "fail"]
            faults += failed
            # The source's class is left for a change that it would defeat, and not to get round a difference.
            is_final = (
                change
                and change.keeps_tokens
                and plan.auto_class == STOCK
                and class_named(plan.stock_class).name
            )
            if not failed or (is_final and failed[0].promise == AS_SOURCE):
                break
        if failed:
            raise TokextError(f"{output.name}: not written, since it failed its check. {faults[0].message}")
    conventions = vocabulary.conventions
    notes = [*conventions.notes, *(finding.message for finding in findings if finding.status == "note")]
    notes += _notes_on_class(vocabulary, plan, change)
    needs_trust = plan.stock_class is None
    return Folder(
        output.shown, len(vocabulary), conventions.family, plan.auto_class, tuple(notes), needs_trust
    )


def _spellings(change: Change | None, target: Path) -> dict[str, bytes]:
    """Returns Whisper's table of spellings, if the source has it and the target does not."""
    path = (
        change and change.folder and SPELLINGS_FILE in change.source.files and change.folder / SPELLINGS_FILE
    )
    is_needed = path and path.is_file() and not (target / SPELLINGS_FILE).exists()
    return {SPELLINGS_FILE: path.read_bytes()} if path and is_needed else {}


def _notes_on_class(vocabulary: Vocabulary, plan: Plan, change: Change | None) -> Iterator[str]:
    """Says what a folder lacks because it does not name its source's class."""
    source = class_named(vocabulary.conventions.config.get("tokenizer_class"))
    if class_named(plan.stock_class).name:
        return
    yield from notes_on_lost_keys(change.origin.class_keys if change else ())
    if source.versions and plan.stock_class:
        options = "can no longer be changed when loading"
        if plan.auto_class != STOCK:
            options = "such as add_eos_token need trust_remote_code=True"
        yield (
            f"The folder does not name {source.name}, which would not give its ids on every version of "
            f"transformers. That class's settings are built in, and its load options {options}."
        )

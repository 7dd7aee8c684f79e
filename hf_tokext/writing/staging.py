"""Chooses a folder's class, and lays out its files where they are checked before they are published."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..errors import Option, TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json
from ..formats.tokenizer_json import collector_paused
from ..reading.configs import notes_on_lost_keys
from ..reading.source_classes import GENERIC_CLASS, class_named, imposed_on_5
from ..summaries import WrittenResult, note_lines
from ..vocabulary import Vocabulary
from .gate import pass_gate
from .layout import SPELLINGS_FILE, STOCK, Change, Plan, change_of, class_options, folder_files
from .processors import require_processor_template, template_files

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


def choose_plan(
    vocabulary: Vocabulary, change: Change | None, wanted: str | None, model_type: object
) -> Plan:
    """Chooses the classes. The trained ids come first, then the source's behaviour, then needing no trust.

    It asks the table of classes and not the installed transformers, so every version writes the same folder.
    """
    if wanted not in (None, "exact", "fast"):
        raise TokextError(Option("auto_class", wanted), ": there is no such class. Choose exact or fast.")
    conventions, classes, obstacle = vocabulary.conventions, vocabulary.model.classes, vocabulary.obstacle
    if wanted or "fast" not in classes:
        return Plan(wanted if wanted in classes else classes[0])
    own = "exact" if obstacle else "fast"
    if vocabulary.inexact or conventions.family or conventions.behaviour.keys() - {"prefix_scheme"}:
        return Plan(own)

    name = conventions.config.get("tokenizer_class")
    source, options = class_named(name), class_options(vocabulary, change)
    assumed = {**source.roles_on_5, **source.roles}.items()
    # A token that the class adds on load would move behind new pieces, or take the id of one.
    adds_tokens = any(role not in options and text not in vocabulary.ids for role, text in assumed)
    is_kept = (
        "4.57" in source.fast_versions
        and not source.misreads_on_5(vocabulary, options)
        and not (adds_tokens and change and not change.keeps_tokens)
    )
    imposed = imposed_on_5(model_type or (change and change.origin.model_type))
    has_code = (
        # tokenizers 0.13 needs the exact class.
        obstacle
        # Naming code keeps model_type from choosing the class on transformers 5.
        or (imposed and imposed.misreads_on_5(vocabulary, options))
        # Our code obeys the load options that the generic class ignores.
        or (not is_kept and (source.adds_bos is not None or (change and "auto_map" in change.origin.config)))
    )
    is_alone = is_kept and not has_code and imposed in (None, source)
    return Plan(own if has_code else STOCK, name if is_kept else GENERIC_CLASS, states_defaults=not is_alone)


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
        plan = choose_plan(vocabulary, change, auto_class, model_type)
        homes = [stage, output.path]
        with output.staging(folder_files(vocabulary, plan) | template_files(vocabulary, homes)):
            try:
                notes = pass_gate(stage, vocabulary, model, plan, change)
                require_processor_template(vocabulary, homes)
            except TokextError as error:
                refusal = f"{output.name}: not written, since it failed its check. "
                raise TokextError(refusal, *error.args) from None
    conventions = vocabulary.conventions
    notes = [*conventions.notes, *notes, *(_losses(change) if change and not plan.keeps_class else ())]
    return Folder(
        output.shown, len(vocabulary), conventions.family, plan.auto_class, tuple(notes), not plan.stock_class
    )


def _spellings(change: Change | None, target: Path) -> dict[str, bytes]:
    """Returns Whisper's table of spellings, if the source has it and the target does not."""
    path = (
        change and change.folder and SPELLINGS_FILE in change.source.files and change.folder / SPELLINGS_FILE
    )
    is_needed = path and path.is_file() and not (target / SPELLINGS_FILE).exists()
    return {SPELLINGS_FILE: path.read_bytes()} if path and is_needed else {}


def _losses(change: Change) -> Iterator[str]:
    """Says what the user must now do without, since the folder does not name its source's class."""
    yield from notes_on_lost_keys(change.origin.class_keys)
    if extras := change.source.extras:
        yield (
            f"The folder does not name {change.source.name}, and so lacks its {', '.join(extras)}. If you "
            "use those, do their work in your own code, as by writing a language's token into the text."
        )

"""Writes a tokenizer's files to a staging folder, and checks them there before they are published."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..errors import TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json
from ..formats.tokenizer_json import collector_paused
from ..reading.configs import notes_on_lost_keys
from ..summaries import WrittenResult, note_lines
from ..vocabulary import Vocabulary
from .gate import pass_gate
from .layout import SPELLINGS_FILE, folder_files
from .plan import Change, change_of, choose_plan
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


@collector_paused()
def stage_tokenizer(
    output: FolderOutput,
    vocabulary: Vocabulary,
    auto_class: str | None,
    extra_files: Mapping[str, bytes],
) -> Folder:
    """Adds the tokenizer's files and `extra_files` to what `output` will publish, if they pass the checks.

    `extra_files` may include the model's config.json, which affects the class that transformers chooses.
    """
    change = change_of(vocabulary)
    with output.staging({**_spellings(change, output.path), **extra_files}) as stage:
        homes = [stage, output.path]
        model = next((home for home in homes if (home / MODEL_CONFIG_FILE).is_file()), None)
        model_type = model and peek_json(model / MODEL_CONFIG_FILE).get("model_type")
        plan = choose_plan(vocabulary, change, auto_class, model_type)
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
    if not (change and change.folder and SPELLINGS_FILE in change.source.files):
        return {}
    path = change.folder / SPELLINGS_FILE
    return {path.name: path.read_bytes()} if path.is_file() and not (target / path.name).exists() else {}


def _losses(change: Change) -> Iterator[str]:
    """Yields notes on the features that are lost because the folder does not name its source's class."""
    yield from notes_on_lost_keys(change.origin.class_keys)
    if extras := change.source.extras:
        yield (
            f"The folder does not name {change.source.name}, and so lacks its {', '.join(extras)}. If you "
            "use those, do their work in your own code, as by writing a language's token into the text."
        )

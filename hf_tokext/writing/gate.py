"""Checks a new folder before it is published: it must give the trained ids, and behave as its source.

The source and the folder are loaded with the installed transformers, and what they do is compared. A
difference is allowed only if the vocabulary being written has it too, since the user then asked for it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import Message, Option, TokextError
from ..reading.loading import load_class, quiet
from ..runtime.tokenizer.settings import JSON_FILE, ROLES
from ..vocabulary import Vocabulary
from . import records
from .inspection import Inspection
from .plan import STOCK, Change, Plan, end_flags, stated_defaults
from .records import FRAME, PAIR_FRAME, Record, describe, differences

#: Load options are tested only up to this vocabulary size, since loading a larger one twice more takes
#: seconds.
_QUICKLY_LOADED = 10_000
_USE_EXACT = ("Convert the source with ", Option("auto_class", "exact"), ", and use the result in its place.")
_REPORT = ("No option avoids this. Please report it as a fault in hf-tokext.",)
_WITHOUT_CLASS = (
    f"To give up what its class does, pass its model file alone, or the {JSON_FILE} that it saves."
)
_NOT_COMPARED = (
    "transformers cannot load the source's vocabulary, so the folder was checked only against the source's "
    "files. If you ran the source elsewhere, compare the two there."
)


def pass_gate(
    stage: Path, vocabulary: Vocabulary, model: Path | None, plan: Plan, change: Change | None
) -> list[str]:
    """Raises unless the folder in `stage` passes every check, and returns the notes for the user.

    `model` is the folder of the config.json that will lie beside the files. `change` is None where there is
    no source that transformers can load for comparison.
    """
    is_last_resort = plan.stock_class is None and plan.auto_class in vocabulary.model.classes[:1]
    cure: Message = _REPORT if is_last_resort else _USE_EXACT
    inspection, notes = Inspection(stage, vocabulary, model, is_staged=True), []
    for finding in inspection.findings():
        if finding.status == "fail":
            raise TokextError(f"{finding.message} ", *cure)
        notes += [finding.message] if finding.status == "note" else []
    with quiet():
        if change is None:
            wanted = describe(vocabulary)
        elif (source := _load_source(change, plan)) is not None:
            wanted = _as_source(source, change, plan, inspection.texts)
        else:
            wanted = _as_declared(change)
            notes.append(_NOT_COMPARED)
    found = [each for seen in inspection.records for each in differences(wanted, seen)]
    if change and plan.keeps_class and len(vocabulary) <= _QUICKLY_LOADED:
        found += differences(*_with_options(change, plan, stage))
    if found:
        cure = (_WITHOUT_CLASS,) if change else cure
        raise TokextError(f"It would not behave as its source in {found[0]}. ", *cure)
    return notes


def _load_source(change: Change, plan: Plan, **options: Any) -> Any:
    """Loads the source with the defaults that the new folder states explicitly. Returns None on failure."""
    if change.folder:
        with suppress(Exception):
            defaults = stated_defaults(change.new, plan, change)
            return load_class(change.folder, change.source.name or None, **{**defaults, **options})
    return None


def _asked(change: Change) -> Record:
    """Returns the aspects that the user asked to change, with their new values."""
    old = describe(change.base)
    return {aspect: value for aspect, value in describe(change.new).items() if value != old[aspect]}


def _as_declared(change: Change) -> Record:
    """Returns what the source's files state, with the requested changes. Its class decides the rest."""
    stated = {*change.origin.config, *change.new.conventions.config}
    if not change.source.makes_frame:
        stated |= {FRAME, PAIR_FRAME}
    return {aspect: value for aspect, value in describe(change.new).items() if aspect in stated} | _asked(
        change
    )


def _as_source(source: Any, change: Change, plan: Plan, texts: list[str]) -> Record:
    """Returns what the new folder must do: what `source` does, except for the requested changes."""
    base, named, asked = change.base, change.source, _asked(change)
    # Ids are compared with the source's only if no token changed and both load the same tokenizer.json with
    # the same class. `Inspection` always compares them with the model file's.
    is_same = change.keeps_tokens and base.model.is_json and change.origin.has_json
    record = records.observe(source, base, texts if is_same and (plan.keeps_class or not named.name) else [])
    # When it reads a SentencePiece model, transformers 5 puts every symbol in all_special_tokens, and 4.57
    # does not.
    unsure = base.added if not change.origin.has_json else ()
    touched = (*(token.text for token in (*change.tokens, *unsure)), *change.role_tokens)
    dropped = [*records.token_record(base), *map(records.listed_aspect, touched)]
    if not (plan.keeps_class and named.makes_frame) or asked.keys() & {FRAME, PAIR_FRAME}:
        # Do not compare the special tokens around a text here. The new folder follows the config's
        # add_bos_token, but the source may not, since transformers 5 ignores that key.
        dropped += [PAIR_FRAME, records.TARGET, *([] if named.has_languages else [FRAME])]
    if not plan.keeps_class or plan.auto_class != STOCK:
        # The new folder has another class, which need not reproduce what the source's class invents: tokens
        # that have no embedding rows, and special tokens that only transformers 5 assumes.
        assumed = named.roles_on_5.keys() - named.roles.keys() - base.conventions.roles.keys()
        absent = (role for role in ROLES if record[role] and record[role] not in base.ids)
        dropped += [records.ADDED_ON_LOAD, *assumed, *absent]
        # The source's class may have a decoder that does not suit its model. So compare the new folder's
        # decoding only on texts that the source decodes back exactly.
        dropped += [
            key
            for key in record
            if key.startswith(records.DECODING) and record[key] not in records.PLAIN_TEXTS
        ]
    return {aspect: record[aspect] for aspect in sorted(record.keys() - dropped)} | asked


def _with_options(change: Change, plan: Plan, stage: Path) -> tuple[Record, Record]:
    """Returns the templates of the source and the folder, each loaded with options such as src_lang."""
    codes = [token.text for token in change.base.added[-2:]]
    languages = {"language": "zh", "task": "translate", **dict(zip(("src_lang", "tgt_lang"), codes))}  # noqa: B905
    options: dict[str, Any] = {name: languages[name] for name in change.source.extras if name in languages}
    if change.source.has_end_flags:
        options.update((name, not value) for name, value in end_flags(change.base).items())
    is_comparable = options and describe(change.base)[FRAME] == describe(change.new)[FRAME]
    if not is_comparable or (source := _load_source(change, plan, **options)) is None:
        return {}, {}
    aspect, written = f"loading with {', '.join(options)}", load_class(stage, plan.stock_class, **options)
    return {aspect: records.frames(source)}, {aspect: records.frames(written)}

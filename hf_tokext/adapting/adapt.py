"""Giving a model the rows of another vocabulary."""

import json
import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..checkpoints.files import GENERATION_FILE, ID_MAP_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE, weight_files
from ..checkpoints.model import RECORD, Checkpoint, Mismatch, id_ranges, settings_digests, vocabulary_record
from ..checkpoints.weights import layers_digest
from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError
from ..files.reading import read_json
from ..folders.locate import Source, locate
from ..folders.portability import code_slots, needs_trust
from ..folders.provenance import provenance_bytes, read_provenance, recorded_edits
from ..folders.read import read_vocabulary
from ..folders.staging import Folder, stage_tokenizer
from ..progress import Progress, as_progress, silent
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY
from ..summaries import FolderResult, note_lines
from ..vocabulary import Vocabulary
from .companions import ModelFolder, ModelOutput
from .control_rows import ControlRows
from .fit.fitting import Fit, FittedTensors, fit_tensors
from .layout import Layout, Scope, choose_scope, find_layout
from .matching import Matching, match
from .model_config import (
    Renumbering,
    has_timestamps,
    refuse_fixed_ids,
    refuse_moved_timestamps,
    untied_config,
    with_whisper_class,
)
from .tables import base_multiple, new_row_count, new_sizes, parameters, table_edits
from .verdict import figure_lines, fit_notes, verdict_lines
from .weight_files import WeightFiles

_DEFAULT_MINUTES = 10.0
_VOCABULARY_FILES = ("*.model", "*.tiktoken", "tokenizer.json", "tekken.json", "vocab.json", "vocab.txt")


@dataclass(frozen=True)
class Adaptation(FolderResult):
    """The result of `adapt`. The embedding had `old_rows` and has `rows`, `tied` to the head or not."""

    folder: Folder
    #: Tokens that kept their rows, that got new ones, and that the new vocabulary lacks.
    kept: int
    added: int
    dropped: int
    old_rows: int
    rows: int
    tied: bool
    #: None without a corpus, or with no new row to fit.
    fit: Fit | None
    notes: tuple[str, ...]
    #: The model's parameters and the bytes of its weight files, before and after.
    old_parameters: int
    parameters: int
    old_bytes: int
    bytes: int
    #: Whether the model predicts the next token, as a fit to a corpus needs.
    causal: bool
    #: How many of the `added` tokens are control tokens, whose rows only a fine-tune can train.
    controls: int

    def _summary(self) -> Iterator[str]:
        if self.fit:
            yield from verdict_lines(self.fit)
        head = "tied to the head" if self.tied else "not tied"
        yield f"Tokens: {self.kept:,} kept, {self.added:,} new, {self.dropped:,} dropped."
        yield f"Embedding rows, {head}: {self.old_rows:,} before, {self.rows:,} now."
        yield f"Parameters: {self.old_parameters:,} before, {self.parameters:,} now."
        yield f"Weights: {self.old_bytes / 1e6:,.1f} MB before, {self.bytes / 1e6:,.1f} MB now."
        if self.fit:
            yield from figure_lines(self.fit)
        elif self.added > self.controls:
            better = "--corpus makes" if self.causal else "Fine-tuning makes"
            yield f"The new rows start from the old tokens that spell them. {better} them much better."
        if self.controls:
            yield "New control tokens start improbable. Fine-tune to teach them: add_lora trains their rows."
        yield from note_lines(self.notes)
        yield from str(self.folder).splitlines()


def adapt(
    model: Source,
    tokenizer: Source,
    output: str | os.PathLike[str],
    *,
    corpus: CorpusLike | None = None,
    for_training: bool = False,
    minutes: float | None = None,
    train: Literal["auto", "rows", "model"] = "auto",
    pad_to_multiple_of: int | None = None,
    trust_remote_code: bool = False,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Adaptation:
    """Write `model` with `tokenizer` and a row for each of its tokens. Its layers stay as they are.

    Args:
        model: A model's folder or Hub id, with the tokenizer that it was trained with.
        tokenizer: The new tokenizer: a folder, a model file or a Hub id.
        output: The folder to write, which may not be one of the sources.
        corpus: Text to fit the new rows to. The model is run only if this is given.
        for_training: The result is a start for your own training, and need not answer as its base does.
        minutes: The time for that fit. The default is 10.
        train: What the fit may change. "rows" is the new rows alone. "model" also unties the head and changes
            the output rows of old tokens that new ones replace, so that the model writes with its new tokens.
            "auto" is "model" where every engine keeps an untied head, and else changes those rows tied.
        pad_to_multiple_of: Add spare rows up to a multiple of this. By default the rows stay a multiple of
            what the model's are, such as 128.
        trust_remote_code: Allow the fit to run the model's own code.
        family: The family of the model's own tokenizer, where its files do not tell.
        overwrite: Replace a model that `output` already holds.
        progress: True for a bar, or a function to call with the stage, the work done and the total.

    Example:
        >>> hf_tokext.adapt("model", "other", "out").added > 0
        True
    """
    progress = as_progress(progress)
    _check_options(corpus, minutes, train, pad_to_multiple_of)
    texts = None if corpus is None else as_corpus(corpus)
    target = ModelOutput(output, overwrite, sources=[model, tokenizer], inputs=[texts])
    with target:
        tokenizer_path = locate(tokenizer)
        new = read_vocabulary(tokenizer_path)
        source = ModelFolder(model)
        checkpoint = WeightFiles(source.path, source.shown)
        deadline = time.monotonic() + 60 * (minutes or _DEFAULT_MINUTES)
        config, generation = (read_json(source.path / name) for name in (MODEL_CONFIG_FILE, GENERATION_FILE))
        refuse_fixed_ids(config, source.shown)
        old = _own_vocabulary(checkpoint, family)
        layout = find_layout(checkpoint, config, len(old))
        source.refuse_other_vocabularies(layout.rows)
        new, edits = _with_length_limit(new, old), recorded_edits(tokenizer_path)
        matching = match(old, new, edits.get("renamed", {}))
        controls = ControlRows(old, new, matching, edits, checkpoint, layout)
        has_pieces = bool(matching.spellings.keys() - controls.started)
        fits = texts is not None and has_pieces
        scope = choose_scope(train, config, layout, source.shown) if fits else Scope.ROWS
        multiple = pad_to_multiple_of or (
            1 if has_timestamps(config) else base_multiple(layout.rows, len(old))
        )
        rows = new_row_count(layout, matching, multiple)
        if has_timestamps(config):
            refuse_moved_timestamps(old, matching, layout.rows, rows, source.shown)
            new = with_whisper_class(new)
        untie = scope is Scope.MODEL and layout.tied
        _require_space(target.path, output, checkpoint, layout, rows, untie)

        renumbering = Renumbering(matching, old, new, layout.rows, new_sizes(checkpoint, layout, rows))
        companions = source.files(renumbering, new)
        files, copied = target.claim(companions)
        if config:
            record = vocabulary_record(new) | {"layers_sha256": layers_digest(checkpoint.weights)}
            written = renumbering.model_config(config, MODEL_CONFIG_FILE) | {RECORD: record}
            files[MODEL_CONFIG_FILE] = config_bytes(written)
        if generation:
            files[GENERATION_FILE] = config_bytes(renumbering.generation_config(generation, GENERATION_FILE))
        notes = [*renumbering.notes, *_cautions(old, new, matching, controls, tokenizer_path)]
        if left_out := source.left_out(checkpoint, {*companions, *files}):
            notes.append(left_out)

        settings: dict[str, Any] = {
            "new_rows": id_ranges({*matching.spellings, *controls.to_train}),
            "pad_to_multiple_of": multiple,
            "tokenizer": read_provenance(tokenizer_path),
            "copied": copied,
            "config": settings_digests(config),
        }
        fitted = FittedTensors()
        if texts is not None and not has_pieces:
            notes.append("No new token stands for text, so the corpus was not read.")
        elif texts is not None:
            fitted = fit_tensors(
                checkpoint,
                config,
                layout,
                (old, new),
                matching,
                texts,
                rows=rows,
                scope=scope,
                deadline=deadline,
                trust_remote_code=trust_remote_code,
                progress=progress,
            )
            settings |= {"minutes": minutes or _DEFAULT_MINUTES, "train": scope.value}
        untied = bool(fitted.fit and fitted.fit.untied)
        if untied:
            files[MODEL_CONFIG_FILE] = config_bytes(untied_config(json.loads(files[MODEL_CONFIG_FILE])))

        summary = texts.summary() if texts is not None and fitted.fit else None
        provenance = {PROVENANCE_FILE: provenance_bytes("adapt", old, settings, summary)}
        # The tokenizer is checked beside the model's config, which can decide its class.
        folder = stage_tokenizer(target, new, _own_class(tokenizer_path), files | provenance)
        with target.staging({}) as stage:
            whole = {name: controls.start(table, scores=True) for name, table in fitted.head.items()}
            checkpoint.write(
                stage, table_edits(layout, matching, controls, rows, fitted.new_rows), progress, whole
            )
            size = _file_bytes(weight_files(stage))
        target.publish(CONFIG_FILE)
    added = len(matching.spellings)
    dropped = matching.old_size - len(matching.new_ids)
    return Adaptation(
        folder,
        len(new) - added,
        added,
        dropped,
        layout.rows,
        rows,
        layout.tied and not untied,
        fitted.fit,
        (*notes, *fit_notes(fitted, scope)),
        parameters(checkpoint, layout),
        _parameters(checkpoint, layout, rows, untied),
        _file_bytes(checkpoint.files),
        size,
        layout.causal,
        len(matching.spellings.keys() & controls.started),
    )


def _check_options(corpus: object, minutes: float | None, train: str, multiple: int | None) -> None:
    if train == "model" and corpus is None:
        raise TokextError("--train model needs text to train on. Pass --corpus too.")
    if minutes is not None and corpus is None:
        raise TokextError("--minutes is the time for fitting to a corpus. Pass --corpus too, or neither.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise TokextError(f"--minutes {minutes}: pass a number above 0.")
    if multiple is not None and multiple < 1:
        raise TokextError(f"--pad-to-multiple-of {multiple}: pass 1 or more.")


def _own_vocabulary(checkpoint: WeightFiles, family: str | None) -> Vocabulary:
    """Returns the vocabulary that the rows were trained for, even if the tokenizer has changed since."""
    if not any(any(checkpoint.folder.glob(name)) for name in _VOCABULARY_FILES):
        raise TokextError(
            f"{checkpoint.shown}: has no tokenizer of its own, so nothing tells what its rows stand for. "
            "Copy the tokenizer.json or tokenizer.model that it was trained with into its folder."
        )
    try:
        return Checkpoint(checkpoint.folder).trained_for(read_vocabulary(checkpoint.folder, family=family))
    except Mismatch as mismatch:
        raise TokextError(f"{checkpoint.shown}: {mismatch}") from None


def _with_length_limit(new: Vocabulary, old: Vocabulary) -> Vocabulary:
    """Gives `new` the old tokenizer's length limit, which is a property of the model."""
    config = {**new.conventions.config}
    if "model_max_length" in old.conventions.config:
        config["model_max_length"] = old.conventions.config["model_max_length"]
    return replace(new, conventions=replace(new.conventions, config=config))


def _parameters(checkpoint: WeightFiles, layout: Layout, rows: int, untied: bool) -> int:
    head = rows * checkpoint.shapes[layout.inputs[0]][1] if untied else 0
    return parameters(checkpoint, layout, rows) + head


def _file_bytes(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _require_space(
    target: Path, shown: object, checkpoint: WeightFiles, layout: Layout, rows: int, untie: bool
) -> None:
    """Raises if the disk cannot hold the result, so that the user learns it before the long work."""
    share = _parameters(checkpoint, layout, rows, untie) / parameters(checkpoint, layout)
    needed = _file_bytes(checkpoint.files) * share
    free = shutil.disk_usage(next(path for path in (target, *target.parents) if path.exists())).free
    if needed > free:
        raise TokextError(
            f"{shown}: the model needs {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another with -o."
        )


def _own_class(tokenizer: Path) -> str | None:
    """Returns the class of ours that a folder needs, if any. The writer keeps optional code by itself."""
    config = read_json(tokenizer / CONFIG_FILE)
    return (
        ("fast" if code_slots(config)[-1] else "exact")
        if CONFIG_KEY in config and needs_trust(config)
        else None
    )


def _cautions(
    old: Vocabulary, new: Vocabulary, matching: Matching, controls: ControlRows, tokenizer: Path
) -> Iterator[str]:
    id_map = read_json(tokenizer / ID_MAP_FILE)
    if id_map and id_map.get("old_to_new") != [matching.new_ids.get(index) for index in range(len(old))]:
        yield f"The tokenizer's {ID_MAP_FILE} is for another base. Rows were matched by piece."
    if "chat_template" in old.conventions.config and "chat_template" not in new.conventions.config:
        yield "The model's own tokenizer has a chat template, and the new one has none."
    if unspelled := len({i for i, ids in matching.spellings.items() if not ids}.difference(controls.started)):
        yield f"The old tokenizer cannot spell {unspelled:,} of the new tokens. They start from the mean row."

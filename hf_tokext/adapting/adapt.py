"""Giving a model the rows of another vocabulary."""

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
from ..folders.locate import Source, locate, source_name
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
from .distilling.job import Job, find_new_tokens
from .distilling.merging import Change
from .distilling.settings import Settings
from .distilling.state import kept_path
from .fitting import Fit, Fitting
from .layout import Layout, choose_scope, find_layout
from .matching import Matching, match
from .model_config import (
    Renumbering,
    has_timestamps,
    refuse_fixed_ids,
    refuse_moved_timestamps,
    untied_config,
    with_whisper_class,
)
from .network import Runtime, choose_device
from .speaker import both_tokens
from .tables import base_multiple, new_row_count, new_sizes, parameters, write_weights
from .weight_files import WeightFiles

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
    #: None where the model was not run.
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
            yield from self.fit.comparison.lines()
            yield ""
        head = "tied to the head" if self.tied else "not tied"
        yield f"Tokens: {self.kept:,} kept, {self.added:,} new, {self.dropped:,} dropped."
        yield f"Embedding rows, {head}: {self.old_rows:,} before, {self.rows:,} now."
        yield f"Parameters: {self.old_parameters:,} before, {self.parameters:,} now."
        yield f"Weights: {self.old_bytes / 1e6:,.1f} MB before, {self.bytes / 1e6:,.1f} MB now."
        if self.fit:
            yield from self.fit.lines()
        if self.added > self.controls and not (self.fit and self.fit.comparison.passed):
            yield "This is a start for training. Fine-tune it before use: add_lora trains the new rows too."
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
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
    train: Literal["auto", "rows", "model"] = "auto",
    pad_to_multiple_of: int | None = None,
    trust_remote_code: bool = False,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Adaptation:
    """Write `model` with `tokenizer`, and a row for each of its tokens.

    A causal language model is trained on new terms and pieces until it answers as its base does. If it does
    not, nothing is written, and the fit is kept for a rerun.

    Args:
        model: A model's folder or Hub id, with the tokenizer that it was trained with.
        tokenizer: The new tokenizer: a folder, a model file or a Hub id.
        output: The folder to write, which may not be one of the sources.
        corpus: Text with the new tokens. Learned pieces need it, and terms do not.
        for_training: Write a start for your own training, which need not answer as its base does. The model
            is not run if there is no corpus, or if an earlier run kept a fit, which is then written.
        minutes: The most time for this run's fit. By default it runs until it passes or stops gaining.
        steps: The most steps of training, counting those of a kept fit.
        seed: Chooses the order of the text and the LoRA's start.
        device: Where the model runs, such as "cpu", "cuda:1" or "mps". By default, a GPU if there is one.
        train: What the fit may change. "rows" is the new rows alone. "auto" also changes the layers where
            rows do not pass, and the rows of old tokens that learned pieces replace, in a head that is untied
            if every engine keeps that. "model" insists on such a head.
        pad_to_multiple_of: Add spare rows up to a multiple of this. By default the rows stay a multiple of
            what the model's are, such as 128.
        trust_remote_code: Allow the fit to run the model's own code.
        family: The family of the model's own tokenizer, where its files do not tell.
        overwrite: Replace a model that `output` already holds, and a kept fit of another job.
        progress: True for a bar, or a function to call with the stage, the work done and the total.

    Example:
        >>> hf_tokext.adapt("model", "other", "out", for_training=True).added > 0
        True
    """
    progress = as_progress(progress)
    _check_options(minutes, steps, seed, pad_to_multiple_of)
    texts = None if corpus is None else as_corpus(corpus)
    target = ModelOutput(output, overwrite, sources=[model, tokenizer], inputs=[texts])
    with target:
        tokenizer_path = locate(tokenizer)
        new = read_vocabulary(tokenizer_path)
        source = ModelFolder(model)
        checkpoint = WeightFiles(source.path, source.shown)
        deadline = time.monotonic() + 60 * (minutes or math.inf)
        config, generation = (read_json(source.path / name) for name in (MODEL_CONFIG_FILE, GENERATION_FILE))
        refuse_fixed_ids(config, source.shown)
        old = _own_vocabulary(checkpoint, family)
        layout = find_layout(checkpoint, config, len(old))
        source.refuse_other_vocabularies(layout.rows)
        new, edits = _with_length_limit(new, old), recorded_edits(tokenizer_path)
        matching = match(old, new, edits.get("renamed", {}))
        controls = ControlRows(old, new, matching, edits, checkpoint, layout)
        tokens = find_new_tokens(new, matching)
        runs = bool(tokens.spellings) and (texts is not None or (layout.causal and not for_training))
        if runs and tokens.pieces and texts is None:
            raise TokextError(
                f"{source_name(tokenizer)}: has {len(tokens.pieces):,} learned pieces, which the model "
                "must be trained on before it can use them. Pass --corpus with the text that they came from. "
                "For a start for your own training, pass --for-training instead."
            )
        fitting = None
        if runs or (tokens.spellings and for_training and kept_path(target.path).exists()):
            scope = choose_scope(train, config, layout, source.shown, bool(tokens.pieces))
            job = Job(checkpoint, layout, tokens, both_tokens(old, new, matching), scope, Settings(seed))
            fitting = Fitting(job, target.path, overwrite)
            if runs := runs and not (for_training and fitting.state.step):
                runtime = Runtime(choose_device(device), trust_remote_code)
                runtime.require_runnable(checkpoint, layout)
            fitting = fitting if runs or fitting.state.step else None
        if train == "model" and not fitting and texts is None:
            raise TokextError(
                "--train model is for a fit, and none is run here. Pass --corpus, or leave it out."
            )
        multiple = pad_to_multiple_of or (
            1 if has_timestamps(config) else base_multiple(layout.rows, len(old))
        )
        rows = new_row_count(layout, matching, multiple)
        if has_timestamps(config):
            refuse_moved_timestamps(old, matching, layout.rows, rows, source.shown)
            new = with_whisper_class(new)
        untied = bool(fitting and layout.tied and not job.tied)
        _require_space(target.path, output, checkpoint, layout, rows, untied)

        renumbering = Renumbering(matching, old, new, layout.rows, new_sizes(checkpoint, layout, rows))
        companions = source.files(renumbering, new)
        files, copied = target.claim(companions)
        if config:
            record = vocabulary_record(new) | {"layers_sha256": layers_digest(checkpoint.weights)}
            written = renumbering.model_config(config, MODEL_CONFIG_FILE) | {RECORD: record}
            files[MODEL_CONFIG_FILE] = config_bytes(untied_config(written) if untied else written)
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
        # The tokenizer is checked beside the model's config, which can decide its class.
        provenance = {PROVENANCE_FILE: provenance_bytes("adapt", old, settings, None)}
        folder = stage_tokenizer(target, new, _own_class(tokenizer_path), files | provenance)

        def write(change: Change | None) -> Path:
            with target.staging({}) as stage:
                write_weights(checkpoint, layout, matching, controls, rows, change, untied, stage, progress)
            return stage

        fit = None
        if fitting and runs:
            fit, stop = fitting.run(
                texts, runtime, write, deadline=deadline, steps=steps or math.inf, progress=progress
            )
            if not (fit.comparison.passed or for_training):
                raise fitting.refusal(fit, stop)
        else:
            write(fitting.change() if fitting else None)
        if fitting:
            notes += fitting.notes(fit)
            settings |= {
                "train": scope.value,
                "steps": fitting.state.step,
                "seed": seed,
                "passed": bool(fit and fit.comparison.passed),
            }
        elif texts is not None:
            notes.append("No new token stands for text, so the corpus was not read.")
        summary = texts.summary() if texts is not None and fit else None
        with target.staging({PROVENANCE_FILE: provenance_bytes("adapt", old, settings, summary)}) as stage:
            size = _file_bytes(weight_files(stage))
        target.publish(CONFIG_FILE)
        if fitting:
            fitting.kept.remove()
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
        fit,
        tuple(notes),
        parameters(checkpoint, layout),
        _parameters(checkpoint, layout, rows, untied),
        _file_bytes(checkpoint.files),
        size,
        layout.causal,
        len(matching.spellings.keys() & controls.started),
    )


def _check_options(minutes: float | None, steps: int | None, seed: int, multiple: int | None) -> None:
    if steps is not None and steps < 1:
        raise TokextError(f"--steps {steps}: pass 1 or more.")
    if not 0 <= seed < 2**63:
        raise TokextError(f"--seed {seed}: pass 0 or more, up to 18 digits.")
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

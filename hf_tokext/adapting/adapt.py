"""`adapt`: resizes a model for a new vocabulary, trains the new tokens, and writes the result."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from ..checkpoints.files import (
    FIT_FILE,
    GENERATION_FILE,
    ID_MAP_FILE,
    MODEL_CONFIG_FILE,
    PROVENANCE_FILE,
    weight_files,
)
from ..checkpoints.model import RECORD, Checkpoint, id_ranges, settings_digests, vocabulary_record
from ..checkpoints.weights import layers_digest
from ..corpus import CorpusLike, as_corpus
from ..distilling.merging import Change
from ..errors import OUTPUT, Option, TokextError
from ..files.reading import read_json
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source, locate
from ..reading.provenance import provenance_bytes, read_provenance, recorded_edits
from ..reading.read import read_vocabulary
from ..resizing.control_rows import ControlRows
from ..resizing.layout import find_layout
from ..resizing.matching import Matching, match
from ..resizing.model_config import (
    Renumbering,
    has_timestamps,
    refuse_fixed_ids,
    refuse_moved_timestamps,
    says_tied,
    untied_config,
    with_whisper_class,
)
from ..resizing.tables import base_multiple, new_row_count, new_sizes, parameters, write_weights
from ..resizing.weight_files import WeightFiles
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE
from ..vocabulary import Vocabulary
from ..writing.staging import stage_tokenizer
from .adapters import adapt_adapter, find_adapter
from .companions import ModelFolder, ModelOutput, file_bytes, own_class, own_vocabulary
from .drafts import other_model, with_stops
from .fitting import FitOptions, plan_fit
from .result import Adaptation
from .reuse import fit_file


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
    """Write a model with a new tokenizer, and an embedding row for each of its tokens.

    A causal language model is trained on new terms and pieces until it answers as its base does. If it does
    not, nothing is written, and the fit is kept for a rerun.

    Args:
        model: A model's folder or Hub id, with the tokenizer that it was trained with. Or a peft adapter,
            which is carried over to the model `tokenizer`.
        tokenizer: The new tokenizer: a folder, a model file or a Hub id. If it is a model, the result gets
            its number of rows and its stop tokens, or reuses its fit if that was made from the same base.
        output: The folder to write, which may not be one of the sources.
        corpus: Text with the new tokens. Learned pieces need it, and terms do not.
        for_training: Write a start for your own training, which need not answer as its base does. The model
            is not run if there is no corpus, or if an earlier run kept a fit, which is then written.
        minutes (M): The most time for this run's fit. By default it runs until it passes or stops gaining.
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

    Example:
        >>> hf_tokext.adapt("model", "other", "out", for_training=True).added > 0
        True
    """
    _check_options(minutes, steps, seed, pad_to_multiple_of)
    texts = None if corpus is None else as_corpus(corpus)
    with ModelOutput(output, overwrite, sources=[model, tokenizer], inputs=[texts]) as target:
        if adapter := find_adapter(model):
            if texts is not None or pad_to_multiple_of:
                raise TokextError(
                    f"{adapter.shown}: an adapter is carried over with no training, and gets its new base's "
                    "rows. Leave out ",
                    Option("corpus" if texts is not None else "pad_to_multiple_of"),
                    ".",
                )
            return adapt_adapter(adapter, tokenizer, target, family)
        options = FitOptions(
            corpus=texts,
            for_training=for_training,
            train=train,
            seed=seed,
            overwrite=overwrite,
            deadline=time.monotonic() + 60 * (minutes or math.inf),
            steps=steps or math.inf,
            device=device,
            trust_remote_code=trust_remote_code,
            progress=as_progress(progress),
        )
        return _adapt_model(model, tokenizer, target, family, pad_to_multiple_of, options)


def _adapt_model(
    model: Source,
    tokenizer: Source,
    target: ModelOutput,
    family: str | None,
    multiple: int | None,
    options: FitOptions,
) -> Adaptation:
    tokenizer_path = locate(tokenizer)
    new = read_vocabulary(tokenizer_path)
    source = ModelFolder(model)
    checkpoint = WeightFiles(source.path, source.shown)
    config = read_json(source.path / MODEL_CONFIG_FILE)
    refuse_fixed_ids(config, source.shown)
    old = own_vocabulary(checkpoint.folder, source.shown, family)
    layout = find_layout(checkpoint, config, len(old))
    source.refuse_other_vocabularies(layout.rows)
    new, edits = _with_length_limit(new, old), recorded_edits(tokenizer_path)
    matching = match(old, new, edits.get("renamed", {}))
    controls = ControlRows(old, new, matching, edits, checkpoint, layout)
    fitting = plan_fit(checkpoint, layout, (old, new), matching, tokenizer, target.path, options)

    # Where the tokenizer is a model's, the result can serve as that model's draft.
    other = None if has_timestamps(config) else other_model(tokenizer, tokenizer_path, new)
    if other and not multiple:
        multiple, rows = 1, other.rows
    else:
        multiple = multiple or (1 if has_timestamps(config) else base_multiple(layout.rows, len(old)))
        rows = new_row_count(layout, matching, multiple)
    if has_timestamps(config):
        refuse_moved_timestamps(old, matching, layout.rows, rows, source.shown)
        new = with_whisper_class(new)
    untied = bool(fitting and layout.tied and not fitting.job.tied)
    old_parameters, old_bytes = parameters(checkpoint, layout), file_bytes(checkpoint.files)
    new_parameters = (
        parameters(checkpoint, layout, rows) + untied * rows * checkpoint.shapes[layout.inputs[0]][1]
    )
    _require_space(target, old_bytes * new_parameters / old_parameters)

    renumbering = Renumbering(matching, old, new, layout.rows, new_sizes(checkpoint, layout, rows))
    companions = source.files(renumbering, new)
    files, copied = target.claim(companions)
    target.check([FIT_FILE] if fitting else [])
    new_rows = id_ranges({*matching.spellings, *controls.to_train, *_still_new(source.path, matching)})
    # A fine-tune that reuses another model's fit keeps its own stop tokens.
    stops = other.stops if other and layout.causal and not (fitting and fitting.reused) else {}
    record = {"layers_sha256": layers_digest(checkpoint.weights), "new_rows": new_rows}
    # LLaMA-Factory's merge saves a head of its own and leaves the config tied.
    has_own_head = untied or bool(layout.causal and layout.output and says_tied(config))
    if config:
        written = with_stops(renumbering.model_config(config), stops) | {
            RECORD: vocabulary_record(new) | record
        }
        files[MODEL_CONFIG_FILE] = config_bytes(untied_config(written) if has_own_head else written)
    if generation := read_json(source.path / GENERATION_FILE):
        files[GENERATION_FILE] = config_bytes(with_stops(renumbering.generation_config(generation), stops))
    notes = [*renumbering.notes, *_cautions(old, new, matching, controls, tokenizer_path)]
    if left_out := source.left_out(checkpoint, {*companions, *files, FIT_FILE}):
        notes.append(left_out)
    settings: dict[str, Any] = {
        "new_rows": new_rows,
        "pad_to_multiple_of": multiple,
        "tokenizer": read_provenance(tokenizer_path),
        "copied": copied,
        "config": settings_digests(config),
    }
    # The tokenizer is checked beside the model's config, which can decide its class.
    files[PROVENANCE_FILE] = provenance_bytes("adapt", old, settings, None)
    folder = stage_tokenizer(target, new, own_class(tokenizer_path), files)

    def write(change: Change | None) -> Path:
        stored = fit_file(change, fitting.job) if change and fitting else None
        copied.update({FIT_FILE: sha256(stored).hexdigest()} if stored else {})
        result = layout.with_own_head(change.head_name) if change and untied else layout
        edits = change.edits(result) if change else {}
        with target.staging({FIT_FILE: stored} if stored else {}) as stage:
            write_weights(checkpoint, result, matching, controls, rows, edits, stage, options.progress)
        return stage

    fit = None
    if fitting:
        fit = fitting.run(write)
        notes += fitting.notes(fit)
        settings |= {"train": fitting.job.scope.value, "steps": fitting.state.step, "seed": options.seed}
        settings["passed"] = bool(fit and fit.comparison.passed)
    else:
        write(None)
        notes += ["No new token stands for text, so the corpus was not read."] * (options.corpus is not None)
    summary = options.corpus.summary() if options.corpus is not None and fit else None
    with target.staging({PROVENANCE_FILE: provenance_bytes("adapt", old, settings, summary)}) as stage:
        size = file_bytes(weight_files(stage))
    target.publish(CONFIG_FILE)
    if fitting:
        fitting.kept.remove()
    return Adaptation(
        folder,
        *matching.counts,
        layout.rows,
        rows,
        layout.tied and not untied,
        fit,
        tuple(notes),
        old_parameters,
        new_parameters,
        old_bytes,
        size,
        layout.causal,
        len(matching.spellings.keys() & controls.started),
    )


def _still_new(model: Path, matching: Matching) -> list[int]:
    """Returns the new ids of the rows that an earlier `adapt` added, which `add_lora` must train."""
    listed = Checkpoint(model).record.get("new_rows") or (read_provenance(model) or {}).get(
        "settings", {}
    ).get("new_rows", [])
    return [matching.new_ids[index] for pair in listed for index in range(*pair) if index in matching.new_ids]


def _check_options(minutes: float | None, steps: int | None, seed: int, multiple: int | None) -> None:
    if steps is not None and steps < 1:
        raise TokextError(Option("steps", steps), ": pass 1 or more.")
    if not 0 <= seed < 2**63:
        raise TokextError(Option("seed", seed), ": pass 0 or more, up to 18 digits.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise TokextError(Option("minutes", minutes), ": pass a number above 0.")
    if multiple is not None and multiple < 1:
        raise TokextError(Option("pad_to_multiple_of", multiple), ": pass 1 or more.")


def _with_length_limit(new: Vocabulary, old: Vocabulary) -> Vocabulary:
    """Gives `new` the old tokenizer's length limit, which is a property of the model."""
    config = {**new.conventions.config}
    if "model_max_length" in old.conventions.config:
        config["model_max_length"] = old.conventions.config["model_max_length"]
    return replace(new, conventions=replace(new.conventions, config=config))


def _require_space(target: ModelOutput, needed: float) -> None:
    """Raises if the disk lacks so many bytes, so that the user learns it before the long work."""
    free = shutil.disk_usage(next(path for path in (target.path, *target.path.parents) if path.exists())).free
    if needed > free:
        sizes = f"the model needs {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free"
        raise TokextError(f"{target.name}: {sizes}. Make room, or choose another with ", OUTPUT, ".")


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

"""Giving a model the rows of another vocabulary."""

import json
import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError
from ..files.reading import read_json
from ..folders.filenames import ID_MAP_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..folders.locate import Source, locate
from ..folders.portability import code_slots
from ..folders.provenance import provenance_bytes, read_provenance
from ..folders.read import read_vocabulary
from ..folders.staging import Folder, stage_tokenizer
from ..progress import Progress, silent
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY
from ..vocabulary import Vocabulary
from .checkpoint import Checkpoint, weight_files
from .companions import GENERATION_FILE, ModelFolder
from .fitted_tensors import FittedTensors, fit_tensors, require_fittable
from .fitting import Fit
from .layout import Layout, find_layout
from .matching import Matching, match, truncated
from .model_config import Renumbering, refuse_fixed_ids, untied_config
from .model_output import ModelOutput
from .tables import base_multiple, new_row_count, new_sizes, parameters, table_edits
from .whisper import has_timestamps, refuse_moved_timestamps, with_whisper_class

_DEFAULT_MINUTES = 10.0
_VOCABULARY_FILES = ("*.model", "*.tiktoken", "tokenizer.json", "tekken.json", "vocab.json", "vocab.txt")


@dataclass(frozen=True)
class Adaptation:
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
    old_parameters: int = 0
    parameters: int = 0
    old_bytes: int = 0
    bytes: int = 0
    #: Whether the model predicts the next token, as a fit to a corpus needs.
    causal: bool = True


def adapt(
    model: Source,
    tokenizer: Source,
    output: str | os.PathLike[str],
    *,
    corpus: CorpusLike | None = None,
    minutes: float | None = None,
    train: Literal["rows", "model"] = "rows",
    pad_to_multiple_of: int | None = None,
    trust_remote_code: bool = False,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Adaptation:
    """Write `model` with `tokenizer` and a row for each of its tokens. Its layers stay as they are.

    Args:
        model: A model's folder or Hub id, with the tokenizer that it was trained with.
        tokenizer: The new tokenizer: a folder, a model file or a Hub id.
        output: The folder to write, which may not be one of the sources.
        corpus: Text to fit the new rows to. The model is run only if this is given.
        minutes: The time for that fit. The default is 10.
        train: What the fit may change. "rows" is the new rows alone. "model" also unties the head and changes
            the output rows of old tokens that new ones replace, so that the model writes with its new tokens.
        pad_to_multiple_of: Add spare rows up to a multiple of this. By default the rows stay a multiple of
            what the model's are, such as 128.
        trust_remote_code: Allow the fit to run the model's own code.
        family: The family of the model's own tokenizer, where its files do not tell.
        overwrite: Replace a model that `output` already holds.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> hf_tokext.adapt("model", "other", "out").added > 0
        True
    """
    _check_options(corpus, minutes, train, pad_to_multiple_of)
    texts = None if corpus is None else as_corpus(corpus)
    target = ModelOutput(output, overwrite, sources=[model, tokenizer], inputs=[texts])
    with target:
        tokenizer_path = locate(tokenizer)
        new = read_vocabulary(tokenizer_path)
        source = ModelFolder(model)
        checkpoint = Checkpoint(source.path, source.shown)
        deadline = time.monotonic() + 60 * (minutes or _DEFAULT_MINUTES)
        config, generation = (read_json(source.path / name) for name in (MODEL_CONFIG_FILE, GENERATION_FILE))
        refuse_fixed_ids(config, source.shown)
        own = _own_vocabulary(checkpoint, family)
        layout = find_layout(checkpoint, config, len(own))
        source.refuse_other_vocabularies(layout.rows)
        old = truncated(own, layout.input_rows)
        matching = match(old, new)
        if texts is not None and matching.spellings:
            require_fittable(layout, source.shown)
        multiple = pad_to_multiple_of or (
            1 if has_timestamps(config) else base_multiple(layout.rows, len(old))
        )
        rows = new_row_count(layout, matching, multiple)
        if has_timestamps(config):
            refuse_moved_timestamps(old, matching, layout.rows, rows, source.shown)
            new = with_whisper_class(new)
        untie = train == "model" and layout.tied and bool(matching.spellings)
        _require_space(target.path, output, checkpoint, layout, rows, untie)

        renumbering = Renumbering(matching, new, layout.rows, new_sizes(checkpoint, layout, rows))
        companions = source.files(renumbering)
        files, copied = target.claim(companions)
        if config:
            files[MODEL_CONFIG_FILE] = config_bytes(renumbering.model_config(config, MODEL_CONFIG_FILE))
        if generation:
            files[GENERATION_FILE] = config_bytes(renumbering.config(generation, GENERATION_FILE))
        notes = [*renumbering.notes, *_cautions(old, new, matching, tokenizer_path)]
        if left_out := source.left_out(checkpoint, {*companions, *files}):
            notes.append(left_out)

        settings: dict[str, Any] = {
            "new_rows": _ranges(matching),
            "pad_to_multiple_of": multiple,
            "tokenizer": read_provenance(tokenizer_path),
            "copied": copied,
        }
        fitted = FittedTensors()
        if texts is not None and not matching.spellings:
            notes.append("Every token has a row already, so the corpus was not read.")
        elif texts is not None:
            fitted = fit_tensors(
                checkpoint,
                config,
                layout,
                (old, new),
                matching,
                texts,
                rows=rows,
                train_head=train == "model",
                deadline=deadline,
                trust_remote_code=trust_remote_code,
                progress=progress,
            )
            settings |= {"minutes": minutes or _DEFAULT_MINUTES, "train": train}
        untied = bool(fitted.fit and fitted.fit.untied)
        if untied:
            files[MODEL_CONFIG_FILE] = config_bytes(untied_config(json.loads(files[MODEL_CONFIG_FILE])))

        summary = texts.summary() if texts is not None and fitted.fit else None
        provenance = {PROVENANCE_FILE: provenance_bytes("adapt", old, settings, summary)}
        # The tokenizer is checked beside the model's config, which can decide its class.
        folder = stage_tokenizer(target, new, _own_class(tokenizer_path), files | provenance)
        with target.staging({}) as stage:
            checkpoint.write(
                stage, table_edits(layout, matching, rows, fitted.new_rows), progress, fitted.head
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
        (*notes, *fitted.notes),
        parameters(checkpoint, layout),
        _parameters(checkpoint, layout, rows, untied),
        _file_bytes(checkpoint.files),
        size,
        layout.causal,
    )


def _check_options(corpus: object, minutes: float | None, train: str, multiple: int | None) -> None:
    if train not in ("rows", "model"):
        raise TokextError(f"--train {train}: pass rows or model.")
    if train == "model" and corpus is None:
        raise TokextError("--train model needs text to train on. Pass --corpus too.")
    if minutes is not None and corpus is None:
        raise TokextError("--minutes is the time for fitting to a corpus. Pass --corpus too, or neither.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise TokextError(f"--minutes {minutes}: pass a number above 0.")
    if multiple is not None and multiple < 1:
        raise TokextError(f"--pad-to-multiple-of {multiple}: pass 1 or more.")


def _own_vocabulary(checkpoint: Checkpoint, family: str | None) -> Vocabulary:
    if not any(any(checkpoint.folder.glob(name)) for name in _VOCABULARY_FILES):
        raise TokextError(
            f"{checkpoint.shown}: has no tokenizer of its own, so nothing tells what its rows stand for. "
            "Copy the tokenizer.json or tokenizer.model that it was trained with into its folder."
        )
    return read_vocabulary(checkpoint.folder, family=family)


def _parameters(checkpoint: Checkpoint, layout: Layout, rows: int, untied: bool) -> int:
    head = rows * checkpoint.shapes[layout.inputs[0]][1] if untied else 0
    return parameters(checkpoint, layout, rows) + head


def _file_bytes(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _require_space(
    target: Path, shown: object, checkpoint: Checkpoint, layout: Layout, rows: int, untie: bool
) -> None:
    """Before the long work. Running out later is safe too, only slower to learn of."""
    share = _parameters(checkpoint, layout, rows, untie) / parameters(checkpoint, layout)
    needed = _file_bytes(checkpoint.files) * share
    free = shutil.disk_usage(next(path for path in (target, *target.parents) if path.exists())).free
    if needed > free:
        raise TokextError(
            f"{shown}: the model needs {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free. "
            "Make room, or choose another with -o."
        )


def _own_class(tokenizer: Path) -> str | None:
    """The class that was chosen for a folder of ours."""
    config = read_json(tokenizer / CONFIG_FILE)
    return ("fast" if code_slots(config)[-1] else "exact") if CONFIG_KEY in config else None


def _cautions(old: Vocabulary, new: Vocabulary, matching: Matching, tokenizer: Path) -> Iterator[str]:
    id_map = read_json(tokenizer / ID_MAP_FILE)
    if id_map and id_map.get("old_to_new") != [matching.new_ids.get(index) for index in range(len(old))]:
        yield f"The tokenizer's {ID_MAP_FILE} is for another base. Rows were matched by piece."
    if "chat_template" in old.conventions.config and "chat_template" not in new.conventions.config:
        yield "The model's own tokenizer has a chat template, and the new one has none."
    if unspelled := sum(not spelling for spelling in matching.spellings.values()):
        yield f"The old tokenizer cannot spell {unspelled:,} of the new tokens. They start from the mean row."


def _ranges(matching: Matching) -> list[list[int]]:
    """The new ids as [start, stop] pairs, for whoever trains them further."""
    new = matching.spellings
    starts, stops = (i for i in new if i - 1 not in new), (i + 1 for i in new if i + 1 not in new)
    return [list(pair) for pair in zip(starts, stops, strict=True)]

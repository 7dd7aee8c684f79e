"""Giving a model the rows of another vocabulary."""

import math
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError
from ..files.reading import read_json
from ..folders.filenames import ID_MAP_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..folders.locate import Source, locate
from ..folders.portability import code_slots
from ..folders.provenance import provenance_bytes, read_provenance
from ..folders.read import read_vocabulary
from ..folders.write import Folder, stage_tokenizer
from ..progress import Progress, silent
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY
from ..vocabulary import Vocabulary
from .checkpoint import Checkpoint, locate_model
from .fitting import Fit, fit
from .frozen_model import Frozen, load_model, running
from .layout import Layout, find_layout
from .matching import Matching, match, truncated
from .model_config import Renumbering
from .model_output import GENERATION_FILE, ModelOutput
from .rows import INPUT, OUTPUT, TIED, as_stored, by_rules, rebuilt, row_count
from .training_data import Lessons, sample_passages

_DEFAULT_MINUTES = 10.0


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


def adapt(
    model: Source,
    tokenizer: Source,
    output: str | os.PathLike[str],
    *,
    corpus: CorpusLike | None = None,
    minutes: float | None = None,
    pad_to_multiple_of: int = 1,
    trust_remote_code: bool = False,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Adaptation:
    """Write `model` with `tokenizer` and a row for each of its tokens. Every other weight stays as it is.

    Args:
        model: A model's folder or Hub id, with the tokenizer that it was trained with.
        tokenizer: The new tokenizer: a folder, a model file or a Hub id.
        output: The folder to write, which may not be one of the sources.
        corpus: Text to fit the new rows to. The model is run only if this is given.
        minutes: The time for that fit. The default is 10.
        pad_to_multiple_of: Add spare rows up to a multiple of this.
        trust_remote_code: Allow the fit to run the model's own code.
        family: The family of the model's own tokenizer, where its files do not tell.
        overwrite: Replace a model that `output` already holds.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> hf_tokext.adapt("model", "other", "out").added > 0
        True
    """
    _check_options(corpus, minutes, pad_to_multiple_of)
    texts = None if corpus is None else as_corpus(corpus)
    target = ModelOutput(output, overwrite, sources=[model, tokenizer], inputs=[texts])
    with target:
        tokenizer_path = locate(tokenizer)
        new = read_vocabulary(tokenizer_path)
        checkpoint = Checkpoint(locate_model(model), os.fspath(model))
        deadline = time.monotonic() + 60 * (minutes or _DEFAULT_MINUTES)
        config = read_json(checkpoint.folder / MODEL_CONFIG_FILE)
        layout = find_layout(checkpoint, config)
        old = truncated(_own_vocabulary(checkpoint, family), layout.rows)
        matching = match(old, new)
        rows = row_count(layout.rows, matching, pad_to_multiple_of)
        _require_space(target.path, output, checkpoint, layout, rows)

        renumbering = Renumbering(matching, new, layout.rows, rows)
        files, copied = target.companions(checkpoint.folder)
        for name in (MODEL_CONFIG_FILE, GENERATION_FILE):
            if document := read_json(checkpoint.folder / name):
                files[name] = config_bytes(renumbering.config(document, name))
        notes = [*renumbering.notes, *_cautions(old, new, matching, tokenizer_path)]

        new_rows = by_rules(checkpoint, layout, matching, *((TIED, TIED) if layout.tied else (INPUT, OUTPUT)))
        settings: dict[str, Any] = {
            "new_rows": _ranges(matching),
            "pad_to_multiple_of": pad_to_multiple_of,
            "tokenizer": read_provenance(tokenizer_path),
            "copied": copied,
        }
        result = None
        if texts is not None and not matching.spellings:
            notes.append("Every token has a row already, so the corpus was not read.")
        elif texts is not None:
            loaded = load_model(checkpoint, config, layout, trust_remote_code)
            # Reading and encoding get a tenth of the time.
            enough = (9 * time.monotonic() + deadline) / 10
            passages, whole = sample_passages(texts, enough, progress)
            if not whole:
                notes.append(
                    "There was time to read only the start of the corpus. Shuffle it if it is sorted."
                )
            lessons = Lessons(passages, old, new, matching, enough)
            seed = by_rules(checkpoint, layout, matching, INPUT, OUTPUT._replace(spread=1.0))
            with running(checkpoint.shown):
                frozen = Frozen(loaded, layout, len(old), len(matching.spellings), lessons.start)
                new_rows, result = fit(frozen, lessons, new_rows, seed, deadline, progress)
            del loaded, frozen
            settings["minutes"] = minutes or _DEFAULT_MINUTES
            if result.result == result.start:
                notes.append(
                    "The fit did not beat its start, which was kept. Give it more text or more --minutes."
                )

        edits = {
            name: partial(rebuilt, matching=matching, new_rows=made, rows=rows)
            for name, made in as_stored(new_rows, checkpoint, layout).items()
        }
        # In float32 they can take more memory than a shard.
        del new_rows
        summary = texts.summary() if texts is not None and result else None
        provenance = {PROVENANCE_FILE: provenance_bytes("adapt", old, settings, summary)}
        folder = stage_tokenizer(target, new, _own_class(tokenizer_path), provenance)
        with target.staging(files) as stage:
            checkpoint.write(stage, edits, progress)
        target.publish(CONFIG_FILE)
    added = len(matching.spellings)
    dropped = matching.old_size - len(matching.new_ids)
    return Adaptation(
        folder, len(new) - added, added, dropped, layout.rows, rows, layout.tied, result, tuple(notes)
    )


def _check_options(corpus: object, minutes: float | None, multiple: int) -> None:
    if minutes is not None and corpus is None:
        raise TokextError("--minutes is the time for fitting to a corpus. Pass --corpus too, or neither.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise TokextError(f"--minutes {minutes}: pass a number above 0.")
    if multiple < 1:
        raise TokextError(f"--pad-to-multiple-of {multiple}: pass 1 or more.")


def _own_vocabulary(checkpoint: Checkpoint, family: str | None) -> Vocabulary:
    if not any(checkpoint.folder.glob("*.model")) and not (checkpoint.folder / "tokenizer.json").exists():
        raise TokextError(
            f"{checkpoint.shown}: has no tokenizer of its own, so nothing tells what its rows stand for. "
            "Copy the tokenizer.json or tokenizer.model that it was trained with into its folder."
        )
    return read_vocabulary(checkpoint.folder, family=family)


def _require_space(target: Path, shown: object, checkpoint: Checkpoint, layout: Layout, rows: int) -> None:
    """Before the long work. Running out later is safe too, only slower to learn of."""
    matrices = [checkpoint.tensor(name) for name in (*layout.inputs, layout.output) if name]
    growth = sum(matrix[0].nbytes for matrix in matrices) * (rows - layout.rows)
    needed = sum(file.stat().st_size for file in checkpoint.files) + growth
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

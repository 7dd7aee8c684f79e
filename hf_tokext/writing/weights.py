"""Checks that a tokenizer suits the weights in its folder, for the writer, `check`, `push` and `export`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..alignment import align, describe_change
from ..checkpoints.files import GENERATION_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..checkpoints.model import Checkpoint, Mismatch
from ..checkpoints.weights import declared_rows, text_section
from ..errors import TokextError
from ..files.reading import peek_json
from ..formats.fingerprint import fingerprint
from ..formats.ranks import TEKKEN_FILE
from ..formats.readers import read_model_file
from ..reading.read import read_vocabulary
from ..vocabulary import Vocabulary


def beside(folder: str, suffix: str) -> str:
    """Returns a name to suggest for a new folder next to `folder`."""
    return f"{folder.rstrip('/')}-{suffix}" if Path(folder).name not in ("", "..") else f"../{suffix}"


def adapt_command(model: str, tokenizer: str, near: str | None = None) -> str:
    return f"`{shlex.join(['hf-tokext', 'adapt', model, tokenizer, '-o', beside(near or model, 'adapted')])}`"


class Fault(NamedTuple):
    """Why a model cannot run with a tokenizer, and what to do about it. Each part ends with a full stop."""

    cause: str
    cure: str

    def __str__(self) -> str:
        return f"{self.cause} {self.cure}"


def model_fault(model: Checkpoint, vocabulary: Vocabulary, shown: str) -> Fault | None:
    """Compares a model with the tokenizer in its folder, which messages call `shown`."""
    declared, size = declared_rows(model.config), len(vocabulary)
    if declared and model.rows and model.rows < declared:
        cause = f"{MODEL_CONFIG_FILE} declares {declared:,} rows, and the weights have {model.rows:,}."
        return Fault(cause, "Put back the config that belongs to them.")
    try:
        trained = model.trained_for(vocabulary)
    except Mismatch as mismatch:
        return Fault(mismatch.args[0], mismatch.args[-1])
    adapt = adapt_command(shown, shown)
    if model.has_untied_head:
        return Fault(
            f"its head differs from its embedding, and {MODEL_CONFIG_FILE} has tie_word_embeddings: true, so "
            "some loaders drop that head.",
            f"Set it to false, or run {adapt}.",
        )
    if trained.entries != vocabulary.entries[: len(trained)]:
        cause = "its tokenizer was pruned, and the weights still have the old ids."
        return Fault(cause, f"Move the rows with {adapt}.")
    if (model.rows or size) < size:
        cause = f"the tokenizer has {size:,} tokens and the model {model.rows:,} rows."
        return Fault(cause, f"Give it the rows with {adapt}.")
    if len(trained) < size:
        return Fault(
            f"the tokenizer has {size:,} tokens, and the model was trained with {len(trained):,}; "
            "the others have only spare rows.",
            f"Give them rows with {adapt}. If you trained them since, delete {PROVENANCE_FILE}.",
        )
    stop = stop_fault(model, trained, vocabulary)
    return Fault(stop, f"Make them agree with {adapt}.") if stop else None


def stop_fault(model: Checkpoint, trained: Vocabulary, new: Vocabulary) -> str | None:
    """Reports if an existing token was made eos, and the model's configs do not stop generation at it."""
    eos = new.conventions.roles.get("eos_token")
    before = trained.ids.get(trained.conventions.roles.get("eos_token", ""))
    if eos is None or new.ids[eos] == before or new.ids[eos] >= len(trained):
        return None
    generation = peek_json(model.folder / GENERATION_FILE)
    stops = (generation or text_section(model.config)).get("eos_token_id")
    if stops is None or new.ids[eos] in (stops if isinstance(stops, list) else [stops]):
        return None
    file = GENERATION_FILE if generation else MODEL_CONFIG_FILE
    return f"the tokenizer ends a text with {eos}, id {new.ids[eos]}, and {file} stops at {stops}."


def trained_vocabulary(model: Checkpoint, new: Vocabulary, source: Vocabulary | None = None) -> Vocabulary:
    """Returns the vocabulary that the weights were trained for. Raises Mismatch if `new` moves its ids.

    `new` is about to replace the tokenizer in the model's folder. If the folder has no readable tokenizer,
    the weights are assumed to be for `source`, which `new` was made from.
    """
    there = tokenizer_beside(model, new.conventions.family)
    if model.record and not (there and model.recognises(there)):
        # The folder's tokenizer is missing or wrong, so the user may be putting the right one back.
        if model.recognises(new):
            return model.recorded_part(new)
        raise Mismatch(f"they were adapted to another vocabulary, of {model.record['tokens']:,} tokens.")
    if there is None:
        assumed = source or new
        if not model.could_be_for(len(assumed)):
            raise Mismatch(f"they have {model.rows:,} rows, far more than these {len(assumed):,} tokens.")
        there = assumed
    elif _is_base_of(model, new) and len(new) > len(there):
        return new
    trained = model.trained_for(there)
    if not (alignment := align(trained, new)).keeps_ids:
        raise Mismatch(f"{describe_change(trained, new, alignment)}.")
    return trained


def tokenizer_beside(model: Checkpoint, family: str | None) -> Vocabulary | None:
    """Reads the tokenizer in a model's folder, trying `family` if needed. Returns None on failure."""
    for guess in dict.fromkeys([None, family]):
        with suppress(TokextError):
            return read_vocabulary(model.folder, family=guess, words=True)
    return None


def _is_base_of(model: Checkpoint, new: Vocabulary) -> bool:
    """Says whether the model's tokenizer was pruned from `new`, and its weights still have `new`'s rows."""
    provenance = peek_json(model.folder / PROVENANCE_FILE)
    if provenance.get("command") != "prune" or (model.rows or 0) < len(new):
        return False
    stored = provenance["base"]["sha256"]
    return bool(fingerprint(new, stored) == stored)


def outranking_fault(folder: Path, new: Vocabulary) -> str | None:
    """Reports a tekken.json with other tokens, which transformers 5 and vLLM would load instead of ours."""
    if not (path := folder / TEKKEN_FILE).is_file():
        return None
    alignment = align(read_model_file(path)[0], new)
    if alignment.keeps_ids and not alignment.added and not alignment.renamed:
        return None
    return f"loaders would prefer the {TEKKEN_FILE} there, which has other tokens"

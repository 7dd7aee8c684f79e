"""Keeps a tokenizer with the weights that it belongs to: the rule for `check`, the writer and `push`."""

import shlex
from contextlib import suppress
from pathlib import Path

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


def model_fault(model: Checkpoint, vocabulary: Vocabulary, shown: str) -> str | None:
    """Says why the model cannot run with the tokenizer that lies beside it, and what to do, or None."""
    declared = declared_rows(model.config)
    if declared and model.rows and model.rows < declared:
        return (
            f"{MODEL_CONFIG_FILE} declares {declared:,} rows, and the weights have {model.rows:,}. "
            "Put back the config that belongs to them."
        )
    try:
        trained = model.trained_for(vocabulary)
    except Mismatch as mismatch:
        return str(mismatch)
    cure = adapt_command(shown, shown)
    if model.has_untied_head:
        return (
            f"its head differs from its embedding, and {MODEL_CONFIG_FILE} has tie_word_embeddings: true, so "
            f"some loaders drop that head. Set it to false, or run {cure}."
        )
    if trained.entries != vocabulary.entries[: len(trained)]:
        return f"its tokenizer was pruned, and the weights still have the old ids. Move the rows with {cure}."
    if (model.rows or len(vocabulary)) < len(vocabulary):
        return (
            f"the tokenizer has {len(vocabulary):,} tokens and the model {model.rows:,} rows. "
            f"Give it the rows with {cure}."
        )
    if len(trained) < len(vocabulary):
        return (
            f"the tokenizer has {len(vocabulary):,} tokens, and the model was trained with {len(trained):,}; "
            f"the others have only spare rows. Give them rows with {cure}. If you trained them since, delete "
            f"{PROVENANCE_FILE}."
        )
    fault = stop_fault(model, trained, vocabulary)
    return fault and f"{fault} Make them agree with {cure}."


def stop_fault(model: Checkpoint, trained: Vocabulary, new: Vocabulary) -> str | None:
    """Reports an old token that has become eos, if the model's configs do not end a text with it."""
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
    """The vocabulary that the weights know. Raises Mismatch unless `new` keeps all of its ids.

    Args:
        model: The weights, with whatever tokenizer lies beside them now.
        new: The tokenizer that would take its place.
        source: What `new` was made from. It stands in where the model has no tokenizer that can be read.
    """
    there = tokenizer_beside(model, new.conventions.family)
    if model.record and not (there and model.recognises(there)):
        # The tokenizer there is missing or wrong, so this may be the one that belongs there.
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
    for guess in dict.fromkeys([None, family]):
        with suppress(TokextError):
            return read_vocabulary(model.folder, family=guess, words=True)
    return None


def _is_base_of(model: Checkpoint, new: Vocabulary) -> bool:
    """Says whether `new` was pruned in place, beside weights that still have the old rows."""
    provenance = peek_json(model.folder / PROVENANCE_FILE)
    if provenance.get("command") != "prune" or (model.rows or 0) < len(new):
        return False
    stored = provenance["base"]["sha256"]
    return bool(fingerprint(new, stored) == stored)


def outranking_fault(folder: Path, new: Vocabulary) -> str | None:
    """Reports a tekken.json, which transformers 5 and vLLM prefer if mistral-common is installed."""
    if not (path := folder / TEKKEN_FILE).is_file():
        return None
    alignment = align(read_model_file(path)[0], new)
    if alignment.keeps_ids and not alignment.added and not alignment.renamed:
        return None
    return f"loaders would prefer the {TEKKEN_FILE} there, which has other tokens"

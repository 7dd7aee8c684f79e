"""Tells a tokenizer's own files from the user's files that lie beside them under a similar name."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..runtime.glm_saving import CODE_FILES, WORD_CODE_FILES
from ..runtime.glm_settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, WORDS_FILE
from .files import CURVE_FILE, ID_MAP_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE, tokenizer_files

_WRITTEN_BY = {ID_MAP_FILE: "prune", CURVE_FILE: "tune"}
_BPE_PAIR = ("vocab.json", "merges.txt")


def peek_json(path: Path) -> dict[str, Any]:
    """The file's object, or an empty one if it is missing or anything else."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def own_tokenizer_files(folder: Path) -> list[Path]:
    """The files that a new tokenizer replaces or removes under --overwrite."""
    config, provenance = peek_json(folder / CONFIG_FILE), peek_json(folder / PROVENANCE_FILE)
    # We never write the older vocabulary files, and we remove those of the tokenizer that we replace.
    foreign = not provenance and any(
        (folder / name).exists() for name in (CONFIG_FILE, JSON_FILE, MODEL_CONFIG_FILE)
    )

    def is_own(path: Path) -> bool:
        if path.name in _WRITTEN_BY:
            return provenance.get("command") == _WRITTEN_BY[path.name]
        if path.name in _BPE_PAIR:
            return foreign and all((folder / name).exists() for name in _BPE_PAIR)
        if path.name == "vocab.txt":
            return foreign and not {b"[UNK]", b"<unk>"}.isdisjoint(path.read_bytes().split())
        if path.name == PROVENANCE_FILE:
            return "command" in provenance
        if path.suffix == ".py" or path.name == WORDS_FILE:
            stored = config.get(CONFIG_KEY)
            if not isinstance(stored, dict):
                return f"{path.stem}." in str(config.get("auto_map"))
            if stored.get("engine") == "words":
                return path.name == WORDS_FILE or path.name in WORD_CODE_FILES
            return path.name in CODE_FILES
        return True

    return list(filter(is_own, tokenizer_files(folder)))

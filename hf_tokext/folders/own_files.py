"""Tells a tokenizer's own files from the user's files that lie beside them under a similar name."""

from pathlib import Path

from ..files.reading import peek_json
from ..runtime.tokenizer.saving import held_code
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, WORDS_FILE
from .filenames import CURVE_FILE, ID_MAP_FILE, MODEL_CONFIG_FILE, PROVENANCE_FILE, tokenizer_files

_WRITTEN_BY = {ID_MAP_FILE: "prune", CURVE_FILE: "tune"}
_BPE_PAIR = ("vocab.json", "merges.txt")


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
        if path.suffix == ".py":
            return path in held_code(folder) or f"{path.stem}." in str(config.get("auto_map"))
        if path.name == WORDS_FILE:
            return "WordTokenizer" in str(config.get("auto_map"))
        return True

    return list(filter(is_own, tokenizer_files(folder)))

"""The names of the files that make up a tokenizer."""

from pathlib import Path
from typing import Any

from ..runtime.tokenizer.saving import ENTRY, OVERRULING_FILES, WORD_ENTRY
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE, WORDS_FILE

PROVENANCE_FILE = "hf_tokext.json"
ID_MAP_FILE = "id_map.json"
CURVE_FILE = "tuning.svg"
TEMPLATE_FOLDER = "additional_chat_templates"
MODEL_CONFIG_FILE = "config.json"

# Release 0.1.0 wrote our code as a file for each of these parts.
_PARTS = (
    "calling chat compat decoding engines exact fast inputs members pipeline saving settings splitting tokens"
)
_WORD_PARTS = "engine features lexicon models neural segmenter tagging text"
CODE_FILES = (f"{ENTRY}.py", *(f"glm_{part}.py" for part in _PARTS.split()))
WORD_CODE_FILES = (f"{WORD_ENTRY}.py", *CODE_FILES[1:], *(f"word_{part}.py" for part in _WORD_PARTS.split()))
#: What a new tokenizer replaces or removes. A family's own model file and code are not among them.
TOKENIZER_FILES = frozenset(
    {CONFIG_FILE, JSON_FILE, MODEL_FILE, PROVENANCE_FILE, ID_MAP_FILE, *CODE_FILES, *OVERRULING_FILES}
    | {CURVE_FILE, "vocab.json", "merges.txt", "vocab.txt", WORDS_FILE, *WORD_CODE_FILES}
)


def tokenizer_files(folder: Path) -> list[Path]:
    paths = [folder / name for name in TOKENIZER_FILES]
    return sorted([*filter(Path.is_file, paths), *folder.glob(f"{TEMPLATE_FOLDER}/*.jinja")])


def declared_rows(model_config: dict[str, Any]) -> int | None:
    """The embedding rows that a config.json declares. ChatGLM2 and later call them padded_vocab_size."""
    text = model_config.get("text_config")
    config = {**model_config, **text} if isinstance(text, dict) else model_config
    rows = config.get("padded_vocab_size") or config.get("vocab_size")
    return rows if isinstance(rows, int) else None

"""The files that make up a tokenizer, and reading one of them with a useful error."""

import json
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..runtime.glm_saving import CODE_FILES, OVERRULING_FILES, WORD_CODE_FILES
from ..runtime.glm_settings import CONFIG_FILE, JSON_FILE, MODEL_FILE, WORDS_FILE

PROVENANCE_FILE = "hf_tokext.json"
ID_MAP_FILE = "id_map.json"
CURVE_FILE = "tuning.svg"
TEMPLATE_FOLDER = "additional_chat_templates"
ICE_FILE = "ice_text.model"
MODEL_CONFIG_FILE = "config.json"

#: What a new tokenizer replaces or removes. A checkpoint's ice_text.model and its code are not among them.
TOKENIZER_FILES = frozenset(
    {CONFIG_FILE, JSON_FILE, MODEL_FILE, PROVENANCE_FILE, ID_MAP_FILE, *CODE_FILES, *OVERRULING_FILES}
    | {CURVE_FILE, "vocab.json", "merges.txt", "vocab.txt", WORDS_FILE, *WORD_CODE_FILES}
)

# Eight times the largest tokenizer.json in use; anything larger is weights or a corpus.
MAX_FILE_BYTES = 256 << 20


def tokenizer_files(folder: Path) -> list[Path]:
    paths = [folder / name for name in TOKENIZER_FILES]
    return sorted([*filter(Path.is_file, paths), *folder.glob(f"{TEMPLATE_FOLDER}/*.jinja")])


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TokextError(
                f"{path}: over {MAX_FILE_BYTES >> 20} MB, so not a tokenizer file. Check the path."
            )
        data = path.read_bytes()
    except OSError as error:
        raise TokextError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    if not data:
        raise TokextError(f"{path}: the file is empty. Download or copy it again.")
    if data.startswith(b"version https://git-lfs"):
        raise TokextError(
            f"{path}: a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository."
        )
    return data


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise TokextError(f"{path}: {error}. Save it as UTF-8.") from None


def read_json(path: Path) -> dict[str, Any]:
    """The file's object, or an empty one where there is no such file."""
    if not path.exists():
        return {}
    try:
        document = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise TokextError(f"{path}: not valid JSON ({error}). Mend it or download it again.") from None
    if not isinstance(document, dict):
        raise TokextError(f"{path}: holds no JSON object. Download it again.")
    return document


def declared_rows(model_config: dict[str, Any]) -> int | None:
    """The embedding rows that a config.json declares. ChatGLM2 and later call them padded_vocab_size."""
    text = model_config.get("text_config")
    config = {**model_config, **text} if isinstance(text, dict) else model_config
    rows = config.get("padded_vocab_size") or config.get("vocab_size")
    return rows if isinstance(rows, int) else None

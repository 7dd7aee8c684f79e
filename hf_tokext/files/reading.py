"""Reads a small file with a useful error, hashes a file of any size, and finds the shipped data."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import TokextError

_PACKAGE = Path(__file__).parents[1]

# tokenizer_configs/ lies inside the package in a wheel, and beside it in a checkout.
CONFIGS = (_PACKAGE if (_PACKAGE / "tokenizer_configs").is_dir() else _PACKAGE.parent) / "tokenizer_configs"


#: This is eight times the size of the largest known tokenizer.json. A larger file is weights or a corpus,
#: passed by mistake.
MAX_FILE_BYTES = 256 << 20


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
    """Returns the file's object, or an empty one where there is no such file."""
    if not path.exists():
        return {}
    try:
        document = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise TokextError(f"{path}: not valid JSON ({error}). Mend it or download it again.") from None
    if not isinstance(document, dict):
        raise TokextError(f"{path}: holds no JSON object. Download it again.")
    return document


def peek_json(path: Path) -> dict[str, Any]:
    """Returns the file's JSON object, or an empty dict if the file is missing or holds anything else."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(document := json.loads(path.read_bytes()), dict):
            return document
    return {}


def file_hash(path: Path, *, git: bool = False) -> str:
    """Returns the file's SHA-256, or with `git` the id that git gives it as a blob."""
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if git else hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

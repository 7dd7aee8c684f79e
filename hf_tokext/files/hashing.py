"""Hashes a file of any size."""

import hashlib
from pathlib import Path


def file_hash(path: Path, *, git: bool = False) -> str:
    """The file's SHA-256, or with `git` the id that git gives it as a blob."""
    digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if git else hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()

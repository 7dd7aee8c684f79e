"""Writes one file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` when the block ends.

    A kill leaves a temporary folder in `scratch` (default: beside `path`), which the caller must clear.
    """
    with tempfile.TemporaryDirectory(dir=scratch or path.parent) as folder:
        partial = Path(folder, "file")
        with partial.open("wb") as file:
            yield file
        sync(partial)
        partial.replace(path)


def write_file(path: Path, content: bytes, scratch: Path | None = None) -> None:
    with replacing(path, scratch) as file:
        file.write(content)


def sync(path: Path) -> None:
    """Flushes the file to disk. Otherwise a power cut could keep a later rename and lose the content."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())

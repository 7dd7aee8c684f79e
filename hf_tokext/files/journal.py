"""The lock on an output, which also records the renames that publish it.

Lock and record share one file, so that deleting it is the single step at which a run has finished.
"""

import json
import os
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

_held: set[FileIO] = set()


def _close_held() -> None:
    while _held:
        _held.pop().close()


# A forked worker would otherwise keep the lock after its parent was killed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_held)


class Journal:
    def __init__(self, path: Path) -> None:
        """Takes the lock, or raises BlockingIOError. The system frees it when the process ends."""
        self._path = path
        while True:
            # The record can hold a copy of a state, which has text of the user's in it.
            self._file = FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600))
            if not lock_descriptor(self._file.fileno(), blocking=False):
                self._file.close()
                raise BlockingIOError
            # The last holder may have deleted the file between our opening and our locking it.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(self._file.fileno()), path.stat()):
                    break
            self._file.close()
        _held.add(self._file)

    def read(self) -> dict[str, Any]:
        """The last record that was written whole."""
        self._file.seek(0)
        for line in reversed(self._file.readall().splitlines()):
            with suppress(ValueError):
                return dict(json.loads(line))
        return {}

    def write(self, record: dict[str, Any]) -> None:
        with open(self._file.fileno(), "ab", closefd=False) as file:
            file.write(b"\n" + json.dumps(record).encode())
        os.fsync(self._file.fileno())

    def close(self, *, delete: bool) -> None:
        _held.discard(self._file)
        if os.name == "nt":
            # Windows cannot delete an open file, and so refuses if another run has opened it since.
            self._file.close()
        with self._file, suppress(PermissionError, FileNotFoundError):
            if delete:
                self._path.unlink()

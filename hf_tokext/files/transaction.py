"""Makes outputs safe against a kill: each is published by renames, which a journal lists beforehand.

The next run on that output reads the journal. If the renames were not finished, it undoes them. If they were,
the result stays, unless the run repeats the killed command. In that case it first restores the inputs that
the result replaced, such as a tokenizer that was edited in place, so that the change is not applied twice.
"""

import json
import os
import shutil
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import lock_descriptor

from ..errors import TokextError

FORMAT = 1
_PREFIX = ".hf-tokext-"
#: The journal's key for the state file. No file in a folder can have this name.
_STATE = "/state"

Move = tuple[Path, Path]


def sync(path: Path) -> None:
    """Flushes the file to disk. Otherwise a power cut could keep a later rename and lose the content."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


_held: set[FileIO] = set()


def _close_held() -> None:
    while _held:
        _held.pop().close()


# A forked worker would otherwise keep the lock after its parent was killed.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_held)


class Journal:
    """The lock on an output, which also records the renames that publish it.

    The lock and the journal share one file, so that a run finishes in one atomic step, by deleting it.
    """

    def __init__(self, path: Path) -> None:
        """Takes the lock, or raises BlockingIOError. The system frees it when the process ends."""
        self._path = path
        while True:
            # Only the owner may read the journal, since it can hold a copy of a state file with corpus text.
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
        """Returns the last record that was written whole."""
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
            # Windows cannot delete an open file. The delete still fails if another run opens it first.
            self._file.close()
        with self._file, suppress(PermissionError, FileNotFoundError):
            if delete:
                self._path.unlink()


class Transaction:
    """A context manager that holds the lock on `target`, and on the `state` that is saved with it.

    Args:
        target: The file or folder to write, as the user named it.
        job: Identifies the command and its inputs, so that a rerun can be told from another command.
        state: A transaction, not yet entered, on a file that is saved together with the result.
    """

    #: The permissions of a file that is published, before the umask takes some away.
    _mode = 0o666

    def __init__(
        self, target: str | os.PathLike[str], job: object, state: "Transaction | None" = None
    ) -> None:
        self.name, self._state = os.fspath(target), state
        try:
            #: The path to show in results: as the user gave it, with `~` expanded.
            self.shown = Path(target).expanduser()
        except RuntimeError:
            raise TokextError(f"{self.name}: there is no such home folder. Check the path.") from None
        self.path = Path(os.path.realpath(self.shown))
        self._job = _digest(repr((job, state and state.path)).encode())
        #: Whether this command was killed earlier just after it published, so the target holds its result.
        self.is_rerun = False

    def __enter__(self) -> Any:
        with ExitStack() as self._cleanup, self.explained():
            self._lock()
            if self._state:
                self._cleanup.enter_context(self._state)
            self._recover()
            self._must_undo = False
            self._prepare()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _prepare(self) -> None:
        """Runs under the lock, before the work. A subclass checks its target here."""

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns an OSError, such as a full disk, into a TokextError that names the target."""
        try:
            yield
        except OSError as error:
            raise TokextError(
                f"{self.name}: cannot be written ({error.strerror or error}). "
                "Mend that and run again, or choose another path."
            ) from None

    def _lock(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.path.stat()  # Raises if symbolic links form a loop.
        parent = self.path.parent
        # A rename cannot cross file systems, so the work folder goes inside a target that is a mount point.
        inside = self.path.is_dir() and (os.path.ismount(self.path) or not os.access(parent, os.W_OK))
        self._home = self.path if inside else parent
        missing = [folder for folder in (self._home, *self._home.parents) if not folder.is_dir()]
        for folder in reversed(missing):
            if folder.is_file():
                raise TokextError(f"{self.name}: {folder.name} is a file, not a folder. Choose another path.")
            folder.mkdir(exist_ok=True)
            self._cleanup.callback(_remove_if_empty, folder)
        #: A folder for files that are not published yet. It does not outlive the transaction.
        self.work = self._home / (_PREFIX + _digest(os.fsencode(self.path.name))[:12])
        #: Whether renames may be half done, so that the work folder may hold the only copy of the old result.
        self._must_undo = True
        try:
            self._journal = Journal(self.work.with_suffix(".lock"))
        except BlockingIOError:
            raise TokextError(
                f"{self.name}: another run is writing there. Wait for it, or stop it."
            ) from None
        self._cleanup.callback(self._unlock)

    def _unlock(self) -> None:
        if not self._must_undo:
            shutil.rmtree(self.work, ignore_errors=True)
        self._journal.close(delete=not (self._must_undo and self.work.exists()))

    def _recover(self) -> None:
        if record := self._journal.read():
            if record.get("format") != FORMAT:
                raise TokextError(f"{self.name}: a newer release of hf-tokext was killed there. Upgrade.")
            moves = [(self._at_home(old), self._at_home(new)) for old, new in record["moves"]]
            if moves and moves[-1][0].exists():
                _undo(moves)
            elif record["job"] == self._job:
                self.is_rerun = self._restore(record["results"], record["originals"])
            # Clear the recorded moves, since this run reuses their paths and a later one must not undo them.
            self._journal.write(record | {"moves": []} if self.is_rerun else {})
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(0o700)

    def _restore(self, results: Mapping[str, str | None], saved: Mapping[str, str | None]) -> bool:
        """Puts back the replaced inputs. Returns False if someone has changed the result since the kill."""
        originals = {key: None if text is None else b64decode(text) for key, text in saved.items()}
        for key, result in results.items():
            if _digest(_content(self._file(key))) not in (result, _digest(originals.get(key))):
                return False
        self.work.mkdir(exist_ok=True)
        for key, content in originals.items():
            if content is None:
                self._file(key).unlink(missing_ok=True)
            else:
                self._file(key).parent.mkdir(exist_ok=True)
                self._owner(key)._staged(content).replace(self._file(key))
        return True

    def _staged(self, content: bytes) -> Path:
        """Writes a file in the work folder, from where a rename can publish it."""
        path = self.work / "staged"
        with self.explained():
            path.touch(self._mode)
            path.write_bytes(content)
            sync(path)
        return path

    def _owner(self, key: str) -> "Transaction":
        return self._state if self._state and key == _STATE else self

    def _file(self, key: str) -> Path:
        return self._owner(key).path if key == _STATE else _within(self.path, key)

    def _at_home(self, name: str) -> Path:
        path = _within(self._home, name)
        return _within(self.work if path.is_relative_to(self.work) else self.path, path)

    def _publish(
        self,
        moves: Sequence[Move],
        results: Mapping[str, Path | None],
        inputs: Iterable[str],
        state: bytes | None,
    ) -> None:
        """Performs the renames in `moves` and then saves `state`. A failure leaves everything as it was.

        The journal records two things for a rerun after a kill, both by path within the target. `results` has
        the staged files, whose hashes show that this result is still in place; None marks a removed file.
        `inputs` are the files that the command read and now replaces, whose old contents the rerun restores.
        """
        digests = {key: _digest(path.read_bytes() if path else None) for key, path in results.items()}
        steps, keys = list(moves), list(inputs)
        if self._state and state is not None:
            steps.append((self._state._staged(state), self._state.path))
            keys.append(_STATE)
            digests[_STATE] = _digest(state)
        contents = {key: _content(self._file(key)) for key in keys}
        self._journal.write(
            {
                "format": FORMAT,
                "job": self._job,
                "moves": [[str(path.relative_to(self._home)) for path in move] for move in moves],
                "results": digests,
                "originals": {
                    key: data if data is None else b64encode(data).decode() for key, data in contents.items()
                },
            }
        )
        self._must_undo = True
        try:
            for old, new in steps:
                new.parent.mkdir(parents=True, exist_ok=True)
                old.replace(new)
        finally:
            if steps[-1][0].exists():
                _undo(moves)
                self._journal.write({})
            self._must_undo = False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _undo(moves: Sequence[Move]) -> None:
    for old, new in reversed(moves):
        if os.path.lexists(new) and not os.path.lexists(old):
            old.parent.mkdir(parents=True, exist_ok=True)
            new.replace(old)


def _within(folder: Path, name: str | Path) -> Path:
    """Resolves a path from a journal. It must stay in `folder`, since a downloaded journal is untrusted."""
    path = Path(os.path.normpath(folder / name))
    if not (path.is_relative_to(folder) and path.parent.resolve().is_relative_to(folder.parent)):
        raise TokextError(f"{folder}: a {_PREFIX}*.lock file there is damaged. Delete it.")
    return path


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _digest(content: bytes | None) -> Any:
    return None if content is None else sha256(content).hexdigest()

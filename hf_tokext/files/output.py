"""Output files and folders that never replace an input, or a file that hf-tokext did not write.

A command opens its output before the long work, so that a refusal comes early, and publishes it at the end.
"""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from ..errors import OVERWRITE, Option, TokextError
from .transaction import Transaction, sync

#: How much of an existing file is read to tell whether we wrote it.
_HEAD_BYTES = 4096
_LISTED = 40


class _Output(Transaction):
    def __init__(
        self,
        target: str | os.PathLike[str],
        command: str,
        inputs: Iterable[object],
        state: "FileOutput | None",
    ) -> None:
        self.command, self._inputs = command, list(_local_files(inputs))
        super().__init__(target, (command, sorted(map(os.path.abspath, self._inputs))), state)
        if state and state.path in (self.path, *self.path.parents):
            raise TokextError(
                f"{state.name} is a file, the state, and cannot hold the output too. Choose another."
            )

    @cached_property
    def _input_ids(self) -> set[tuple[int, int]]:
        return {_file_id(path) for path in self._inputs if path.exists()}

    def _is_input(self, path: Path) -> bool:
        return path.exists() and _file_id(path) in self._input_ids

    def _refusal(self, path: Path, shown: object) -> TokextError:
        cause = (
            "is an input of this command" if self._is_input(path) else f"is not a result of {self.command}"
        )
        return TokextError(f"{shown} {cause}, so it is never replaced. Move it, or choose another path.")


class FileOutput(_Output):
    """One file, which may replace an earlier result of the same command.

    Args:
        target: The file, as the user named it.
        command: The command's name, for messages.
        is_ours: Tells from a file's first bytes whether this command wrote it.
        inputs: Whatever the command reads: paths, corpora, and any other values, which are ignored.
        state: The output for a state file that is saved together with this one.
        updated: Whether the command builds on the earlier file, which a rerun must then get back.
        private: Whether only its owner may read the file, since it holds text of a corpus.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        command: str,
        is_ours: Callable[[bytes], object],
        *,
        inputs: Iterable[object] = (),
        state: "FileOutput | None" = None,
        updated: bool = False,
        private: bool = False,
    ) -> None:
        super().__init__(target, command, inputs, state)
        self._is_ours, self._updated = is_ours, updated
        if private:
            self._mode = 0o600

    def _lock(self) -> None:
        if os.path.exists(self.shown) and not os.path.isfile(self.shown):
            kind = "a folder" if os.path.isdir(self.shown) else "a device or a pipe"
            raise TokextError(f"{self.name}: {kind}, not a file. Name the file to write.")
        super()._lock()

    def _prepare(self) -> None:
        if self.path.exists():
            with self.path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            if self._is_input(self.path) or (head and not self._is_ours(head)):
                raise self._refusal(self.path, self.name)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields the path to write to before `publish`."""
        with self.explained():
            yield self.work / "new"

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.staging() as path, path.open("wb") as file:
            yield file

    def publish(self, state: bytes | None = None) -> None:
        with self.staging() as path:
            self._prepare()
            path.chmod(path.stat().st_mode & self._mode)
            sync(path)
            kept = {".": path} if self._updated else {}
            self._publish([(path, self.path)], kept, kept, state)

    def write(self, content: bytes) -> None:
        with self.open() as file:
            file.write(content)
        self.publish()


class FolderOutput(_Output):
    """Several files in a folder, which may also hold files of the user's.

    Args:
        target: The folder, as the user named it.
        command: The command's name, for messages.
        kind: What the result is, such as "a tokenizer".
        find_old: Lists the files of an earlier result in a folder. Only those are ever replaced or removed.
        overwrite: Whether they may be.
        names: Files that the command always writes, so that a conflict is reported before the work.
        inputs: Whatever the command reads: paths, corpora, and any other values, which are ignored.
        sources: Inputs that `overwrite` does allow to be replaced, as in an edit in place.
        state: The output for a state file that is saved together with the folder.
    """

    def __init__(
        self,
        target: str | os.PathLike[str],
        command: str,
        kind: str,
        find_old: Callable[[Path], Iterable[Path]],
        *,
        overwrite: bool,
        names: Iterable[str] = (),
        inputs: Iterable[object] = (),
        sources: Iterable[object] = (),
        state: FileOutput | None = None,
    ) -> None:
        super().__init__(target, command, inputs, state)
        self._kind, self._find_old, self._overwrite = kind, find_old, overwrite
        self._names = list(names)
        paths = [Path(os.path.expanduser(each)) for each in sources if isinstance(each, str | os.PathLike)]
        folders = (path.parent if os.path.isfile(path) else path for path in paths)
        self.in_place = any(os.path.realpath(folder) == str(self.path) for folder in folders)

    def _prepare(self) -> None:
        # If release 0.1.0 was killed while it swapped the folders, the old one still has this name.
        retired = self.path.parent / f".hf-tokext-old-{self.path.name}"
        if retired.is_dir() and not self.path.exists():
            retired.rename(self.path)
        if self.path.exists() and not self.path.is_dir():
            raise TokextError(f"{self.name}: {self.path.name} is a file, not a folder. Choose another path.")
        self.check(self._names)

    def check(self, names: Iterable[str]) -> list[str]:
        """Raises unless files of these names may be written. Returns the earlier result's files."""
        found = (path for path in self._find_old(self.path) if not self._is_input(path))
        old = sorted({path.relative_to(self.path).as_posix() for path in found})
        for name in names:
            if self._state and self._state.path == self.path / name:
                raise TokextError(
                    Option("state", self._state.name), ": the output needs that name. Choose another."
                )
            if name not in old and os.path.lexists(self.path / name):
                raise self._refusal(self.path / name, Path(self.name, name))
            for folder in Path(name).parents[:-1]:
                path = self.path / folder
                if path.is_symlink() or path.is_file():
                    raise self._refusal(path, Path(self.name, folder))
        if old and not (self._overwrite or self.is_rerun):
            listed = ", ".join(old[:_LISTED]) + (f" and {len(old) - _LISTED:,} more" if old[_LISTED:] else "")
            raise TokextError(
                f"{self.name}: already holds {self._kind}. Pass ",
                OVERWRITE,
                f" to replace these files: {listed}.",
            )
        return old

    @contextmanager
    def staging(self, files: Mapping[str, bytes]) -> Iterator[Path]:
        """Yields the folder whose files `publish` will move, with `files` added to it."""
        stage = self.work / "new"
        with self.explained():
            stage.mkdir(exist_ok=True)
            for name, content in files.items():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(content)
            yield stage

    def publish(
        self, last: str, *, staged: Mapping[str, Path] | None = None, state: bytes | None = None
    ) -> None:
        """Replaces the earlier result.

        Args:
            last: The file that marks a result as complete. It is removed first and added last.
            staged: The new files by name, in order, if they are not in the folder that `staging` gave.
            state: The content of the state file.
        """
        with self.staging({}) as stage:
            new = dict(staged or _files_in(stage))
            # A rerun after a kill needs no `overwrite`, provided that it writes the same files as the killed
            # run.
            self.is_rerun = self.is_rerun and all(same_file(new[name], self.path / name) for name in new)
            old = self.check(new)
            for path in new.values():
                sync(path)
            retired = self.work / "old"
            leaving = self._units(old, old)
            if staged or not self._can_swap(leaving):
                entering = staged or {name: stage / name for name in self._units(new, old)}
                moves = [(self.path / name, retired / name) for name in sorted(leaving, key=last.__ne__)]
                moves += [(entering[name], self.path / name) for name in sorted(entering, key=last.__eq__)]
            elif self.path.exists():
                shutil.copymode(self.path, stage)
                moves = [(self.path, retired), (stage, self.path)]
            else:
                moves = [(stage, self.path)]
            inputs = [*old, *new] if self.in_place else []
            self._publish(moves, {name: new.get(name) for name in (last, *inputs)}, inputs, state)

    def _units(self, names: Iterable[str], old: list[str]) -> list[str]:
        """Lists what to rename. A subfolder moves whole unless it holds a user's file."""

        def moves_whole(top: str) -> bool:
            held = {f"{top}/{name}" for name in _files_in(self.path / top)}
            return held <= set(old) if held else not (self.path / top).exists()

        tops = {name: name.partition("/")[0] for name in names}
        whole = set(filter(moves_whole, {top for name, top in tops.items() if top != name}))
        return list(dict.fromkeys(top if top in whole else name for name, top in tops.items()))

    def _can_swap(self, old: list[str]) -> bool:
        """Says whether the folder may be replaced whole: it holds only `old`, and is not the cwd."""
        return not self.path.exists() or (set(os.listdir(self.path)) <= set(old) and self.path != Path.cwd())


def same_file(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)


def _files_in(folder: Path) -> dict[str, Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _local_files(values: Iterable[object]) -> Iterator[Path]:
    """Yields the files behind a command's arguments, which may be paths, corpora or term lists."""
    for value in values:
        if hasattr(value, "local_paths"):
            yield from value.local_paths()
        elif isinstance(value, list | tuple):
            # The strings in a list are documents or terms, not paths.
            yield from _local_files(item for item in value if isinstance(item, os.PathLike))
        elif isinstance(value, str | os.PathLike) and os.path.exists(name := os.path.expanduser(value)):
            path = Path(name)
            yield from filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]


def _file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino

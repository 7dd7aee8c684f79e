"""Puts a finished set of files in place, so that a failure or a kill leaves the old state."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import TokextError
from ..runtime.glm_settings import CONFIG_FILE
from .files import ICE_FILE, PROVENANCE_FILE, tokenizer_files

_STAGE = ".hf-tokext-"


def _retired(target: Path) -> Path:
    return target.with_name(f"{_STAGE}old-{target.name}")


def ensure_writable(output: str | os.PathLike[str], overwrite: bool) -> Path:
    """Fails before any long work is done. Returns the real path."""
    target = Path(output).expanduser().resolve()
    with _explained(output):
        # A kill between the two renames of a swap leaves the old folder under its other name.
        if target.name and _retired(target).is_dir() and not target.exists():
            _retired(target).rename(target)
        nearest = next(path for path in (target, *target.parents) if path.exists())
        if not nearest.is_dir():
            raise TokextError(f"{output}: {nearest.name} is a file, not a folder. Choose another with -o.")
        os.rmdir(tempfile.mkdtemp(prefix=_STAGE, dir=nearest))
        interrupted = (target / PROVENANCE_FILE).exists() and not (target / CONFIG_FILE).exists()
        if not (overwrite or interrupted) and (tokenizer_files(target) or (target / ICE_FILE).exists()):
            raise TokextError(f"{output}: already holds a tokenizer. Pass --overwrite to replace it.")
    return target


@contextmanager
def _explained(output: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TokextError(
            f"{output}: cannot be written ({error.strerror}). Mend that, or choose another -o."
        ) from None


@contextmanager
def staged(target: Path, files: dict[str, bytes]) -> Iterator[Path]:
    """Yields a folder that holds the files. If the block raises nothing, they then move to `target`."""
    with _explained(target):
        swap = _can_swap(target)
        # On the target's own file system, where renames are atomic.
        home = next(path for path in target.parents if path.exists()) if swap else target
        with tempfile.TemporaryDirectory(prefix=_STAGE, dir=home) as scratch:
            stage = Path(scratch, "folder")
            stage.mkdir()
            for name, content in files.items():
                with open(stage / name, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            yield stage
            if swap:
                _swap(stage, target)
            else:
                _move_in(stage, target)


def _can_swap(target: Path) -> bool:
    if not target.exists():
        return True
    stays = os.path.ismount(target) or target == Path.cwd() or not os.access(target.parent, os.W_OK)
    return not stays and set(target.iterdir()) <= set(tokenizer_files(target))


def _swap(stage: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    retired = _retired(target)
    shutil.rmtree(retired, ignore_errors=True)
    try:
        if target.exists():
            shutil.copymode(target, stage)
            target.rename(retired)
        stage.rename(target)
    finally:
        if retired.exists() and not target.exists():
            retired.rename(target)
    shutil.rmtree(retired, ignore_errors=True)


def _move_in(stage: Path, target: Path) -> None:
    """Among other files. The provenance goes first, to mark the job as begun, and the config last."""
    names = sorted(os.listdir(stage), key=lambda name: (name == CONFIG_FILE, name != PROVENANCE_FILE))
    stale = [path for path in tokenizer_files(target) if path.name not in names]
    for name in names:
        (stage / name).replace(target / name)
    # Only now: until the new config is there, a rerun may need these to read the source again.
    for path in stale:
        path.unlink()


def ensure_file_writable(output: str | os.PathLike[str]) -> None:
    if os.path.isdir(output):
        raise TokextError(f"{output}: a folder, not a file. Name the file to write.")
    ensure_writable(Path(output).parent, overwrite=True)


@contextmanager
def replacing(output: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `output` only once it is whole."""
    target = Path(output).expanduser()
    with _explained(output):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGE, dir=target.parent) as scratch:
            with open(Path(scratch, "file"), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            Path(scratch, "file").replace(target)


def write_file(output: str | os.PathLike[str], content: bytes) -> None:
    with replacing(output) as file:
        file.write(content)

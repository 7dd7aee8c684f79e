"""The output folder. All work happens in a hidden folder inside it, and the manifest is the last to leave."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import TokextError
from ..formats.files import read_json
from ..formats.placing import ensure_writable, write_file
from ..runtime.glm_saving import config_bytes
from .files import checksum

FORMAT = 1
MANIFEST = "manifest.json"
STAGE = ".unfinished"
#: Each task of a cluster has an output of its own in the stage.
TASKS = "task-*-of-*"
#: The entries of a manifest that are known before the work starts, and must not change during it.
JOB = ("tokenizer", "settings", "reading")

_JOB_FILE = "job.json"
_LOCK_FILE = "lock"
_OURS = ("part-*.parquet", "part-*.bin", "part-*.idx", "tokens.bin", "tokens.idx")
#: The workers of a killed run take a moment to end.
LOCK_SECONDS = 5


class Output:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = ensure_writable(path, overwrite=True)
        self.stage = self.path / STAGE

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. Afterwards the stage stays only if it holds work that is not published."""
        lock = FileLock(self.stage / _LOCK_FILE, timeout=LOCK_SECONDS)
        try:
            self.stage.mkdir(parents=True, exist_ok=True)
            with lock:
                try:
                    yield
                finally:
                    if (self.path / MANIFEST).exists() or not self._begun():
                        shutil.rmtree(self.stage, ignore_errors=True)
        except Timeout:
            raise TokextError(
                f"{self.name}: another run is writing there. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise TokextError(
                f"{self.name}: cannot be written ({error.strerror}). Mend that, and run this again to go on."
            ) from None

    def begin(self, job: dict[str, Any], *, overwrite: bool) -> dict[str, Any] | None:
        """Returns the manifest if this job is finished already, and refuses the work of any other."""
        manifest = self.finished()
        if overwrite:
            # The manifest goes first, so that a kill leaves nothing that claims to be whole.
            for path in (self.path / MANIFEST, *self._our_files()):
                path.unlink(missing_ok=True)
            self._clear_stage()
        elif manifest:
            self.refuse_other(manifest, job, "a finished output")
            return manifest
        elif found := self._our_files():
            raise self.other(f"{found[0].name}, but no {MANIFEST}")
        elif any(self.stage.glob(TASKS)):
            raise self.other("the unfinished output of a cluster's tasks")
        elif self._begun():
            self.refuse_other(self._read(self.stage / _JOB_FILE), job, "an unfinished output")
        write_file(self.stage / _JOB_FILE, config_bytes({"format": FORMAT, **job}))
        return None

    def finished(self) -> dict[str, Any] | None:
        """The manifest, if there is one, after moving any files that a killed run had left behind."""
        if (self.stage / MANIFEST).exists():
            self._publish()
        return self._read(self.path / MANIFEST) if (self.path / MANIFEST).exists() else None

    def refuse_damage(self, manifest: Mapping[str, Any]) -> None:
        for file in manifest["files"]:
            if checksum(self.path / file["name"]) != file["sha256"]:
                raise TokextError(
                    f"{self.name}: {file['name']} is missing or has changed. Pass --overwrite to encode anew."
                )

    def other(self, what: str) -> TokextError:
        return TokextError(
            f"{self.name}: holds {what}. Choose another -o, or pass --overwrite to start anew."
        )

    def finish(self, manifest: Mapping[str, Any], staged: list[Path]) -> None:
        """`staged` has the place of each of the manifest's files. From here on, a rerun only moves them."""
        places = [path.relative_to(self.stage).as_posix() for path in staged]
        write_file(self.stage / "places.json", config_bytes({"places": places}))
        write_file(self.stage / MANIFEST, config_bytes(manifest))
        self._publish()

    def _publish(self) -> None:
        places = read_json(self.stage / "places.json")["places"]
        # Backwards, so that the first file is there only when all are.
        for place, file in reversed(
            list(zip(places, self._read(self.stage / MANIFEST)["files"], strict=True))
        ):
            if (self.stage / place).exists():
                (self.stage / place).replace(self.path / file["name"])
        (self.stage / MANIFEST).replace(self.path / MANIFEST)

    def _begun(self) -> bool:
        return any(self.stage.glob("[0-9]*.json")) or any(self.stage.glob(TASKS))

    def _our_files(self) -> list[Path]:
        return sorted(path for pattern in _OURS for path in self.path.glob(pattern))

    def _clear_stage(self) -> None:
        for path in self.stage.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != _LOCK_FILE:
                path.unlink()

    def _read(self, path: Path) -> dict[str, Any]:
        record = read_json(path)
        if record.get("format") != FORMAT or not all(isinstance(record.get(name), dict) for name in JOB):
            raise TokextError(
                f"{path}: not a manifest of format {FORMAT}, which this release reads. Choose another -o."
            )
        return record

    def refuse_other(self, old: Mapping[str, Any], new: Mapping[str, Any], what: str) -> None:
        if old["tokenizer"] != new["tokenizer"]:
            raise self.other(f"{what} of another tokenizer")
        if old["reading"]["files"] != new["reading"]["files"]:
            raise self.other(f"{what} of another corpus")
        for group in ("settings", "reading"):
            for name, value in new[group].items():
                # What a run had finished before a broken record stopped it is no different with --skip-bad.
                if old[group].get(name) != value and (name, value) != ("skip_bad", True):
                    raise self.other(f"{what} with {name}={old[group].get(name)}, not {value}")

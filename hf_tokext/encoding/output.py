"""The output folder. Shards are staged in a hidden folder inside it, and the manifest is published last."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.output import FolderOutput
from ..files.reading import file_hash, peek_json, read_json
from ..files.transaction import write_file
from ..runtime.tokenizer.saving import config_bytes
from .id_files import is_intact

FORMAT = 1
MANIFEST = "manifest.json"
STAGE = ".unfinished"
#: Each task of a cluster writes to its own folder of this name, inside the staging folder.
TASKS = "task-*-of-*"
#: The entries of a manifest that are known before the work starts, and must not change during it.
JOB = ("tokenizer", "settings", "reading")

_JOB_FILE = "job.json"
#: Holds the checksum of the manifest that the unfinished run was told to replace.
_REPLACES_FILE = "replaces"
_STAGED = re.compile(r"lock|replaces|job\.json|\.hf-tokext-.*|task-\d+-of-\d+")
_SHARD_NAMES = ("part-*.parquet", "part-*.bin", "part-*.idx", "tokens.bin", "tokens.idx")


class EncodeOutput:
    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Iterable[object] = (),
        start_anew: str = "pass --overwrite",
    ) -> None:
        #: What the user can do to discard this output, as part of a sentence.
        self.start_anew = start_anew
        # `begin` decides whether an earlier output may be replaced, since the same job may resume it.
        self._folder = FolderOutput(
            path, "encode", "an output", _own_files, overwrite=True, names=[MANIFEST], inputs=inputs
        )
        self.name, self.path, self.shown = self._folder.name, self._folder.path, self._folder.shown
        self.stage = self.path / STAGE
        self._published = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks out other runs. Afterwards the staging folder stays only if it holds unpublished work."""
        try:
            with self._folder:
                self._refuse_foreign_stage()
                self.stage.mkdir(parents=True, exist_ok=True)
                try:
                    self._finish_released_run()
                    yield
                finally:
                    if self._published or not self._begun():
                        self._clear_stage()
                        shutil.rmtree(self.stage, ignore_errors=True)
        except OSError as error:
            raise TokextError(
                f"{self.name}: cannot be written ({error.strerror or error}). Mend that, and rerun."
            ) from None

    def earlier_jobs(self) -> list[dict[str, Any]]:
        """Reads the jobs of earlier work here, the unfinished first, and those of a cluster's other tasks."""
        folders = [self.path, *(self.path.parent.glob(TASKS) if self.path.match(TASKS) else ())]
        paths = (path for folder in folders for path in (folder / STAGE / _JOB_FILE, folder / MANIFEST))
        return [job for job in map(peek_json, paths) if all(isinstance(job.get(name), dict) for name in JOB)]

    def begin(self, job: dict[str, Any], *, overwrite: bool) -> dict[str, Any] | None:
        """Returns the manifest if this job is finished already, and refuses the work of any other.

        An earlier output stays whole until `finish` replaces it.
        """
        manifest, replaces = self.finished(), self.stage / _REPLACES_FILE
        self.refuse_other_shards()
        old = file_hash(self.path / MANIFEST).encode() if manifest else b""
        is_replacing = self._begun() and replaces.exists() and replaces.read_bytes() == old
        if overwrite:
            self._clear_stage()
            write_file(replaces, old, self._folder.work)
        elif manifest and not (is_replacing and not _difference(self._read(self.stage / _JOB_FILE), job)):
            self.refuse_other(manifest, job, "a finished output")
            # Any staged files were left by a run that was killed after publishing, and can be deleted. The
            # exception is the unfinished work of a run with --overwrite, which must be kept.
            self._published = not is_replacing
            return manifest
        elif any(self.stage.glob(TASKS)):
            raise self.conflict("the unfinished output of a cluster's tasks")
        elif self._begun():
            self.refuse_other(self._read(self.stage / _JOB_FILE), job, "an unfinished output")
        write_file(self.stage / _JOB_FILE, config_bytes({"format": FORMAT, **job}), self._folder.work)
        return None

    def finished(self) -> dict[str, Any] | None:
        return self._read(self.path / MANIFEST) if (self.path / MANIFEST).exists() else None

    def refuse_other_shards(self) -> None:
        """Raises if another file is named like a shard, since a loader would take it for one."""
        self._folder.check([MANIFEST, *(path.name for path in _shard_files(self.path))])

    def refuse_damage(self, manifest: Mapping[str, Any]) -> None:
        for file in manifest["files"]:
            if not is_intact(self.path / file["name"], file["sha256"]):
                raise TokextError(
                    f"{self.name}: {file['name']} is missing or has changed. To redo it, {self.start_anew}."
                )

    def conflict(self, what: str) -> TokextError:
        return TokextError(
            f"{self.name}: holds {what}. Choose another -o, or {self.start_anew} to start anew."
        )

    def finish(self, manifest: Mapping[str, Any], staged: list[Path]) -> None:
        """Publishes the output. `staged` has the current path of each of the manifest's files."""
        names = [file["name"] for file in manifest["files"]]
        with self._folder.staging({MANIFEST: config_bytes(manifest)}) as folder:
            # Backwards, so that the first file is there only when all are.
            files = dict(reversed(list(zip(names, staged, strict=True))))
            self._folder.publish(MANIFEST, staged={**files, MANIFEST: folder / MANIFEST})
        self._published = True

    def discard_stage(self) -> None:
        self._published = True

    def _finish_released_run(self) -> None:
        """Completes a run of release 0.1.0 that was killed while it moved its files out of staging."""
        if (self.stage / MANIFEST).exists():
            places = read_json(self.stage / "places.json")["places"]
            for place, file in zip(places, self._read(self.stage / MANIFEST)["files"], strict=True):
                if (self.stage / place).exists():
                    self._folder.check([file["name"]])
                    (self.stage / place).replace(self.path / file["name"])
            (self.stage / MANIFEST).replace(self.path / MANIFEST)

    def _begun(self) -> bool:
        return any(self.stage.glob("[0-9]*.json")) or any(self.stage.glob(TASKS))

    def _refuse_foreign_stage(self) -> None:
        names = os.listdir(self.stage) if self.stage.is_dir() else []
        if self.stage.is_file() or (names and not any(map(_STAGED.fullmatch, names))):
            raise TokextError(
                f"{self.name}: encode needs the name {STAGE} there. Move that, or choose another -o."
            )

    def _clear_stage(self) -> None:
        # job.json is deleted last, since the records of finished shards cannot be checked without it.
        for path in sorted(self.stage.iterdir(), key=lambda path: path.name == _JOB_FILE):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _read(self, path: Path) -> dict[str, Any]:
        record = read_json(path)
        if record.get("format") != FORMAT or not all(isinstance(record.get(name), dict) for name in JOB):
            raise TokextError(
                f"{path}: not a manifest of format {FORMAT}, which this release reads. Choose another -o."
            )
        return record

    def refuse_other(self, old: Mapping[str, Any], new: Mapping[str, Any], what: str) -> None:
        if difference := _difference(old, new):
            raise self.conflict(f"{what} {difference}")


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    if old["tokenizer"] != new["tokenizer"]:
        return "of another tokenizer"
    if old["reading"]["files"] != new["reading"]["files"]:
        return "of another corpus"
    for group in ("settings", "reading"):
        for name, value in new[group].items():
            # A run may resume with --skip-bad added: the shards that it finished held no broken record.
            if old[group].get(name) != value and (name, value) != ("skip_bad", True):
                if name == "chat":
                    return "of another chat template, or with another choice of --no-chat"
                return f"with {name}={old[group].get(name)}, not {value}"
    return None


def _shard_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _SHARD_NAMES for path in folder.glob(pattern))


def _own_files(folder: Path) -> list[Path]:
    """Returns our manifest, and the files that it lists."""
    manifest = peek_json(folder / MANIFEST)
    if not {"format", "files", *JOB} <= manifest.keys():
        return []
    listed = {file["name"] for file in manifest["files"]}
    return [folder / MANIFEST, *(path for path in _shard_files(folder) if path.name in listed)]

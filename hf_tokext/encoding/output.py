"""The output folder of `encode`, and the checks that an earlier run's work there belongs to this job.

Shards wait in a hidden staging folder until one transaction publishes them, with the manifest last.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import OUTPUT, OVERWRITE, Message, Option, TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json, read_json
from ..runtime.tokenizer.saving import config_bytes
from .chat_rows import NO_CHAT
from .id_files import is_intact
from .settings import differing
from .shards import MARKERS, rejected_engines

FORMAT = 1
MANIFEST = "manifest.json"
STAGE = ".unfinished"
#: Each task of a cluster writes to its own folder of this name, inside the staging folder.
TASKS = "task-*-of-*"
#: The entries of a manifest that are known before the work starts, and must not change during it.
JOB = ("tokenizer", "settings", "reading")

_JOB_FILE = "job.json"
#: The names by which a staging folder of any release is recognised.
_STAGED = re.compile(r"lock|replaces|job\.json|\.hf-tokext-.*|task-\d+-of-\d+")
_SHARD_NAMES = ("part-*.parquet", "part-*.bin", "part-*.idx", "tokens.bin", "tokens.idx")


class EncodeOutput(FolderOutput):
    """The folder that `encode` writes. `start_anew` tells the user, in an error, how to discard it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Iterable[object] = (),
        start_anew: Message = ("pass ", OVERWRITE),
    ) -> None:
        # Always pass `overwrite` here. `begin` makes the real decision, since the same job may resume an
        # earlier output.
        super().__init__(
            path, "encode", "an output", _own_files, overwrite=True, names=[MANIFEST], inputs=inputs
        )
        self.start_anew = start_anew
        self.stage = self.path / STAGE

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks out other runs. Afterwards the staging folder stays only if it holds work to resume."""
        with self, self.explained():
            self._refuse_foreign_stage()
            self._finish_released_run()
            try:
                yield
            finally:
                if not self._has_shards() and not any(self.stage.glob(TASKS)):
                    self.discard_stage()

    def earlier_jobs(self) -> list[dict[str, Any]]:
        """Reads the settings of earlier runs here, unfinished ones first, and of other cluster tasks."""
        folders = [self.path, *(self.path.parent.glob(TASKS) if self.path.match(TASKS) else ())]
        paths = (path for folder in folders for path in (folder / STAGE / _JOB_FILE, folder / MANIFEST))
        return [job for job in map(peek_json, paths) if _is_job(job)]

    def begin(self, job: dict[str, Any], *, overwrite: bool) -> dict[str, Any] | None:
        """Starts or resumes `job`, or returns its manifest if it is finished. Refuses another job's work."""
        manifest = self.finished()
        self.refuse_other_shards()
        if overwrite:
            self.discard_stage()
        unfinished = _read(self.stage / _JOB_FILE) if self._has_shards() else None
        # If unfinished shards lie beside a finished output, their run was allowed to overwrite it, and may
        # resume.
        is_resumed = unfinished and not _difference(unfinished, job)
        if manifest and not overwrite and not is_resumed:
            self.refuse_other(manifest, job, "a finished output")
            return manifest
        if any(self.stage.glob(TASKS)):
            raise self.conflict("the unfinished output of a cluster's tasks")
        if unfinished:
            self.refuse_other(unfinished, job, "an unfinished output")
        self.stage.mkdir(parents=True, exist_ok=True)
        self._staged(config_bytes({"format": FORMAT, **job})).replace(self.stage / _JOB_FILE)
        return None

    def finish(self, manifest: Mapping[str, Any], paths: list[Path]) -> None:
        """Publishes the output. `paths` says where each of the manifest's files is now."""
        names = [file["name"] for file in manifest["files"]]
        with self.staging({MANIFEST: config_bytes(manifest)}) as folder:
            # Move the files in reverse order, so that the first appears only when all the others are there.
            files = dict(reversed(list(zip(names, paths, strict=True))))
            self.publish(MANIFEST, staged={**files, MANIFEST: folder / MANIFEST})
        self.discard_stage()

    def finished(self) -> dict[str, Any] | None:
        return _read(self.path / MANIFEST) if (self.path / MANIFEST).exists() else None

    def discard_stage(self) -> None:
        if self.stage.exists():
            # Rename the folder before deleting it, so that a kill cannot leave it half deleted.
            shutil.rmtree(self.stage.rename(self.work / STAGE))

    def conflict(self, *what: str | Option) -> TokextError:
        cure = (". Choose another ", OUTPUT, ", or ", *self.start_anew, " to start anew.")
        return TokextError(f"{self.name}: holds ", *what, *cure)

    def refuse_other(self, old: Mapping[str, Any], new: Mapping[str, Any], what: str) -> None:
        if difference := _difference(old, new):
            raise self.conflict(f"{what} ", *difference)

    def refuse_other_shards(self) -> None:
        """Raises if another file is named like a shard, since a loader would take it for one."""
        self.check([MANIFEST, *(path.name for path in _shard_files(self.path))])

    def refuse_damage(self, manifest: Mapping[str, Any]) -> None:
        for file in manifest["files"]:
            if not is_intact(self.path / file["name"], file["sha256"]):
                fault = f"{self.name}: {file['name']} is missing or has changed."
                raise TokextError(f"{fault} To redo it, ", *self.start_anew, ".")

    def _finish_released_run(self) -> None:
        """Completes a run of release 0.1.0 that was killed while it moved its files out of staging."""
        if (self.stage / MANIFEST).exists():
            places = read_json(self.stage / "places.json")["places"]
            for place, file in zip(places, _read(self.stage / MANIFEST)["files"], strict=True):
                if (self.stage / place).exists():
                    self.check([file["name"]])
                    (self.stage / place).replace(self.path / file["name"])
            (self.stage / MANIFEST).replace(self.path / MANIFEST)
            self.discard_stage()

    def _has_shards(self) -> bool:
        return any(self.stage.glob(MARKERS)) or bool(rejected_engines(self.stage))

    def _refuse_foreign_stage(self) -> None:
        names = os.listdir(self.stage) if self.stage.is_dir() else []
        if self.stage.is_file() or (names and not any(map(_STAGED.fullmatch, names))):
            raise TokextError(
                f"{self.name}: encode needs the name {STAGE} there. Move that, or choose another folder."
            )


def _is_job(record: Mapping[str, Any]) -> bool:
    return all(isinstance(record.get(name), dict) for name in JOB)


def _read(path: Path) -> dict[str, Any]:
    record = read_json(path)
    if record.get("format") != FORMAT or not _is_job(record):
        fault = f"{path}: not a manifest of format {FORMAT}, which this release reads."
        raise TokextError(f"{fault} Choose another ", OUTPUT, ".")
    return record


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> Message:
    """Says how two jobs differ, as the end of a sentence. It is empty if they do not."""
    if old["tokenizer"] != new["tokenizer"]:
        return ("of another tokenizer",)
    if old["reading"]["files"] != new["reading"]["files"]:
        return ("of another corpus",)
    before, now = (job["settings"] | job["reading"] for job in (old, new))
    for name in differing(before, now):
        if name == "chat":
            return ("of another chat template, or with another choice of ", NO_CHAT)
        # A run may resume with skip_bad added, since the shards that it finished held no broken record.
        if (name, now.get(name)) != ("skip_bad", True):
            return (f"with {name}={before.get(name)}, not {now.get(name)}",)
    return ()


def _shard_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _SHARD_NAMES for path in folder.glob(pattern))


def _own_files(folder: Path) -> list[Path]:
    """Returns our manifest, and the files that it lists."""
    manifest = peek_json(folder / MANIFEST)
    if not {"format", "files", *JOB} <= manifest.keys():
        return []
    listed = {file["name"] for file in manifest["files"]}
    return [folder / MANIFEST, *(path for path in _shard_files(folder) if path.name in listed)]

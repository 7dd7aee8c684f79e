"""Joins the outputs of a cluster's tasks into one. It only renames files."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..errors import TokextError
from .final_files import part_name
from .output import MANIFEST, TASKS, Output
from .run import Encoded, result

_SUMS = ("documents", "rows", "tokens", "dropped_tokens")


def task_output(output: str | os.PathLike[str], task: int, tasks: int, corpus: object) -> Output:
    whole = Output(output, [corpus])
    whole.refuse_other_shards()
    if whole.finished():
        raise TokextError(f"{output}: holds a finished output. Delete it, or choose another folder.")
    return Output(whole.stage / _task_name(task, tasks))


def gather(path: str | os.PathLike[str]) -> Encoded:
    output = Output(path)
    with output.held():
        manifest = output.finished()
        if manifest is not None:
            output.discard_stage()
        else:
            output.refuse_other_shards()
            tasks = _finished_tasks(output)
            manifest = _joined(output, list(tasks.values()))
            output.finish(manifest, [task / file["name"] for task in tasks for file in tasks[task]["files"]])
    return result(output, manifest, {}, [])


def _task_name(task: int, tasks: int) -> str:
    return f"task-{task:05d}-of-{tasks:05d}"


def _finished_tasks(output: Output) -> dict[Path, Any]:
    sizes = {int(path.name.rpartition("-")[2]) for path in output.stage.glob(TASKS)}
    if len(sizes) != 1:
        cause = (
            "runs with different numbers of tasks. Delete it" if sizes else "no task's output. Check the path"
        )
        raise TokextError(f"{output.name}: holds {cause}, and run the tasks.")
    count = sizes.pop()
    folders = [output.stage / _task_name(task, count) for task in range(count)]
    if late := [task for task, folder in enumerate(folders) if not (folder / MANIFEST).exists()]:
        raise TokextError(
            f"{output.name}: {len(late):,} of {count:,} tasks have not finished, such as task {late[0]}. "
            "Run the job again."
        )
    return {folder: Output(folder).finished() for folder in folders}


def _joined(output: Output, manifests: list[Any]) -> dict[str, Any]:
    first = manifests[0]
    for manifest in manifests:
        output.refuse_other(manifest, first, "a task's output")
    # Megatron's two files share a number.
    step = 2 if first["settings"]["format"] == "megatron" else 1
    files = [file for manifest in manifests for file in manifest["files"]]
    if not files:
        raise TokextError(
            f"{output.name}: the tasks found no text, or too little for one row. Check the corpus."
        )
    corpora = [manifest["corpus"] for manifest in manifests]
    skipped: dict[str, int] = {}
    for reason, number in (
        item for c in corpora for source in c["sources"] for item in source["skipped"].items()
    ):
        skipped[reason] = skipped.get(reason, 0) + number
    columns = {name: None for c in corpora for source in c["sources"] for name in source.get("columns", ())}
    totals = {name: sum(corpus[name] for corpus in corpora) for name in ("documents", "bytes")}
    return {
        **first,
        "corpus": {
            "digest": sha256("".join(corpus["digest"] for corpus in corpora).encode()).hexdigest(),
            **totals,
            "sources": [
                {"source": f"{len(manifests)} tasks", **totals, "skipped": skipped, "columns": [*columns]}
            ],
        },
        **{name: sum(manifest[name] for manifest in manifests) for name in _SUMS},
        "files": [
            {**file, "name": part_name(index // step, len(files) // step, Path(file["name"]).suffix)}
            for index, file in enumerate(files)
        ],
    }

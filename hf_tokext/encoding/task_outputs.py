"""Joins the outputs of a cluster's tasks into one. It only renames files."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from ..errors import TokextError
from .chat_rows import refuse_mixture
from .id_files import part_name
from .output import MANIFEST, TASKS, EncodeOutput
from .result import TOTALS
from .shards import joined_digest


def task_output(output: str | os.PathLike[str], task: int, tasks: int, corpus: object) -> EncodeOutput:
    whole = EncodeOutput(output, [corpus])
    whole.refuse_other_shards()
    if whole.finished():
        raise TokextError(f"{output}: holds a finished output. Delete it, or choose another folder.")
    return EncodeOutput(whole.stage / _task_name(task, tasks), start_anew=(f"delete {whole.stage}",))


def gather(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Publishes the tasks' files, unless that was done already, and returns the manifest."""
    output = EncodeOutput(path, start_anew=("delete it and run every task",))
    with output.locked():
        manifest = output.finished()
        if manifest is not None:
            output.discard_stage()
        else:
            output.refuse_other_shards()
            tasks = _finished_tasks(output)
            manifest = _joined(output, list(tasks.values()))
            output.finish(manifest, [task / file["name"] for task in tasks for file in tasks[task]["files"]])
    return manifest


def _task_name(task: int, tasks: int) -> str:
    return f"task-{task:05d}-of-{tasks:05d}"


def _finished_tasks(output: EncodeOutput) -> dict[Path, Any]:
    sizes = {int(path.name.rpartition("-")[2]) for path in output.stage.glob(TASKS)}
    if len(sizes) != 1:
        cause = (
            "runs with different numbers of tasks. Delete it" if sizes else "no task's output. Check the path"
        )
        raise TokextError(f"{output.name}: holds {cause}, and run the tasks.")
    count = sizes.pop()
    folders = [output.stage / _task_name(task, count) for task in range(count)]
    if unfinished := [task for task, folder in enumerate(folders) if not (folder / MANIFEST).exists()]:
        raise TokextError(
            f"{output.name}: {len(unfinished):,} of {count:,} tasks have not finished, "
            f"such as task {unfinished[0]}. Run the job again."
        )
    return {folder: EncodeOutput(folder).finished() for folder in folders}


def _joined(output: EncodeOutput, manifests: list[Any]) -> dict[str, Any]:
    first = manifests[0]
    for manifest in manifests:
        output.refuse_other(manifest, first, "a task's output")
    chats = sum(manifest.get("chats", 0) for manifest in manifests)
    refuse_mixture(chats, sum(manifest["documents"] for manifest in manifests))
    # Each pair of Megatron's .bin and .idx shares one part number.
    step = 2 if first["settings"]["format"] == "megatron" else 1
    files = [file for manifest in manifests for file in manifest["files"]]
    if not files:
        raise TokextError(
            f"{output.name}: the tasks found no text, or too little for one row. Check the corpus."
        )
    corpora = [manifest["corpus"] for manifest in manifests]
    sources = [source for corpus in corpora for source in corpus["sources"]]
    skipped = sum((Counter(source["skipped"]) for source in sources), Counter[str]())
    columns = {name: None for source in sources for name in source.get("columns", ())}
    totals = {name: sum(corpus[name] for corpus in corpora) for name in ("documents", "bytes")}
    return {
        **first,
        "corpus": {
            "digest": joined_digest(corpus["digest"] for corpus in corpora),
            **totals,
            "sources": [
                {"source": f"{len(manifests)} tasks", **totals, "skipped": skipped, "columns": [*columns]}
            ],
        },
        **{name: sum(manifest[name] for manifest in manifests) for name in TOTALS},
        "chats": chats,
        "files": [
            {**file, "name": part_name(index // step, len(files) // step, Path(file["name"]).suffix)}
            for index, file in enumerate(files)
        ],
    }

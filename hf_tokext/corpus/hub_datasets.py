"""A dataset on the Hub, streamed."""

from collections.abc import Iterator
from typing import Any

from ..errors import TokextError
from ..files.hub_errors import LOGIN, explain, failed_request, status_of


def stream_dataset(name: str) -> Iterator[Any]:
    """`name` is OWNER/NAME[:CONFIG[:SPLIT]]. The default split is train, or the only one."""
    import datasets

    repo, config, split = [*name.split(":"), "", ""][:3]
    try:
        splits = datasets.load_dataset(repo, config or None, streaming=True)
        split = split or ("train" if len(splits) != 1 else next(iter(splits)))
        if split in splits:
            yield from splits[split]
            return
    # datasets raises the errors of whichever parser, file system and HTTP client it was using.
    except Exception as error:
        raise TokextError(f"{name}: {_cause(error, repo)}") from None
    raise TokextError(
        f"{name}: no split {split}. Write {repo}:{config}:SPLIT, with one of: {', '.join(splits)}."
    )


def _cause(error: BaseException, repo: str) -> str:
    from datasets.exceptions import DatasetNotFoundError

    status = status_of(failed_request(error))
    said = " ".join(str(error).split("Example of usage")[0].split()).rstrip(".")
    # Remove the dataset's name from the message first, since it could itself hold a word such as "gated".
    words = said.replace(repo, "").lower().split()
    if "gated" in words or status == 403:
        return f"this dataset is gated. Ask for access on its page, then {LOGIN}."
    if isinstance(error, DatasetNotFoundError):
        return f"no such file or folder, and no such dataset on the Hub. For a private one, {LOGIN}."
    if isinstance(error, ValueError) and any("config" in word for word in words):
        return f"{said}. Write {repo}:CONFIG."
    sentence = explain(error, repo) if status != 404 else None
    return sentence or f"cannot be read ({said or type(error).__name__})."

"""A dataset on the Hub, streamed."""

from collections.abc import Iterator
from typing import Any

from ..errors import TokextError


def stream_dataset(name: str) -> Iterator[Any]:
    """`name` is OWNER/NAME[:CONFIG[:SPLIT]]. The default split is train, or the only one."""
    import datasets

    repo, config, split = [*name.split(":"), "", ""][:3]
    try:
        splits = datasets.load_dataset(repo, config or None, streaming=True)
        split = split or ("train" if len(splits) != 1 else next(iter(splits)))
        if split not in splits:
            raise TokextError(
                f"{name}: no split {split}. Write {repo}:{config}:SPLIT, with {', '.join(splits)}."
            )
        yield from splits[split]
    except TokextError:
        raise
    except Exception as error:
        raise TokextError(f"{name}: {' '.join(str(error).split())}") from None

"""Groups a stream into lists of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def batches(items: Iterable[_Item], limit: float, size: Callable[[Any], int] = len) -> Iterator[list[_Item]]:
    """Yields the items in order. A list ends with the item that brings its total size to `limit`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch

"""From finished shards to the files that the user gets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .id_files import Part, Written, write_bin, write_idx, write_packed
from .pool import map_in_order
from .shards import Shard

#: A file's final name, its current path, and its entry in the manifest.
Staged = tuple[str, Path, Written]


def part_name(index: int, count: int, suffix: str) -> str:
    """The name includes the count, so that a missing file is noticed."""
    width = max(len(str(count)), 5)
    return f"part-{index:0{width}d}-of-{count:0{width}d}{suffix}"


def assemble(
    shards: list[Shard], stage: Path, format: str, pack: int | None, dtype: str, workers: int
) -> list[Staged]:
    shards = [shard for shard in shards if shard.written.rows]
    parts = [Part(shard.path, shard.written.rows, shard.written.tokens) for shard in shards]
    rows, tokens = sum(part.rows for part in parts), sum(part.tokens for part in parts)
    if pack:
        rows, tokens = tokens // pack, tokens - tokens % pack
    if not rows:
        return []
    if format == "megatron":
        data, index = stage / "bin.part", stage / "idx.part"
        return [
            ("tokens.bin", data, write_bin(data, parts, rows, tokens, dtype)),
            ("tokens.idx", index, write_idx(index, parts, rows, pack, dtype)),
        ]
    files = [(shard.path, shard.written) for shard in shards]
    if pack:
        calls = list(_packing(parts, stage, pack, dtype))
        files = list(
            zip((call[0] for call in calls), map_in_order(write_packed, calls, workers), strict=True)
        )
    return [(part_name(index, len(files), ".parquet"), *file) for index, file in enumerate(files)]


def _packing(parts: list[Part], stage: Path, length: int, dtype: str) -> Iterator[tuple[Any, ...]]:
    """Yields the arguments of `write_packed`: one file for each part, with the rows that end in it."""
    pending: list[Part] = []
    start = 0
    for index, part in enumerate(parts):
        pending.append(part)
        rows, left = divmod(sum(each.tokens for each in pending) - start, length)
        if rows:
            yield stage / f"packed-{index:06d}.part", pending, start, rows, length, dtype
            pending, start = [part], part.tokens - left

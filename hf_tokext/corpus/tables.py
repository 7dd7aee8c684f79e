"""Parquet and Arrow."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

from .columns import choose_columns, find_column
from .records import record_text
from .rows import PEEK, Counts, Row


def parquet_rows(place: str, stream: IO[bytes], wanted: Sequence[str], counts: Counts) -> Iterator[Row]:
    import pyarrow.parquet as pq

    # Parquet's index is at its end.
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    columns = parquet_columns(place, file, wanted, counts)
    present = [name for name in columns if name in file.schema_arrow.names]
    yield from batch_rows(file.iter_batches(256, columns=present, use_threads=False), columns)


def arrow_rows(place: str, stream: IO[bytes], wanted: Sequence[str], counts: Counts) -> Iterator[Row]:
    """A shard of a saved Dataset."""
    import pyarrow as pa

    batches = pa.ipc.open_stream(stream)
    first = list(islice(batches, 1))
    columns = _columns(place, batches.schema, first, wanted, counts)
    yield from batch_rows(chain(first, batches), columns)


def parquet_columns(place: str, file: Any, wanted: Sequence[str], counts: Counts) -> tuple[str, ...]:
    return _columns(place, file.schema_arrow, file.iter_batches(PEEK, use_threads=False), wanted, counts)


def batch_rows(batches: Iterable[Any], columns: Sequence[str]) -> Iterator[Row]:
    tables = (batch.select([name for name in columns if name in batch.schema.names]) for batch in batches)
    return enumerate((record_text(record, columns) for table in tables for record in table.to_pylist()), 1)


def _columns(
    place: str, schema: Any, batches: Iterable[Any], wanted: Sequence[str], counts: Counts
) -> tuple[str, ...]:
    """Chooses the columns to read, from the schema alone if possible.

    Otherwise the first of `batches` is read too. That can be costly, since a column may hold whole images.
    """
    kinds = {field.name: str(field.type) for field in schema}
    # A column of strings counts as one even where its first rows are null.
    sample = [
        {name: "" if kind.endswith(("string", "string_view")) else None for name, kind in kinds.items()}
    ]
    by_name = find_column(kinds, "text") and not any("list" in kind for kind in kinds.values())
    if not wanted and not by_name:
        textual = [name for name, kind in kinds.items() if "string" in kind or "json" in kind]
        for batch in islice(batches, 1):
            sample += batch.select(textual).slice(0, PEEK).to_pylist()
    return choose_columns(place, sample, wanted, counts)

"""What an argument names: local files, standard input, a Hub dataset or an object."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import TokextError
from .columns import record_rows
from .json_files import json_records
from .local_files import Files, Part, format_of
from .rows import Counts, Options
from .text import read_lines, text_rows

_HUB_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(:[^:]*){0,2}")


class Source:
    """`name` is for messages. `label` goes into provenance, so it is never a local path."""

    def __init__(self, value: Any) -> None:
        self.files: Files | None = None
        self.value = value
        #: Whether it can be read only once, as a pipe or a generator.
        self.once = isinstance(value, Iterator)
        self._read = False
        if isinstance(value, str) and value == "-":
            self.name = self.label = "standard input"
            self.once = True
        elif isinstance(value, str) and _is_hub_id(value):
            self.name = self.label = value
        elif isinstance(value, str | os.PathLike):
            path = Path(os.path.expanduser(value))
            if not value or not os.path.exists(path):
                raise TokextError(f"{str(value)[:200]}: no such file or folder. A Hub dataset is OWNER/NAME.")
            self.files = Files(path)
            self.name, self.label = str(path), "folder" if path.is_dir() else "file"
            self.once = not (path.is_dir() or path.is_file())
        elif isinstance(value, Mapping):
            raise TokextError(f"The corpus is a mapping: pass one of its entries ({', '.join(value)[:200]}).")
        elif isinstance(value, Iterable) and not isinstance(value, bytes):
            self.name = self.label = f"the {type(value).__name__}"
        else:
            raise TokextError(f"A corpus is a path, a dataset or strings, not {type(value).__name__}.")

    def parts(self, options: Options, counts: Counts) -> Iterator[Part]:
        if self.once and self._read:
            raise TokextError(f"{self.name} can be read only once. Save it to a file, and pass that.")
        self._read = True
        if self.files:
            yield from self.files.parts(options, counts)
        elif not isinstance(self.value, str):
            # Iterating a pandas DataFrame gives the names of its columns.
            is_frame = hasattr(self.value, "itertuples")
            yield self._records(self.value.to_dict("records") if is_frame else self.value, options, counts)
        elif self.value == "-":
            lines = read_lines(sys.stdin.buffer, options.encoding)
            if not options.columns:
                yield Part(self.name, "line", text_rows(lines, options.documents))
            else:
                records = json_records(self.name, lines, options.columns, counts, by_line=True)
                yield Part(self.name, "line", record_rows(self.name, records, options.columns, counts))
        else:
            from .hub_datasets import stream_dataset

            yield self._records(stream_dataset(self.value), options, counts)

    def _records(self, records: Iterable[Any], options: Options, counts: Counts) -> Part:
        return Part(self.name, "row", record_rows(self.name, enumerate(records, 1), options.columns, counts))


def _is_hub_id(text: str) -> bool:
    """A name with a data file's extension is a typo in a local path, and never goes to the Hub."""
    match = _HUB_ID.fullmatch(text)
    return bool(match and not os.path.lexists(text) and (match[3] or not format_of(match[2])))

"""One source of a corpus: local files, standard input, a Hub dataset or an object."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..downloads import LOGIN, explain, failed_request, status_of
from ..errors import TokextError, one_line
from .local_files import RECORDS_OR_TEXT, Files, Part, file_format, format_of, stream_parts
from .records import record_rows
from .rows import Counts, Options

_HUB_ID = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(:[^:]*){0,2}")


class Source:
    """One source of text. `name` is for messages, and `label`, which has no local path, is for publishing."""

    def __init__(self, value: Any) -> None:
        self.files: Files | None = None
        self.value = value
        #: Whether the source can be read only once, like a pipe or a generator.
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
            kind = options.format or RECORDS_OR_TEXT
            yield from stream_parts(self.name, sys.stdin.buffer, kind, options, counts)
        else:
            yield self._records(_stream_dataset(self.value), options, counts)

    def holds_records(self, options: Options) -> bool:
        """Says whether the source has columns. A stream cannot be inspected, so it is assumed to."""
        if self.files and not self.once:
            files = self.files.with_formats(options)
            return any(file_format(path, kind, options) not in (None, "text") for path, kind in files)
        return not isinstance(self.value, list | tuple) or not all(isinstance(i, str) for i in self.value)

    def _records(self, records: Iterable[Any], options: Options, counts: Counts) -> Part:
        return Part(self.name, "row", record_rows(self.name, enumerate(records, 1), options, counts))


def _is_hub_id(text: str) -> bool:
    """Says whether a name is a Hub id. One with a data file's extension is a mistyped local path."""
    match = _HUB_ID.fullmatch(text)
    return bool(match and not os.path.lexists(text) and (match[3] or not format_of(match[2])))


def _stream_dataset(name: str) -> Iterator[Any]:
    """Streams the dataset OWNER/NAME[:CONFIG[:SPLIT]]. The default split is train, or the only one."""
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
        raise TokextError(f"{name}: {_cause(error, repo, config)}") from None
    raise TokextError(
        f"{name}: no split {split}. Write {repo}:{config}:SPLIT, with one of: {', '.join(splits)}."
    )


def _cause(error: BaseException, repo: str, config: str) -> str:
    """Explains a failure of datasets. Its exceptions do not tell every cause apart, so the Hub is asked."""
    import datasets
    from huggingface_hub import dataset_info

    status = status_of(failed_request(error))
    gated = f"this dataset is gated. Ask for access on its page, then {LOGIN}."
    if status == 403:
        return gated
    if isinstance(error, datasets.exceptions.DatasetNotFoundError):
        with suppress(Exception):
            if dataset_info(repo).gated:
                return gated
        return f"no such file or folder, and no such dataset on the Hub. For a private one, {LOGIN}."
    if isinstance(error, ValueError):
        with suppress(Exception):
            configs = datasets.get_dataset_config_names(repo)
            if (config or datasets.get_dataset_default_config_name(repo)) not in configs:
                return f"its configs are {', '.join(map(repr, configs))}. Write {repo}:CONFIG."
    sentence = explain(error, repo) if status != 404 else None
    return sentence or f"cannot be read ({one_line(error).rstrip('.') or type(error).__name__})."

"""Local files: which of a folder's or an archive's to read, and with which reader."""

import bz2
import gzip
import json
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from ..errors import TokextError
from .columns import record_rows
from .csv_files import csv_rows
from .json_files import json_records
from .rows import Counts, Options, Row, Unused
from .tables import arrow_rows, parquet_rows
from .text import read_lines, text_rows


def _open_zstd(stream: IO[bytes]) -> Any:
    # Unlike the zstandard package, Arrow's reader notices a file that ends early.
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}
_FORMATS = {
    **{f".{name}": name for name in ("jsonl", "json", "csv", "tsv", "parquet", "arrow", "zip", "tar")},
    **dict.fromkeys((".txt", ".text", ".md"), "text"),
    ".ndjson": "jsonl",
    ".tgz": "tar",
}
_DATASET_FILES = ("dataset_dict.json", "dataset_info.json", "state.json")
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


class Part(NamedTuple):
    """The rows of one file or dataset. `unit` is the word for a row in messages, such as "line"."""

    name: str
    unit: str
    rows: Iterator[Row]

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def format_of(name: str) -> str | None:
    path = PurePath(name.lower())
    if path.suffix in COMPRESSIONS and path.suffix not in _FORMATS:
        path = PurePath(path.stem)
    return _FORMATS.get(path.suffix)


class Files:
    """A file, or everything under a folder in the order of the names."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with read_errors(str(path)):
            self.paths = _listing(path) if path.is_dir() else [path]
            self.size = sum(file.stat().st_size for file in self.paths)
        self._finished = 0
        self._stream: IO[bytes] | None = None

    @property
    def inputs(self) -> list[Path]:
        """The files of text, and those that make a folder a saved Dataset."""
        folders = sorted({self.path, *(path.parent for path in self.paths if path.suffix == ".arrow")})
        described = (folder / name for folder in folders for name in _DATASET_FILES)
        return list(dict.fromkeys([*self.paths, *filter(os.path.isfile, described)]))

    @property
    def position(self) -> int:
        """How many of the `size` bytes have been read."""
        stream = self._stream
        return self._finished + (stream.tell() if stream and not stream.closed and stream.seekable() else 0)

    def with_formats(self, options: Options) -> Iterator[tuple[Path, str | None]]:
        """A file that the user named is read as text, if its extension is unknown."""
        if not self.path.is_dir():
            return iter([(self.path, format_of(self.path.name) or "text")])
        return zip(self.paths, _formats([str(path) for path in self.paths], options), strict=True)

    def parts(self, options: Options, counts: Counts) -> Iterator[Part]:
        self._finished = 0
        for path, kind in self.with_formats(options):
            with read_errors(str(path)), path.open("rb") as self._stream:
                yield from stream_parts(str(path), self._stream, kind, options, counts)
            self._finished += path.stat().st_size


def _listing(folder: Path) -> list[Path]:
    if (folder / "dataset_dict.json").is_file():
        splits = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
        if "train" not in splits and len(splits) != 1:
            raise TokextError(f"{folder}: no train split. Name the folder of one of: {', '.join(splits)}.")
        return _listing(folder / ("train" if "train" in splits else splits[0]))
    if (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        # Only the shards: the folder also holds the caches of any map() that was run on it.
        return sorted(folder.glob("data-*.arrow"))
    paths = []
    for root, folders, names in os.walk(folder, onerror=_reraise):
        folders[:] = filter(_visible, folders)
        paths += [Path(root, name) for name in names if _visible(name)]
    return sorted(path for path in paths if path.is_file())


def _reraise(error: OSError) -> None:
    raise error


def _visible(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX", "__pycache__")) for part in PurePath(name).parts)


def _formats(names: list[str], options: Options) -> list[str | None]:
    """How to read each of the files that were found together; None leaves one out."""
    formats = [format_of(name) for name in names]
    if options.documents == "file" and None in formats and not {"jsonl", "parquet", "arrow"} & set(formats):
        # In a tree of source code, package.json is plain text and a binary file is not an error.
        return ["text" if kind == "text" else "any" for kind in formats]
    # LLaMA-Factory's data folder describes its files in dataset_info.json.
    cards = [PurePath(name).name.lower() in ("readme.md", "dataset_info.json") for name in names]
    return [None if card else kind for kind, card in zip(formats, cards, strict=True)]


def stream_parts(
    name: str, stream: IO[bytes], kind: str | None, options: Options, counts: Counts
) -> Iterator[Part]:
    if kind is None:
        yield Part(name, "line", iter([(1, Unused("files of another type"))]))
        return
    with ExitStack() as stack:
        decompress = COMPRESSIONS.get(PurePath(name.lower()).suffix)
        if decompress and kind != "any":
            stream = stack.enter_context(decompress(stream))
        if kind in ("zip", "tar"):
            members = _members(stream, kind, stack)
            for member, inner in zip(members, _formats(list(members), options), strict=True):
                with members[member]() as content:
                    yield from stream_parts(f"{name}/{member}", content, inner, options, counts)
        else:
            unit = {"parquet": "row", "arrow": "row"}.get(kind, "line")
            yield Part(name, unit, _rows(name, stream, kind, options, counts))


def _members(stream: IO[bytes], kind: str, stack: ExitStack) -> dict[str, Callable[[], Any]]:
    """An archive's files in their stored order, so that a compressed archive needs no seeking back."""
    members: dict[str, Callable[[], Any]]
    if kind == "zip":
        zipped = stack.enter_context(zipfile.ZipFile(stream))
        members = {name: partial(zipped.open, name) for name in zipped.namelist() if not name.endswith("/")}
    else:
        tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
        members = {item.name: partial(tar.extractfile, item) for item in tar if item.isfile()}
    return {name: opener for name, opener in members.items() if _visible(name)}


def _rows(name: str, stream: IO[bytes], kind: str, options: Options, counts: Counts) -> Iterator[Row]:
    wanted = options.columns
    with read_errors(name):
        if kind in ("parquet", "arrow"):
            yield from (parquet_rows if kind == "parquet" else arrow_rows)(name, stream, wanted, counts)
            return
        lines = read_lines(stream, options.encoding)
        if kind in ("json", "jsonl"):
            yield from record_rows(
                name, json_records(name, lines, wanted, counts, by_line=kind == "jsonl"), wanted, counts
            )
        elif kind in ("csv", "tsv"):
            yield from csv_rows(name, lines, "," if kind == "csv" else "\t", wanted, counts)
        elif kind == "any":
            for number, text in text_rows(lines, "file"):
                yield number, Unused(f"files {text.reason}") if isinstance(text, Unused) else text
        else:
            yield from text_rows(lines, options.documents)


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Turns the errors of a missing or damaged file into a TokextError."""
    try:
        yield
    except (*_DAMAGE, RuntimeError) as error:
        if isinstance(error, OSError) and error.filename:
            raise TokextError(f"{error.filename}: {error.strerror}.") from None
        cause = " ".join(str(error).split()).rstrip(".")
        raise TokextError(
            f"{name}: cut short, damaged or not what its extension says ({cause}). Copy or download it again."
        ) from None

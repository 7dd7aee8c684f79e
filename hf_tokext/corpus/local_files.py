"""Local files: which of a folder's or an archive's to read, and with which reader."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from ..errors import TokextError, one_line
from .json_files import json_records
from .records import TEXTS, folded, record_rows
from .rows import Counts, Options, Row, Unused, WholeFiles, is_filled, peek
from .tables import POSITION, SEPARATORS, TITLE_LINES, arrow_rows, csv_rows, find_header
from .text import read_lines, text_rows, unsupported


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
#: The format label for a file whose first lines decide whether it holds records or plain text.
RECORDS_OR_TEXT = "records or text"
#: The format label for a file of unknown type in a folder. It is read if it holds records, and otherwise
#: skipped.
_RECORDS_OR_NOTHING = "records or nothing"
#: The format label for files in a source tree. Even package.json is read as plain text, and binary files are
#: skipped.
_SOURCE_CODE = "source code"
OTHER_TYPE = Unused(WholeFiles("files of another type"))
_STARTS_JSON = re.compile(r"""\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\{\s*$)|\[$""")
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
        if path.is_file() and (refusal := unsupported(path)):
            raise TokextError(f"{path}: ", *refusal.fault)
        with read_errors(str(path)):
            self.paths = _listing(path) if path.is_dir() else [path]
            self.size = sum(file.stat().st_size for file in self.paths)
        self._finished = 0
        self._stream: IO[bytes] | None = None

    @property
    def inputs(self) -> list[Path]:
        """The files that are read, and the JSON files that describe a saved Dataset."""
        folders = sorted({self.path, *(path.parent for path in self.paths if path.suffix == ".arrow")})
        described = (folder / name for folder in folders for name in _DATASET_FILES)
        return list(dict.fromkeys([*self.paths, *filter(os.path.isfile, described)]))

    @property
    def position(self) -> int:
        """How many of the `size` bytes have been read."""
        stream = self._stream
        return self._finished + (stream.tell() if stream and not stream.closed and stream.seekable() else 0)

    def with_formats(self, options: Options) -> Iterator[tuple[Path, str | None]]:
        """Returns each file with its kind, or with None if it is left out."""
        if not self.path.is_dir():
            return iter([(self.path, _kind(self.path.name, options, RECORDS_OR_TEXT))])
        return zip(self.paths, _kinds([str(path) for path in self.paths], options), strict=True)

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
        # Read only the shards, since the folder also holds the caches of any map() that was run on the
        # dataset.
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


def _kind(name: str, options: Options, unknown: str) -> str:
    """Decides how to read a file, by the `format` option or its name. Other extensions give `unknown`."""
    kind = format_of(name)
    if options.format and kind not in ("zip", "tar"):
        return options.format
    return RECORDS_OR_TEXT if kind == "text" else kind or unknown


def _kinds(names: list[str], options: Options) -> list[str | None]:
    """Decides how to read each file of a folder or an archive. None means that it is left out."""
    kinds = [None if unsupported(name) else _kind(name, options, _RECORDS_OR_NOTHING) for name in names]
    is_tree = _RECORDS_OR_NOTHING in kinds and {"jsonl", "parquet", "arrow"}.isdisjoint(kinds)
    if is_tree and options.documents == "file" and not options.columns:
        return [kind and ("text" if kind == RECORDS_OR_TEXT else _SOURCE_CODE) for kind in kinds]
    # Skip README.md, and the dataset_info.json in which LLaMA-Factory describes a data folder.
    cards = [PurePath(name).name.lower() in ("readme.md", "dataset_info.json") for name in names]
    return [None if card else kind for kind, card in zip(kinds, cards, strict=True)]


def file_format(path: Path, kind: str | None, options: Options) -> str | None:
    """Returns a file's format, from its first lines if its extension does not settle that."""
    if kind not in (RECORDS_OR_TEXT, _RECORDS_OR_NOTHING):
        return kind
    with decompressed(path) as stream:
        return _peek_format(read_lines(stream, options.encoding), kind, options)[0]


def _peek_format(lines: Iterator[Row], kind: str, options: Options) -> tuple[str | None, Iterator[Row]]:
    names = [*map(folded, options.columns)]
    head, lines = peek(lines, TITLE_LINES if names else 1, is_filled)
    first, plain = head[0][1] if head else "", "text" if kind == RECORDS_OR_TEXT else None
    if isinstance(first, Unused):
        # The first line cannot be decoded. Whichever reader is chosen will report that.
        return "jsonl" if names and plain else plain, lines
    if _STARTS_JSON.match(first) and (plain or names or any(f'"{name}"' in first for name in TEXTS)):
        return "jsonl", lines
    is_headed = find_header(head, names or TEXTS) is not None and (names or "\t" in first)
    return "csv" if is_headed or any(map(POSITION.fullmatch, names)) else plain, lines


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    with read_errors(str(path)), ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        if decompress := COMPRESSIONS.get(path.suffix.lower()):
            stream = stack.enter_context(io.BufferedReader(decompress(stream)))
        yield stream


def stream_parts(
    name: str, stream: IO[bytes], kind: str | None, options: Options, counts: Counts
) -> Iterator[Part]:
    if kind is None:
        yield Part(name, "line", iter([(1, Unused((unsupported(name) or OTHER_TYPE).reason))]))
        return
    with ExitStack() as stack:
        decompress = COMPRESSIONS.get(PurePath(name.lower()).suffix)
        if decompress and kind != _SOURCE_CODE:
            stream = stack.enter_context(decompress(stream))
        if kind in ("zip", "tar"):
            members = _members(stream, kind, stack)
            for member, inner in zip(members, _kinds(list(members), options), strict=True):
                with members[member]() as content:
                    yield from stream_parts(f"{name}/{member}", content, inner, options, counts)
        else:
            unit = "row" if kind in ("parquet", "arrow") else "line"
            yield Part(name, unit, _rows(name, stream, kind, options, counts))


def _members(stream: IO[bytes], kind: str, stack: ExitStack) -> dict[str, Callable[[], Any]]:
    """Returns an opener for each file of an archive, in stored order, so that reading never seeks back."""
    members: dict[str, Callable[[], Any]]
    if kind == "zip":
        zipped = stack.enter_context(zipfile.ZipFile(stream))
        members = {name: partial(zipped.open, name) for name in zipped.namelist() if not name.endswith("/")}
    else:
        tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
        members = {item.name: partial(tar.extractfile, item) for item in tar if item.isfile()}
    return {name: opener for name, opener in members.items() if _visible(name)}


def _rows(name: str, stream: IO[bytes], kind: str | None, options: Options, counts: Counts) -> Iterator[Row]:
    with read_errors(name):
        if kind in ("parquet", "arrow"):
            yield from arrow_rows(name, stream, kind, options, counts)
            return
        lines = read_lines(stream, options.encoding)
        if kind in (RECORDS_OR_TEXT, _RECORDS_OR_NOTHING):
            kind, lines = _peek_format(lines, kind, options)
        if kind is None:
            yield 1, OTHER_TYPE
        elif kind in ("json", "jsonl"):
            records = json_records(name, lines, options.columns, by_line=kind == "jsonl")
            yield from record_rows(name, records, options, counts)
        elif kind in SEPARATORS:
            yield from csv_rows(name, lines, SEPARATORS[kind], options, counts)
        elif kind == _SOURCE_CODE:
            for number, text in text_rows(lines, "file"):
                yield number, Unused(WholeFiles(f"files {text.reason}")) if isinstance(text, Unused) else text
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
        cause = one_line(error).rstrip(".")
        raise TokextError(
            f"{name}: cut short, damaged or not what its extension says ({cause}). Copy or download it again."
        ) from None

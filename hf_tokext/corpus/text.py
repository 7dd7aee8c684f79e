"""Bytes to numbered lines, and the documents of a plain text file."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO, Any

from ..errors import TokextError
from .rows import BLANK, Row, Unused

# A decoder reads ahead, so its exception cannot name the line. Bad bytes become a lone surrogate instead.
_MARK = "\udcff"
_UTF16_MARK = _MARK + "\udcfe"


def _mark(error: Any) -> tuple[str, int]:
    is_utf16 = error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), error.start)
    return _UTF16_MARK if is_utf16 else _MARK, error.end


codecs.register_error("hf_tokext.mark", _mark)


def text_encoding(name: str) -> str:
    """Plain utf-8 would keep a byte-order mark as the first character."""
    try:
        "".encode(name)
    except LookupError:
        raise TokextError(f"--encoding {name}: no such encoding. Try utf-8, gb18030 or utf-16.") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def read_lines(stream: IO[bytes], encoding: str) -> Iterator[Row]:
    """Each line with its ending, which is always \\n."""
    reader = io.TextIOWrapper(stream, encoding, "hf_tokext.mark")
    try:
        for number, line in enumerate(reader, 1):
            garbled = _MARK in line or ("\0" in line and line.count("\0") * 3 > len(line))
            yield number, _undecodable(line, encoding) if garbled else line
    except UnicodeError:
        # Only utf-16 and utf-32 raise, for want of a byte-order mark.
        yield 1, _undecodable("", encoding)
    finally:
        if not stream.closed:
            reader.detach()


def numbered_lines(
    path: str | os.PathLike[str], encoding: str, place: str | None = None
) -> Iterator[tuple[int, str]]:
    """The lines of a file, without the whitespace around them. `place` is its name in messages."""
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            for number, line in read_lines(stream, text_encoding(encoding)):
                if isinstance(line, Unused):
                    raise TokextError(f"{place or path}, line {number}: {line.fault}")
                yield number, line.strip()
    except OSError as error:
        cause = str(error.strerror).lower() if place else error.strerror
        raise TokextError(f"{place or path}: {cause}. Pass a text file.") from None


def _undecodable(line: str, encoding: str) -> Unused:
    name = "UTF-8" if encoding == "utf-8-sig" else encoding
    if line.startswith(_UTF16_MARK):
        cure = "If this is a Windows 'Unicode' file, pass --encoding utf-16."
    elif "\0" in line:
        cure = "If this is text at all, try --encoding utf-16 or utf-16-le."
    elif name == "UTF-8":
        cure = "If this is a Chinese Windows file, pass --encoding gb18030; if a Western one, cp1252."
    else:
        cure = "Pass the file's own --encoding."
    return Unused(f"not {name}", f"not {name}. {cure}")


def text_rows(lines: Iterable[Row], documents: str | None) -> Iterator[Row]:
    if documents == "file":
        yield joined(lines)
    elif documents == "paragraph":
        for blank, group in groupby(lines, lambda row: isinstance(row[1], str) and row[1].isspace()):
            if not blank:
                yield _without_ending(joined(group))
    else:
        yield from map(_without_ending, lines)


def joined(lines: Iterable[Row]) -> Row:
    """The lines as one row, or the first of them that is unreadable."""
    first, parts = 0, []
    for number, line in lines:
        if isinstance(line, Unused):
            return number, line
        first = first or number
        parts.append(line)
    return (first, "".join(parts)) if parts else (1, BLANK)


def _without_ending(row: Row) -> Row:
    number, text = row
    return (number, text.removesuffix("\n")) if isinstance(text, str) else row

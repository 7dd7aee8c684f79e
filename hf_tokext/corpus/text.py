"""Bytes to numbered lines, and the documents of a plain text file."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import PurePath
from typing import IO

from ..errors import Option, TokextError
from .rows import BLANK, Row, Unused, WholeFiles, corpus_option

# A decoder reads ahead, so its exception cannot name the bad line. Bad bytes are therefore decoded to this
# mark, which is then looked for in each line.
_MARK = "\udcff"
codecs.register_error("hf_tokext.mark", lambda error: (_MARK, getattr(error, "end", 0)))

#: The extensions of office documents, each with the format that the user should save it in.
_UNSUPPORTED = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".et"), "CSV UTF-8"),
    **dict.fromkeys((".docx", ".doc", ".odt", ".rtf", ".wps", ".pdf", ".epub", ".pptx"), "plain text (.txt)"),
}


def unsupported(name: str | os.PathLike[str]) -> Unused | None:
    """Says why a file of this name cannot be read, if it is an office program's document."""
    if (suffix := PurePath(name).suffix.lower()) not in _UNSUPPORTED:
        return None
    cure = _UNSUPPORTED[suffix]
    fault = f"{suffix} files are not supported. Save it as {cure}."
    return Unused(WholeFiles(f"{suffix} files to save as {cure}"), (fault,))


def text_encoding(name: str) -> str:
    """Checks an encoding's name. UTF-8 becomes utf-8-sig, which drops a byte-order mark."""
    try:
        "".encode(name)
    except LookupError:
        fault = ": no such encoding. Try utf-8, gb18030 or utf-16."
        raise TokextError(corpus_option("encoding", name), fault) from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


def read_lines(stream: IO[bytes], encoding: str) -> Iterator[Row]:
    """Yields each line with its ending, which is always \\n."""
    reader = io.TextIOWrapper(stream, encoding, "hf_tokext.mark")
    try:
        for number, line in enumerate(reader, 1):
            garbled = _MARK in line or ("\0" in line and line.count("\0") * 3 > len(line))
            yield number, _undecodable(encoding) if garbled else line
    except UnicodeError:
        # Only utf-16 and utf-32 raise, when the byte-order mark is missing.
        yield 1, _undecodable(encoding)
    finally:
        if not stream.closed:
            reader.detach()


def file_lines(
    path: str | os.PathLike[str], encoding: str | None, place: str | Option
) -> Iterator[tuple[int, str]]:
    """Yields the lines of a file in which every line must be readable. `place` is its name in messages.

    If `encoding` is None, the file must be UTF-8, or UTF-16 with a byte-order mark.
    """
    if refusal := unsupported(path):
        raise TokextError(place, ": ", *refusal.fault)
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            marked = "utf-16" if stream.peek().startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8"
            for number, line in read_lines(stream, text_encoding(encoding or marked)):
                if isinstance(line, Unused):
                    fault = line.fault if encoding else ("not UTF-8. Save it as UTF-8, or as CSV UTF-8.",)
                    raise TokextError(place, f", line {number}: ", *fault)
                yield number, line
    except OSError as error:
        raise TokextError(place, f": {error.strerror}. Pass a text file.") from None


def numbered_lines(path: str | os.PathLike[str], encoding: str) -> Iterator[tuple[int, str]]:
    """Returns the lines of a file, without the whitespace around them."""
    return ((number, line.strip()) for number, line in file_lines(path, encoding, str(path)))


def _undecodable(encoding: str) -> Unused:
    if encoding != "utf-8-sig":
        return Unused(
            f"not {encoding}", (f"not {encoding}. Pass the file's own ", corpus_option("encoding"), ".")
        )
    fault = (
        "not UTF-8. If this is a Chinese Windows file, pass ",
        corpus_option("encoding", "gb18030"),
        "; if a Western one, cp1252. For Windows' 'Unicode', pass ",
        corpus_option("encoding", "utf-16"),
        " or utf-16-le.",
    )
    return Unused("not UTF-8", fault)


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
    """Returns the lines as one row, or the first of them that is unreadable."""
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

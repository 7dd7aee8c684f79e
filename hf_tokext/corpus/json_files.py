"""Reads JSON Lines and JSON. They often have each other's extension, so the first lines decide the format."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import TokextError
from .records import KNOWN, folded, is_message
from .rows import BLANK, Row, Unused, broken, is_filled, peek

#: The limit for one JSON value, which is parsed whole and takes several times its size in memory.
MAX_CHARACTERS = 512_000_000

# Strict JSON forbids a raw tab inside a string. It is unambiguous, so it is accepted.
_decode = json.JSONDecoder(strict=False).decode


def is_one_value(head: Sequence[Row], *, by_line: bool) -> bool:
    """Says whether a file with these first lines is one JSON value. `by_line` is true for a .jsonl file."""
    first = str(head[0][1]).strip() if head else ""
    if not first.startswith(("[", "{")) or (by_line and first[0] == "{" and first != "{"):
        return False
    return len(head) == 1 or isinstance(parse_line(first), Unused)


def json_records(
    place: str, lines: Iterable[Row], wanted: Sequence[str], *, by_line: bool
) -> Iterator[tuple[int, Any]]:
    """Returns a file's records, numbered by line, or by position if the file is one JSON array."""
    head, lines = peek(lines, 2, is_filled)
    if not is_one_value(head, by_line=by_line):
        return ((number, parse_line(line)) for number, line in lines)
    value = _value(place, lines)
    return enumerate(_unwrapped(value, wanted) if isinstance(value, dict) else value, 1)


def parse_line(line: str | Unused) -> Any:
    if isinstance(line, Unused) or line.isspace():
        return BLANK if isinstance(line, str) else line
    try:
        return _decode(line)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return broken("broken JSON", f"broken JSON ({cause}). Mend the line")


def _value(place: str, lines: Iterable[Row]) -> Any:
    parts, size = [], 0
    for number, line in lines:
        if isinstance(line, Unused):
            raise TokextError(f"{place}, line {number}: ", *line.fault)
        parts.append(line)
        if (size := size + len(line)) > MAX_CHARACTERS:
            raise TokextError(f"{place}: over {MAX_CHARACTERS:,} characters of JSON. Save it as JSON Lines.")
    try:
        return _decode("".join(parts))
    except (ValueError, RecursionError) as error:
        raise TokextError(f"{place}, line {getattr(error, 'lineno', 1)}: broken JSON ({error}).") from None


def _unwrapped(value: dict[str, Any], wanted: Sequence[str]) -> list[Any]:
    """Returns the records in a file such as {"data": [...]}, or else the object as one record."""
    lists = [item for item in value.values() if isinstance(item, list) and item]
    names = {folded(name.partition(".")[0]) for name in wanted} or KNOWN - {"conversations", "paragraphs"}
    if len(lists) != 1 or is_message(lists[0][0]) or not names.isdisjoint(map(folded, value)):
        return [value]
    is_tags = isinstance(lists[0][0], str) and any(isinstance(item, str) for item in value.values())
    return [value] if is_tags else lists[0]

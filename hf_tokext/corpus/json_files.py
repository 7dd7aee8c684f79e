"""JSON Lines and JSON. Each is often saved with the other's extension, so the content decides."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from ..errors import TokextError
from .columns import wrapped_list
from .rows import BLANK, Counts, Row, Unused
from .text import joined

#: The limit for one JSON value, which is parsed whole and takes several times its size in memory.
MAX_CHARACTERS = 256_000_000

# Not strict, because a raw tab inside a string means only one thing.
_decode = json.JSONDecoder(strict=False).decode


def json_records(
    place: str, lines: Iterable[Row], wanted: Sequence[str], counts: Counts, *, by_line: bool
) -> Iterator[tuple[int, Any]]:
    """`by_line` is what the extension says. The items of one JSON value are numbered as lines are."""
    lines = iter(lines)
    head = list(islice((row for row in lines if isinstance(row[1], Unused) or not row[1].isspace()), 2))
    if not head:
        return
    first = head[0][1]
    if isinstance(first, str) and first.lstrip()[0] in "[{":
        multiline = first.strip() in ("[", "{") or not by_line
        is_fragment = multiline and len(head) > 1 and isinstance(_parse(first), Unused)
        if (len(head) == 1 and (multiline or first.lstrip()[0] == "[")) or is_fragment:
            value = _value(place, head, lines)
            if isinstance(value, dict) and (key := wrapped_list(value, wanted)) is not None:
                counts.note_columns([key])
                value = value[key]
            yield from enumerate(value if isinstance(value, list) else [value], 1)
            return
    yield from parse_lines(chain(head, lines))


def parse_lines(lines: Iterable[Row]) -> Iterator[tuple[int, Any]]:
    return ((number, _parse(line) if isinstance(line, str) else line) for number, line in lines)


def _parse(line: str) -> Any:
    try:
        return _decode(line)
    except (ValueError, RecursionError) as error:
        if line.isspace():
            return BLANK
        cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return Unused("broken JSON", f"broken JSON ({cause}). Mend the line, or pass --skip-bad.")


def _value(place: str, head: list[Row], rest: Iterator[Row]) -> Any:
    number, text = joined(_bounded(place, chain(head, rest)))
    if isinstance(text, Unused):
        raise TokextError(f"{place}, line {number}: {text.fault}")
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        # The blank lines before the second line of text were skipped, so count from that line.
        line = head[0][0] if error.lineno == 1 else head[-1][0] + error.lineno - len(head)
        raise TokextError(f"{place}, line {line}: broken JSON ({error.msg}: column {error.colno}).") from None
    except (ValueError, RecursionError) as error:
        raise TokextError(f"{place}: broken JSON ({error}).") from None


def _bounded(place: str, lines: Iterable[Row]) -> Iterator[Row]:
    size = 0
    for row in lines:
        size += len(row[1])
        if size > MAX_CHARACTERS:
            raise TokextError(
                f"{place}: one JSON value of over {MAX_CHARACTERS:,} characters. "
                "Save it as JSON Lines, with one record on a line."
            )
        yield row

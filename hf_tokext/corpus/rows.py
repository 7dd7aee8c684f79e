"""What a reader yields, and how a record's text is found."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from ..errors import TokextError

#: How many records are looked at to learn the columns of a format that has no schema.
PEEK = 200


@dataclass(frozen=True)
class Options:
    text_column: str | None = None
    documents: Literal["line", "paragraph", "file"] | None = None
    encoding: str = "utf-8-sig"


class Unused(NamedTuple):
    """Stands in for a row that is left out. One with a `fault` stops the run, unless those are skipped."""

    reason: str
    fault: str | None = None


BLANK = Unused("blank")
NO_TEXT = Unused("without text")
NOT_TEXT = Unused("not a string")

#: A line or row number, from 1, and what stands there.
Row = tuple[int, str | Unused]


def choose_column(place: str, names: Collection[str], strings: Collection[str], wanted: str | None) -> str:
    """`strings` are those of the columns that hold text."""
    for candidate in ("text", "messages") if wanted is None else (wanted,):
        if candidate in names:
            return candidate
        for name in names:
            if name.strip().casefold() == candidate.strip().casefold():
                return name
    if wanted is None and len(strings) == 1:
        return next(iter(strings))
    cause = "cannot tell which column holds the text" if wanted is None else f"no column is named {wanted!r}"
    listed = ", ".join(repr(name[:40]) for name in islice(names, 30)) or "none"
    raise TokextError(f"{place}: {cause}. Pass --text-column with one of: {listed}.")


def text_of(value: Any) -> str | Unused:
    """A conversation is one document: what each message says, joined by newlines."""
    if isinstance(value, str | Unused):
        return value
    if isinstance(value, Mapping):
        return text_of(next((value[key] for key in ("content", "value", "text") if value.get(key)), None))
    if isinstance(value, list | tuple):
        parts = [part for part in map(text_of, value) if isinstance(part, str)]
        return "\n".join(parts) if parts else NO_TEXT
    return NO_TEXT if value is None else NOT_TEXT


def record_rows(place: str, records: Iterable[tuple[int, Any]], wanted: str | None) -> Iterator[Row]:
    """The text of numbered records, each a string, a list of messages or a mapping of columns."""
    records = iter(records)
    for number, record in records:
        if isinstance(record, Mapping):
            break
        yield number, text_of(record)
    else:
        return
    ahead = [(number, record), *islice(records, PEEK)]
    column = _column_of(place, [record for _, record in ahead], wanted)
    for number, record in chain(ahead, records):
        yield number, text_of(record.get(column) if isinstance(record, Mapping) else record)


def _column_of(place: str, records: list[Any], wanted: str | None) -> str:
    cells = [cell for record in records if isinstance(record, Mapping) for cell in record.items()]
    names = dict.fromkeys(str(name) for name, _ in cells)
    return choose_column(place, names, {str(name) for name, value in cells if isinstance(value, str)}, wanted)

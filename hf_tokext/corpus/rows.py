"""The readers' options, the rows that they yield, and the counts of what was read and left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, tee
from typing import Any, Literal, NamedTuple, TypeVar

from ..errors import TokextError

#: How many records are looked at to learn the columns of a format that has no schema.
PEEK = 200

Format = Literal["jsonl", "csv", "tsv", "text", "parquet"]
Documents = Literal["line", "paragraph", "file"]
_Item = TypeVar("_Item")


class Unused(NamedTuple):
    """Stands in for a row that is left out. One with a `fault` stops the run, except with --skip-bad."""

    reason: str
    fault: str | None = None


BLANK = Unused("blank")
NO_TEXT = Unused("without text")
NOT_TEXT = Unused("not a string")
_SURROGATE = Unused(
    "with a lone surrogate", "half of a surrogate pair, which is no text. Mend it, or pass --skip-bad."
)

#: A line or row number, from 1, and what stands there.
Row = tuple[int, str | Unused]
#: Makes a document of a record, given the columns to read.
RecordReader = Callable[[Any, Sequence[str]], str | Unused]


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...]
    documents: Documents | None
    encoding: str
    format: Format | None
    read_record: RecordReader


def peek(
    items: Iterable[_Item], count: int, wanted: Callable[[_Item], Any] = bool
) -> tuple[list[_Item], Iterator[_Item]]:
    """Returns the first `count` items that are `wanted`, and an iterator that still gives every item."""
    ahead, everything = tee(items)
    return list(islice(filter(wanted, ahead), count)), everything


def is_filled(row: Row) -> bool:
    return isinstance(row[1], Unused) or not row[1].isspace()


@dataclass(frozen=True)
class RowFilter:
    """Decides which rows count as documents. A row of over `max_bytes` is left out as `too_long`."""

    skip_bad: bool
    max_bytes: float = float("inf")
    too_long: Unused = NO_TEXT

    def measure(self, row: Row, skipped: Counter[str], place: Callable[[int], str]) -> int:
        """Returns a document's bytes, or counts the row in `skipped` and returns 0. `place` names it."""
        number, text = row
        if isinstance(text, str):
            try:
                size = 0 if text.isspace() else len(text.encode())
                if 0 < size <= self.max_bytes:
                    return size
                text = self.too_long if size else BLANK
            except UnicodeEncodeError:
                text = _SURROGATE
        if text.fault and not self.skip_bad:
            raise TokextError(f"{place(number)}: {text.fault}")
        skipped[text.reason] += 1
        return 0


@dataclass
class Counts:
    """What was read from one source of a `Corpus`.

    Attributes:
        name, documents, bytes: The source, how many documents it gave, and their size in UTF-8.
        skipped: The rows that were left out, by their reason.
        repeats, cut_short: The copies that its weight added, and whether `max_documents` stopped it.
        columns, headers: The columns that were read, and the header of each CSV file ("" for none).
        unread: The other columns of the first records.
    """

    name: str
    documents: int = 0
    bytes: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    repeats: int = 0
    cut_short: bool = False
    columns: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    def note_columns(self, names: Iterable[str]) -> None:
        """Adds to `columns`.

        Args:
            names: Columns that were read.
        """
        self.columns = list(dict.fromkeys([*self.columns, *names]))

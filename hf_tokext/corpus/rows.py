"""The readers' options, the rows that they yield, and the counts of what was read and left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, tee
from typing import Any, Literal, NamedTuple, TypeVar

from ..errors import Message, Option, TokextError

#: How many records are looked at to learn the columns of a format that has no schema.
PEEK = 200

Format = Literal["jsonl", "csv", "tsv", "text", "parquet"]
Documents = Literal["line", "paragraph", "file"]
_Item = TypeVar("_Item")


corpus_option = partial(Option, owner="Corpus")
SKIP_BAD, TEXT_COLUMN = corpus_option("skip_bad", True), corpus_option("text_column")


class Unused(NamedTuple):
    """Stands in for a row that is left out, and counted under `reason`.

    A `fault` is the message of a broken row, which stops the run unless `skip_bad` is set.
    """

    reason: str
    fault: Message = ()


class WholeFiles(str):
    """A reason for skipping whole files. Its count is a number of files, not of rows."""


def broken(reason: str, fault: str) -> Unused:
    """Returns the placeholder for a broken row, with an error message that suggests `skip_bad`."""
    return Unused(reason, (f"{fault}, or pass ", SKIP_BAD, "."))


BLANK = Unused("blank")
NO_TEXT = Unused("without text")
NOT_TEXT = Unused("not a string")
_SURROGATE = broken("with a lone surrogate", "half of a surrogate pair, which is not valid UTF-8. Mend it")

#: A line or row number, from 1, and its text.
Row = tuple[int, str | Unused]
#: Turns a record into a document, given the columns to read.
RecordReader = Callable[[Any, Sequence[str]], str | Unused]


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
        """Returns a document's size in bytes. Any other row is counted in `skipped`, and gives 0."""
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
            raise TokextError(f"{place(number)}: ", *text.fault)
        skipped[text.reason] += 1
        return 0


@dataclass(frozen=True)
class Options:
    """How a `Corpus` is read. The fields correspond to its arguments."""

    columns: tuple[str, ...]
    documents: Documents | None
    encoding: str
    format: Format | None
    weights: tuple[float, ...]
    max_documents: int | None
    row_filter: RowFilter
    read_record: RecordReader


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

    @property
    def skipped_rows(self) -> int:
        """The total of `skipped`, without the files that were left out whole."""
        return sum(count for reason, count in self.skipped.items() if not isinstance(reason, WholeFiles))

    def note_columns(self, names: Iterable[str]) -> None:
        """Adds `names` to `columns`, without repeats."""
        self.columns = list(dict.fromkeys([*self.columns, *names]))

"""What a reader is told, what it yields, and what is counted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

#: How many records are looked at to learn the columns of a format that has no schema.
PEEK = 200


@dataclass(frozen=True)
class Options:
    columns: tuple[str, ...] = ()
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


@dataclass
class Counts:
    """What one source gave. `bytes` is UTF-8, and `skipped` counts the unused rows by their reason.

    `columns` are those that were read. `headers` are the rows that were taken to name the columns of its
    CSV files, with "" for a file that has none.
    """

    name: str
    documents: int = 0
    bytes: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    repeats: int = 0
    cut_short: bool = False
    columns: list[str] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)

    def note_columns(self, names: Iterable[str]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *names]))

    def note_header(self, header: str) -> None:
        self.headers = list(dict.fromkeys([*self.headers, header]))

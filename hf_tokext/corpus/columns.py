"""Which columns of a file or dataset hold its text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from ..errors import TokextError
from .records import CONVERSATIONS, PREFERENCES, cell, folded
from .rows import PEEK, Counts, Options, Row, peek

TEXTS = ("text", "content")
PROMPTS = ("instruction", "prompt", "question", "query", "input")
ANSWERS = ("output", "completion", "response", "answer", "target")
#: The columns of ShareGPT, Alpaca, preference and prompt-completion data, in the order of a conversation.
_DIALOGUE = (
    *("system", "system_prompt", "tools", "history", *PROMPTS, "context", *CONVERSATIONS),
    *("reasoning", "reasoning_content", *PREFERENCES, *ANSWERS),
)
KNOWN = frozenset((*TEXTS, "paragraphs", *_DIALOGUE))
_METADATA = re.compile(
    r"(.*[_ -])?(id|uid|uuid|guid|idx|hash)|((kto_)?tag|label|keyword|author|url|image|video|audio)s?"
    r"|categor(y|ies)|meta(data)?"
)
is_number = re.compile(r"\s*[.+-]*\d[\d.,eE+%-]*\s*").fullmatch


def record_rows(
    place: str, records: Iterable[tuple[int, Any]], options: Options, counts: Counts
) -> Iterator[Row]:
    """The text of numbered records, each a string, a list of messages or a mapping of columns."""
    records, columns = iter(records), None
    for number, record in records:
        if isinstance(record, Mapping):
            ahead, records = peek(records, PEEK)
            columns = choose_columns(place, [record, *(each for _, each in ahead)], options.columns, counts)
        yield number, options.read_record(record, columns or ())
        if columns:
            yield from ((number, options.read_record(each, columns)) for number, each in records)
            return


def choose_columns(
    place: str, records: Iterable[Any], wanted: Sequence[str], counts: Counts
) -> tuple[str, ...]:
    """The columns to read, judged by the first `records`. The chosen ones are noted in `counts`."""
    sample = [record for record in records if isinstance(record, Mapping)]
    names = dict.fromkeys(name for record in sample for name in record)
    columns = [_find_path(names, sample, name) for name in wanted] or _default_columns(names, sample)
    if not columns or None in columns:
        missing = f"no column is named {wanted[columns.index(None)]!r}" if columns else None
        paths = dict.fromkeys([*names, *_paths(sample, 3)])
        listed = ", ".join(repr(str(path)[:40]) for path in islice(paths, 30)) or "none"
        raise TokextError(
            f"{place}: {missing or 'cannot tell which column holds the text'}. "
            f"Pass --text-column with one of: {listed}. Repeat it to read several."
        )
    counts.note_columns(str(name) for name in columns if wanted or name in names)
    return tuple(dict.fromkeys(columns))


def find_column(names: Collection[Any], wanted: str) -> Any:
    """The name as the file spells it, or None."""
    return wanted if wanted in names else next((n for n in names if folded(n) == folded(wanted)), None)


def _find_path(names: Collection[Any], sample: list[Mapping[Any, Any]], wanted: str) -> Any:
    """The column or dotted path as the file spells it, or None if the sample has nothing there."""
    if (name := find_column(names, wanted)) is not None:
        return name
    return wanted if any(_size(cell(record, wanted)) for record in sample) else None


def _paths(value: Any, depth: int) -> Iterator[str]:
    """Yields the dotted paths into a value, of up to `depth` names, that lead to text."""
    if isinstance(value, list):
        yield from (path for item in value[:2] for path in _paths(item, depth))
    elif isinstance(value, Mapping) and depth:
        for name in (name for name, item in value.items() if _size(item)):
            yield from (name, *(f"{name}.{path}" for path in _paths(value[name], depth - 1)))


def _default_columns(names: Collection[Any], sample: list[Mapping[Any, Any]]) -> list[Any]:
    sizes = {name: size for name in names if (size := sum(_size(record.get(name)) for record in sample))}
    if texts := [found for name in TEXTS if (found := find_column(sizes, name))]:
        return texts[:1]
    # Every column of a dialogue is read, since the first row with a `system` may come late in the file.
    dialogue = [find_column(names, name) or name for name in _DIALOGUE]
    if any(find_column(sizes, name) for name in (*CONVERSATIONS, *PREFERENCES)):
        return dialogue
    candidates = {name: size for name, size in sizes.items() if not _METADATA.fullmatch(folded(name))}
    if any(find_column(sizes, name) for name in PROMPTS) and any(find_column(names, n) for n in ANSWERS):
        return dialogue if max(candidates.values()) <= sum(sizes.get(name, 0) for name in dialogue) else []
    named = [found for name in (*TEXTS, "paragraphs") if (found := find_column(names, name))]
    return named[:1] or (list(candidates) if len(candidates) == 1 else [])


def _size(value: Any) -> int:
    """How many characters of text a cell holds, at any depth. A number in a CSV file is no text."""
    if isinstance(value, str):
        return 0 if is_number(value[:100]) else len(value.strip())
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        # Token ids and embeddings are not worth walking through.
        return 0 if len(value) and isinstance(value[0], int | float) else sum(map(_size, value))
    return 0

"""Which columns of a file or dataset hold its text."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from ..errors import TokextError
from .records import CONVERSATIONS, PREFERENCES, folded, is_message, record_text
from .rows import PEEK, Counts, Row

PROMPTS = ("instruction", "prompt", "question", "query", "input")
ANSWERS = ("output", "completion", "response", "answer", "target")
#: The columns of ShareGPT, Alpaca, preference and prompt-completion data, in the order of a conversation.
_DIALOGUE = (
    *("system", "system_prompt", "tools", "history", *PROMPTS, "context", *CONVERSATIONS),
    *("reasoning", "reasoning_content", *PREFERENCES, *ANSWERS),
)
KNOWN = frozenset(("text", "paragraphs", *_DIALOGUE))
_IDENTIFIER = re.compile(r"(.*[_ -])?(id|uid|uuid|guid|idx|hash)")
_METADATA = re.compile(
    rf"{_IDENTIFIER.pattern}|((kto_)?tag|label|keyword|author|url|image|video|audio)s?"
    r"|categor(y|ies)|meta(data)?"
)


def record_rows(
    place: str, records: Iterable[tuple[int, Any]], wanted: Sequence[str], counts: Counts
) -> Iterator[Row]:
    """The text of numbered records, each a string, a list of messages or a mapping of columns."""
    records = iter(records)
    for number, record in records:
        if isinstance(record, Mapping):
            break
        yield number, record_text(record, ())
    else:
        return
    ahead = [(number, record), *islice(records, PEEK)]
    columns = choose_columns(place, [record for _, record in ahead], wanted, counts)
    for number, record in chain(ahead, records):
        yield number, record_text(record, columns)


def choose_columns(
    place: str, records: Iterable[Any], wanted: Sequence[str], counts: Counts
) -> tuple[str, ...]:
    """The columns to read, judged by the first `records`. The chosen ones are noted in `counts`."""
    sample = [record for record in records if isinstance(record, Mapping)]
    names = dict.fromkeys(name for record in sample for name in record)
    if missing := [name for name in wanted if find_column(names, name) is None]:
        cause, columns = f"no column is named {missing[0]!r}", []
    else:
        cause = "cannot tell which column holds the text"
        columns = [find_column(names, name) for name in wanted] or _default_columns(names, sample)
    if not columns:
        listed = ", ".join(repr(str(name)[:40]) for name in islice(names, 30)) or "none"
        raise TokextError(
            f"{place}: {cause}. Pass --text-column with one of: {listed}. Repeat it to read several."
        )
    counts.note_columns(str(name) for name in columns if name in names)
    return tuple(dict.fromkeys(columns))


def find_column(names: Collection[Any], wanted: str) -> Any:
    """The name as the file spells it, or None."""
    if wanted in names:
        return wanted
    return next((name for name in names if folded(name) == folded(wanted)), None)


def wrapped_list(value: Mapping[str, Any], wanted: Sequence[str]) -> str | None:
    """The key of the records in a file such as {"version": 1, "data": [...]}. None for one record."""
    lists = [name for name, item in value.items() if isinstance(item, list)]
    if (
        len(lists) != 1
        or lists[0] in ("messages", "conversation")
        or any(map(is_message, value[lists[0]][:1]))
    ):
        return None
    others = {name: item for name, item in value.items() if isinstance(item, str)}
    if any(find_column(others, name) for name in (*wanted, *KNOWN)):
        return None
    holds_records = any(isinstance(item, Mapping) for item in value[lists[0]][:1])
    if others and (_METADATA.fullmatch(folded(lists[0])) or not holds_records):
        return lists[0] if _size(value[lists[0]]) > _size(others) else None
    return lists[0]


def _default_columns(names: Collection[Any], sample: list[Mapping[Any, Any]]) -> list[Any]:
    sizes = {name: sum(_size(record.get(name)) for record in sample) for name in names}
    text = find_column(names, "text")
    if sizes.get(text):
        return [text]
    # Every column of a dialogue is read, since the first row with a `system` may come late in the file.
    dialogue = [find_column(names, name) or name for name in _DIALOGUE]
    filled = {folded(name) for name in names if sizes[name]}
    if not filled.isdisjoint((*CONVERSATIONS, *PREFERENCES)):
        return dialogue
    candidates = {
        name: size for name, size in sizes.items() if size and not _METADATA.fullmatch(folded(name))
    }
    if not filled.isdisjoint(PROMPTS) and any(find_column(names, name) for name in ANSWERS):
        return dialogue if max(candidates.values()) <= sum(sizes.get(name, 0) for name in dialogue) else []
    for name in ("text", "messages", "paragraphs"):
        if (found := find_column(names, name)) and (name == "text" or sizes[found] or not candidates):
            return [found]
    strings = [name for name in names if any(isinstance(record.get(name), str) for record in sample)]
    nested = [name for name in candidates if name not in strings]
    if len(strings) == 1 and not (_IDENTIFIER.fullmatch(folded(strings[0])) and len(names) > 1):
        # A short list beside the text, such as its topics, does not make the choice ambiguous.
        is_main = not nested or all(candidates[name] * 4 < candidates.get(strings[0], 0) for name in nested)
        return strings if is_main else []
    readable = [name for name in nested if any(isinstance(record_text(row, [name]), str) for row in sample)]
    return readable if not strings and len(nested) == 1 else []


def _size(value: Any) -> int:
    """How many characters of text a cell holds, at any depth."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        # Token ids and embeddings are not worth walking through.
        return 0 if len(value) and isinstance(value[0], int | float) else sum(map(_size, value))
    return 0

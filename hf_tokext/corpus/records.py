"""Chooses the text columns of records, and extracts the text from strings, lists, objects and chats."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, islice
from typing import Any

from ..errors import TokextError
from .rows import NO_TEXT, NOT_TEXT, PEEK, TEXT_COLUMN, Counts, Options, Row, Unused, broken, peek

CONVERSATIONS = ("conversations", "conversation", "messages")
CHOSEN = ("chosen", "chosen_messages")
REJECTED = ("rejected", "rejected_messages", "rejected_response")
PREFERENCES = (*CHOSEN, *REJECTED[:2])
REASONING = ("reasoning_content", "reasoning", "thinking")
#: A false or zero value in one of these columns excludes the record's answers from training.
VERDICTS = ("label", "kto_tag", "weight", "loss")
MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")
#: Columns that are never read as text, but change how a chat is encoded.
CHAT_COLUMNS = frozenset(
    ("chat_template_kwargs", "functions", *REJECTED, *REASONING, *VERDICTS, *MEDIA_COLUMNS)
)
_LISTS = (*CONVERSATIONS, "history", "paragraphs")
#: Columns in which a string may be a serialised list, which is how a CSV file stores one.
ENCODED = (*_LISTS, *PREFERENCES, "prompt", "completion", "tools")

_CONTENT = ("content", "value", "text", "parts")
# Firefly and XTuner keep both sides of a turn in one mapping.
_TURN = ("system", "human", "user", "input", "assistant", "output")
_MESSAGE_KEYS = frozenset((*_CONTENT, *REASONING, "type", "tool_calls", "assistant", "output"))
_MEDIA = ("image", "video", "audio")
_SERIALISED_LIST = re.compile(r"""\s*\[\s*(\]\s*$|[\[{('"]|array\()""")
_SERIALISED_MESSAGE = re.compile(r"""\s*\[?\s*\{\s*['"](role|content|from|value)['"]\s*:""")
# NumPy prints no commas between items, and wraps an inner list in array(..., dtype=object).
_NUMPY_TOKEN = re.compile(
    r"""(?:('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"|[]}])|array\(|,\s+dtype=object\))"""
    r"""(\s+(?=['"{[]|array))?"""
)
_BROKEN_LIST = broken("with a broken list", "a list that is neither JSON nor a Python literal. Mend it")


def folded(name: object) -> str:
    """Normalises a column's name for comparison, which ignores letter case and surrounding spaces."""
    return str(name).strip().casefold()


def cell(value: Any, path: str) -> Any:
    """Returns the value of a column, or of a dotted path. A path that leads through a list gives a list."""
    if isinstance(value, Mapping):
        if path in value or "." not in path:
            return value.get(path)
        name, _, rest = path.partition(".")
        return cell(value.get(name), rest)
    value = _parsed(value) if isinstance(value, str) and value.startswith(("[", "{")) else _listed(value)
    if isinstance(value, list):
        return [cell(item, path) for item in value]
    return cell(value, path) if isinstance(value, Mapping) else None


def top_columns(paths: Sequence[str], names: Collection[str]) -> list[str]:
    """Returns the top-level columns that `paths` need and, for a dialogue, the other chat columns."""
    tops = [path if path in names else path.partition(".")[0] for path in paths]
    if any(folded(path) in _DIALOGUE for path in paths):
        tops += [name for name in names if folded(name) in CHAT_COLUMNS]
    return [name for name in dict.fromkeys(tops) if name in names]


def table_records(table: Any) -> list[dict[str, Any]]:
    """Returns the rows of an Arrow table as `datasets` does, with the values of its JSON type parsed."""
    records: list[dict[str, Any]] = table.to_pylist()
    for field in table.schema:
        for record in records if "arrow.json" in str(field.type) else ():
            record[field.name] = _with_json_parsed(record[field.name], field.type)
    return records


def _with_json_parsed(value: Any, kind: Any) -> Any:
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        return _parsed(value)
    if isinstance(value, dict):
        return {name: _with_json_parsed(item, kind.field(name).type) for name, item in value.items()}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_with_json_parsed(item, kind.value_type) for item in value]
    return value


def record_text(record: Any, columns: Sequence[str]) -> str | Unused:
    """Joins the columns of a record into one document. A record that is no mapping is read as one value."""
    if not isinstance(record, Mapping):
        return _cell_text(record)
    if len(columns) == 1 and folded(columns[0]) not in ENCODED:
        return _cell_text(cell(record, columns[0]))
    parts: list[str] = []
    for column in columns:
        if (value := cell(record, column)) is None:
            continue
        name = folded(column)
        value = decoded_cell(name, value)
        if isinstance(value, Unused):
            return value
        if name == "tools" and not isinstance(value, str):
            parts += [_as_json(value)] if value else []
        elif type(value) in (int, float) and len(columns) > 1:
            # Keep numbers, which may be the answer to a maths question, but not the NaN that pandas writes
            # for an empty cell.
            parts += [str(value)] if value == value else []
        elif isinstance(value, list) and name in (*PREFERENCES, "messages"):
            # Preference data often repeats the prompt at the start of each answer.
            parts += list(dropwhile(set(parts).__contains__, _texts(value)))
        else:
            parts += _texts(value)
    return "\n".join(parts) if parts else NO_TEXT


def is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and ("role" in value or ("from" in value and "value" in value))


def _cell_text(value: Any) -> str | Unused:
    if isinstance(value, str | Unused):
        return value
    if parts := list(_texts(value)):
        return "\n".join(parts)
    return NO_TEXT if value is None or isinstance(value, Mapping | list | tuple) else NOT_TEXT


def _texts(value: Any, *, in_list: bool = False) -> Iterator[str]:
    """Yields the strings in a nested value. A chat message gives its content, but not its role."""
    value = _listed(value)
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list | tuple) and not isinstance(value, Unused):
        for item in value:
            yield from _texts(item, in_list=True)
    elif isinstance(value, Mapping):
        if is_message(value) or (in_list and not _MESSAGE_KEYS.isdisjoint(value)):
            yield from _message_texts(value)
        else:
            for item in value.values():
                yield from _texts(item)


def _message_texts(message: Mapping[str, Any]) -> Iterator[str]:
    if str(message.get("type")).startswith(_MEDIA):
        return
    yield from _first(message, REASONING)
    yield from _first(message, _CONTENT) or _texts([*map(message.get, _TURN)])
    calls = _listed(message.get("tool_calls")) or message.get("function_call") or []
    yield from map(_call_text, [message] if message.get("type") == "tool_use" else as_list(calls))


def _first(message: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    """Returns the texts of the first key that has any. Some exports fill in two of these synonyms."""
    for key in keys:
        if key in message and (texts := list(_texts(message[key], in_list=True))):
            return texts
    return []


def _call_text(call: Any) -> str:
    """Formats a tool call as JSON, like LLaMA-Factory's function_call turns, without the call's id."""
    if not isinstance(call, Mapping):
        return call if isinstance(call, str) else _as_json(call)
    call = call["function"] if isinstance(call.get("function"), Mapping) else call
    arguments = call.get("arguments") or call.get("input") or {}
    if isinstance(arguments, str) and not isinstance(parsed := _parsed(arguments), Unused):
        arguments = parsed
    return _as_json({"name": call.get("name"), "arguments": arguments})


def _as_json(value: Any) -> str:
    return json.dumps(without_nulls(value), ensure_ascii=False, default=str)


def without_nulls(value: Any) -> Any:
    """Drops null values. Arrow gives each mapping the keys of all others in its column, filled with null."""
    value = _listed(value)
    if isinstance(value, Mapping):
        return {str(key): without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | tuple) else value


def _listed(value: Any) -> Any:
    """Turns the NumPy array in which pandas holds a list back into a list."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def decoded_cell(name: str, value: Any) -> Any:
    """Parses a list or message that was stored as a string, if this column usually holds those."""
    if not isinstance(value, str) or name not in ENCODED:
        return _listed(value)
    if name in _LISTS and _SERIALISED_LIST.match(value):
        return _parsed(value)
    if name == "tools" and _SERIALISED_LIST.match(value):
        parsed = _parsed(value)
        return value if isinstance(parsed, Unused) else parsed
    # An answer's text may itself be JSON, so parse it only if it holds messages.
    if _SERIALISED_MESSAGE.match(value) and all(map(is_message, as_list(parsed := _parsed(value)))):
        return parsed
    return value


def _parsed(text: str) -> Any:
    """Parses a cell that holds JSON, or a list as pandas and datasets write it into a CSV file."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        literal = _NUMPY_TOKEN.sub(lambda match: (match[1] or "") + ("," if match[2] else ""), text.strip())
    try:
        return ast.literal_eval(literal)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return _BROKEN_LIST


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
    """Yields the text of numbered records, each a string, a list of messages or a mapping of columns."""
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
    """Returns the columns to read, judged by the first `records`. The chosen ones are noted in `counts`."""
    sample = [record for record in records if isinstance(record, Mapping)]
    names = dict.fromkeys(name for record in sample for name in record)
    columns = [_find_path(names, sample, name) for name in wanted] or _default_columns(names, sample)
    if not columns or None in columns:
        missing = f"no column is named {wanted[columns.index(None)]!r}" if columns else None
        paths = dict.fromkeys([*names, *_paths(sample, 3)])
        listed = ", ".join(repr(str(path)[:40]) for path in islice(paths, 30)) or "none"
        raise TokextError(
            f"{place}: {missing or 'cannot tell which column holds the text'}. Pass ",
            TEXT_COLUMN,
            f" with one of: {listed}. Give several to join them.",
        )
    counts.note_columns(str(name) for name in columns if wanted or name in names)
    read = top_columns([str(name) for name in columns], [str(name) for name in names])
    counts.unread = list(dict.fromkeys([*counts.unread, *(str(n) for n in names if str(n) not in read)]))
    return tuple(dict.fromkeys(columns))


def find_column(names: Collection[Any], wanted: str) -> Any:
    """Returns the name as the file spells it, or None."""
    return wanted if wanted in names else next((n for n in names if folded(n) == folded(wanted)), None)


def _find_path(names: Collection[Any], sample: list[Mapping[Any, Any]], wanted: str) -> Any:
    """Returns the column or dotted path as the file spells it, or None if the sample has nothing there."""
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
    """Returns how many characters of text a cell holds, at any depth. Numeric strings do not count."""
    if isinstance(value, str):
        return 0 if is_number(value[:100]) else len(value.strip())
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        # Skip lists of numbers, such as token ids and embeddings.
        return 0 if len(value) and isinstance(value[0], int | float) else sum(map(_size, value))
    return 0

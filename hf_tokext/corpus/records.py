"""The text of one record: a string, a list, an object or a conversation, in one column or several."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any

from .rows import NO_TEXT, NOT_TEXT, Unused

CONVERSATIONS = ("conversations", "conversation", "messages")
PREFERENCES = ("chosen", "chosen_messages", "rejected", "rejected_messages")
_LISTS = (*CONVERSATIONS, "history", "paragraphs")
#: Columns in which a string may be a serialised list, as it must in a CSV file.
ENCODED = (*_LISTS, *PREFERENCES, "prompt", "completion", "tools")

_REASONING = ("reasoning_content", "reasoning", "thinking")
_CONTENT = ("content", "value", "text", "parts")
# Firefly and XTuner keep both sides of a turn in one mapping.
_TURN = ("system", "human", "user", "input", "assistant", "output")
_MESSAGE_KEYS = frozenset((*_CONTENT, *_REASONING, "type", "tool_calls", "assistant", "output"))
_MEDIA = ("image", "video", "audio")
_SERIALISED_LIST = re.compile(r"""\s*\[\s*(\]\s*$|[\[{('"]|array\()""")
_SERIALISED_MESSAGE = re.compile(r"""\s*\[?\s*\{\s*['"](role|content|from|value)['"]\s*:""")
# NumPy prints no commas between items, and wraps an inner list in array(..., dtype=object).
_NUMPY_TOKEN = re.compile(
    r"""(?:('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"|[]}])|array\(|,\s+dtype=object\))"""
    r"""(\s+(?=['"{[]|array))?"""
)
_BROKEN_LIST = Unused(
    "with a broken list", "a list that is neither JSON nor a Python literal. Mend it, or pass --skip-bad."
)


def folded(name: object) -> str:
    """A column's name as it is compared."""
    return str(name).strip().casefold()


def cell(value: Any, path: str) -> Any:
    """The value of a column, or of a dotted path. A path that leads through a list gives a list."""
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
    """Those of a table's column `names` that `paths` start from, with the options of a chat's template."""
    tops = [*(path if path in names else path.partition(".")[0] for path in paths), "chat_template_kwargs"]
    return [name for name in dict.fromkeys(tops) if name in names]


def record_text(record: Any, columns: Sequence[str]) -> str | Unused:
    """One document: all that the columns say, joined by newlines. A record that is no mapping is one cell."""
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
            # A number may be the answer to a maths question. pandas writes NaN for an empty cell.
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
    """Yields the strings in a value. Of a message, which a list's objects often are, only its content."""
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
    yield from _first(message, _REASONING)
    yield from _first(message, _CONTENT) or _texts([*map(message.get, _TURN)])
    calls = _listed(message.get("tool_calls")) or message.get("function_call") or []
    yield from map(_call_text, [message] if message.get("type") == "tool_use" else _as_list(calls))


def _first(message: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    """The texts of the first key that has any. The keys are synonyms, and some exports fill in two."""
    for key in keys:
        if key in message and (texts := list(_texts(message[key], in_list=True))):
            return texts
    return []


def _call_text(call: Any) -> str:
    """As LLaMA-Factory's function_call turns spell it, without the call's id."""
    if not isinstance(call, Mapping):
        return call if isinstance(call, str) else _as_json(call)
    call = call["function"] if isinstance(call.get("function"), Mapping) else call
    arguments = call.get("arguments") or call.get("input") or {}
    if isinstance(arguments, str) and not isinstance(parsed := _parsed(arguments), Unused):
        arguments = parsed
    return _as_json({"name": call.get("name"), "arguments": arguments})


def _as_json(value: Any) -> str:
    return json.dumps(_without_nulls(value), ensure_ascii=False, default=str)


def _without_nulls(value: Any) -> Any:
    """Arrow gives every mapping the keys of all the others in its column, as nulls."""
    value = _listed(value)
    if isinstance(value, Mapping):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list | tuple) else value


def _listed(value: Any) -> Any:
    """pandas holds a list as a NumPy array."""
    return value.tolist() if hasattr(value, "tolist") else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def decoded_cell(name: str, value: Any) -> Any:
    """Parses a list or message that was serialised into a string, in a column that holds those."""
    if not isinstance(value, str) or name not in ENCODED:
        return _listed(value)
    if name in _LISTS and _SERIALISED_LIST.match(value):
        return _parsed(value)
    if name == "tools" and _SERIALISED_LIST.match(value):
        parsed = _parsed(value)
        return value if isinstance(parsed, Unused) else parsed
    # An answer may itself be JSON, so nothing but messages is unpacked.
    if _SERIALISED_MESSAGE.match(value) and all(map(is_message, _as_list(parsed := _parsed(value)))):
        return parsed
    return value


def _parsed(text: str) -> Any:
    """JSON, or what pandas and datasets write into a CSV file."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        literal = _NUMPY_TOKEN.sub(lambda match: (match[1] or "") + ("," if match[2] else ""), text.strip())
    try:
        return ast.literal_eval(literal)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return _BROKEN_LIST

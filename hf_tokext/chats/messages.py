"""Reads the messages of OpenAI, TRL, ShareGPT, ms-swift, ChatGLM3 and GLM-4 into one form."""

import json
import math
import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any

from ..corpus.records import REASONING, as_list, folded, without_nulls
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import as_builtins
from .chat import Call, Message, Role

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("tool", "tool_response", "observation", "function", "ipython"), "tool"),
}
#: In ShareGPT and ms-swift, the content of these roles is a tool call as JSON.
_CALLERS = ("function_call", "tool_call")
_TEXTS = ("content", "value", "text", "refusal")
_TEXT_PARTS = ("text", "input_text", "output_text")
#: The keys of a content part that hold nothing for the model to read.
_PART_SETTINGS = ("type", "cache_control", "signature", "closed", "index", "annotations", "logprobs")
#: The keys of a message that say whether it gets labels.
_SWITCHES = ("weight", "loss", "loss_scale")
#: The accepted values of `weight`, `loss` and `loss_scale`. They are compared as text, since CSV cells are
#: strings.
ON, OFF = ("true", "1", "1.0"), ("false", "0", "0.0")
_ANY_ROLE = ("role", "from", "name", "metadata", *_TEXTS, *_SWITCHES)
_KEYS = {
    "system": {*_ANY_ROLE, "tools"},
    "user": {*_ANY_ROLE},
    "assistant": {*_ANY_ROLE, *REASONING, "tool_calls", "function_call"},
    "tool": {*_ANY_ROLE, "tool_call_id", "parameters", "observation"},
}
_ALL_KEYS = {key for keys in _KEYS.values() for key in keys}
_NO_LIST = (
    'messages must be a list such as [{"role": "user", "content": "Hi"}, ...] or '
    '[{"from": "human", "value": "Hi"}, ...].'
)
_THOUGHT = re.compile(r"(\s*)<think>(.*?)</think>(\s*)", re.DOTALL)


def filled(row: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the empty fields that a table adds to fill its columns: None, or NaN in pandas."""
    return {k: v for k, v in row.items() if v is not None and not (isinstance(v, float) and math.isnan(v))}


def by_folded_name(row: Mapping[str, Any], meaningful: Container[str]) -> dict[str, Any]:
    """Returns the filled fields under lower-case names. Two spellings of a `meaningful` name must agree."""
    given = filled(row)
    fields = {folded(name): value for name, value in given.items()}
    for name, value in given.items() if len(fields) < len(given) else ():
        if is_blank(fields[key := folded(name)]):
            fields[key] = value
        elif key in meaningful and not is_blank(value) and as_builtins(value) != as_builtins(fields[key]):
            spellings = " and ".join(repr(each) for each in given if folded(each) == key)
            raise TokextError(f"{spellings} differ only in case, and hold different values. Keep one.")
    return fields


def is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _is_on(name: str, value: Any) -> bool:
    if (word := folded(value)) not in (*ON, *OFF, ""):
        raise TokextError(
            f"{name} is {str(value)[:40]!r}, but an answer either has labels or has none. Write 1 or 0."
        )
    return word not in OFF


def as_json(value: Any, what: str) -> Any:
    """Parses a JSON string. If the value is already parsed, drops the null keys that Arrow added to it."""
    if not isinstance(value, str):
        return without_nulls(value)
    try:
        return json.loads(value, strict=False)
    except (ValueError, RecursionError) as error:
        raise TokextError(f"{what} is not JSON ({error}). Mend it.") from None


def read_tools(value: Any) -> list[dict[str, Any]]:
    tools = as_json(value or [], "the list of tools") or []
    tools = [as_json(t, "a tool") if isinstance(t, str) else t for t in as_list(tools)]
    if not all(isinstance(tool, dict) for tool in tools):
        raise TokextError('tools must be a list of schemas such as [{"name": "weather", ...}, ...].')
    return tools


def read_messages(turns: Any, tools: list[dict[str, Any]]) -> list[Message]:
    """Reads a list of messages. The tools that GLM keeps in a system message are added to `tools`."""
    if not isinstance(turns, list):
        raise TokextError(_NO_LIST)
    messages: list[Message] = []
    for turn in turns:
        # Most messages are only a role and a text, and the checks below would take most of their time.
        if type(turn) is dict and len(turn) == 2 and type(text := turn.get("content")) is str:
            if (role := turn.get("role")) == "user":
                messages.append(Message("user", text))
                continue
            if role == "assistant":
                messages.append(answer(text))
                continue
        _add(messages, turn, tools)
    return messages


def answer(text: str, reasoning: str = "", trained: bool = True) -> Message:
    """Makes an answer, whose text may start with its reasoning between <think> and </think>."""
    if reasoning or "</think>" not in text or not (thought := _THOUGHT.match(text)):
        return Message("assistant", text, trained, reasoning)
    inside = thought[2].lstrip()
    reasoning = inside.rstrip()
    spacing = (thought[1], thought[2].removesuffix(inside), inside[len(reasoning) :], thought[3])
    return Message("assistant", text[thought.end() :], trained, reasoning, spacing)


def text_of(value: Any, what: str) -> str:
    """Returns a text, a number as text, or the joined text of OpenAI's content parts."""
    if isinstance(value, list):
        return "".join(map(_text_part, value))
    if type(value) in (int, float) or isinstance(value, str):
        return str(value)
    raise TokextError(f"{what} is {type(value).__name__}, not text. Write it as a string.")


def _refuse_other_keys(fields: Mapping[str, Any], known: Collection[str], what: str) -> None:
    for key, value in fields.items():
        if key not in known and value not in ("", [], {}):
            raise TokextError(
                f"{what} has the key {key[:40]!r}, which would be lost. Remove it, or move its text to the "
                "content."
            )


def _add(messages: list[Message], turn: Any, tools: list[dict[str, Any]]) -> None:
    fields = by_folded_name(turn, _ALL_KEYS) if isinstance(turn, dict) else {}
    if fields.keys().isdisjoint(("role", "from")):
        raise TokextError(f"a message has no role: {_NO_LIST}")
    speaker = folded(fields.get("role", fields.get("from")))
    role = "assistant" if speaker in _CALLERS else _ROLES.get(speaker)
    if role is None:
        raise TokextError(
            f"a message has the role {speaker[:40]!r}. Rename it to system, user, assistant or tool."
        )
    _refuse_other_keys(fields, _KEYS[role], f"a {speaker} message")
    content = _only(fields, _TEXTS)
    name, heading = (text_of(fields.get(key, ""), f"a message's {key}") for key in ("name", "metadata"))
    trained = all(_is_on(key, fields[key]) for key in _SWITCHES if key in fields)
    if speaker in _CALLERS:
        calls = _only(fields, (*_TEXTS, "tool_calls")) if fields.get("tool_calls") else content
        _add_calls(messages, _answer(fields | {"tool_calls": calls}, "", trained))
    elif role == "assistant":
        messages.append(_answer(fields, content, trained)._replace(name=name, heading=heading))
    elif role == "tool":
        if "parameters" in fields or "observation" in fields:
            # ChatGLM3 keeps a call and its result in one message.
            call = _call({"name": name, "arguments": fields.get("parameters", {})})
            _add_calls(messages, Message("assistant", "", trained, calls=(call,)))
            content = _only(fields, (*_TEXTS, "observation"))
        call_id = str(fields.get("tool_call_id", ""))
        messages.append(Message(role, _result_text(content), call_id=call_id, name=name, heading=heading))
    else:
        tools += (own := read_tools(fields.get("tools")))
        if (text := text_of(content, "a message's content")) or not own:
            messages.append(Message(role, text, name=name, heading=heading))


def _only(fields: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """Returns the value under any of the synonymous `keys`. Raises if two of them differ."""
    given = [key for key in keys if fields.get(key, "") != ""]
    if other := next((key for key in given if fields[key] != fields[given[0]]), None):
        raise TokextError(f"a message has both {given[0]} and {other}, which differ. Keep one.")
    return fields[given[0]] if given else ""


def _answer(fields: Mapping[str, Any], content: Any, trained: bool) -> Message:
    reasoning = text_of(_only(fields, REASONING), "an answer's reasoning")
    if isinstance(content, list):
        thoughts = [part for part in content if isinstance(part, dict) and part.get("type") in REASONING]
        reasoning += "".join(_part_text(filled(part), (*REASONING, "text")) for part in thoughts)
        content = [part for part in content if part not in thoughts]
    given = (fields[key] for key in ("tool_calls", "function_call") if fields.get(key))
    calls = tuple(_call(call) for each in given for call in as_list(_parsed(each)))
    return answer(text_of(content, "a message's content"), reasoning, trained)._replace(calls=calls)


def _add_calls(messages: list[Message], caller: Message) -> None:
    """Adds a message that holds only tool calls. If an answer precedes it, the calls join that answer."""
    last = messages[-1] if messages else None
    if not caller.calls:
        raise TokextError("a message with the role of a tool call holds none. Mend it.")
    is_bare = last and last.role == "assistant" and not (last.heading or caller.reasoning)
    if last and is_bare and last.trained == caller.trained:
        messages[-1] = last._replace(calls=(*last.calls, *caller.calls))
    else:
        messages.append(caller)


def _call(value: Any) -> Call:
    outer = filled(value) if isinstance(value := _parsed(value), dict) else {}
    inner = filled(outer["function"]) if isinstance(outer.get("function"), dict) else {}
    fields = {key: item for key, item in outer.items() if not (inner and key == "function")} | inner
    arguments = as_json(_only(fields, ("arguments", "parameters")) or {}, "a tool call's arguments")
    if unknown := fields.keys() - {"name", "arguments", "parameters", "id", "type", "index"}:
        raise TokextError(f"a tool call has the key {min(unknown)[:40]!r}, which would be lost. Remove it.")
    if not (isinstance(fields.get("name"), str) and fields["name"].strip() and isinstance(arguments, dict)):
        raise TokextError('a tool call must be such as {"name": "weather", "arguments": {"city": "Xi\'an"}}.')
    return Call(fields["name"], arguments, str(fields.get("id", "")))


def _parsed(call: Any) -> Any:
    return as_json(call, "a tool call") if isinstance(call, str) else call


def _result_text(content: Any) -> str:
    is_parts = isinstance(content, list) and content and all(map(_is_part, content))
    if isinstance(content, str) or is_parts:
        return text_of(content, "a tool's result")
    return json.dumps(without_nulls(content), ensure_ascii=False, default=str)


def _is_part(item: Any) -> bool:
    return isinstance(item, dict) and str(item.get("type")).endswith(("text", "image", "image_url", "audio"))


def _text_part(part: Any) -> str:
    if not isinstance(part, dict):
        raise TokextError("a text is given as a list of several. Join them, or make a record of each.")
    fields = filled(part)
    kind = str(fields.get("type", next(iter(fields), "unknown")))
    if kind not in _TEXT_PARTS or not isinstance(fields.get("text"), str):
        raise TokextError(
            f"a message has a part of the type {kind[:40]!r}, and a row holds only text. Remove the part."
        )
    return _part_text(fields, ["text"])


def _part_text(part: Mapping[str, Any], keys: Collection[str]) -> str:
    """Returns a content part's text under any of `keys`. Mistral's reasoning is a list of parts."""
    _refuse_other_keys(part, (*keys, *_PART_SETTINGS), "a part of a message")
    return text_of(_only(part, keys), "a part of a message")

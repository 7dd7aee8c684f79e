"""Turns the usual layouts of instruction data into a list of messages."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..corpus.columns import ANSWERS, PROMPTS
from ..corpus.records import CONVERSATIONS, decoded_cell, folded, is_message
from ..errors import TokextError
from ..runtime.tokenizer.chat import as_builtins
from .templates import Message, filled

#: ShareGPT's speakers. Any other keeps its name.
_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    "observation": "tool",
}


class Conversation(NamedTuple):
    """A row that has `messages`, of which the first `context` get no loss."""

    row: dict[str, Any]
    context: int = 0


def conversation(row: Mapping[str, Any]) -> Conversation | None:
    """The chat in a row, or None if it holds none. `row` has folded names and no empty cells."""
    context: list[Any] = []
    prompt, answer = _cell(row, PROMPTS), _cell(row, ANSWERS)
    if (turns := _cell(row, CONVERSATIONS)) is None:
        if answer is None:
            return None
        if "instruction" in row:
            turns = _alpaca(row, answer)
        elif isinstance(prompt, list) and all(map(is_message, prompt)):
            context, turns = prompt, [_said("assistant", answer)] if isinstance(answer, str) else answer
            turns = [turns] if is_message(turns) else turns
        else:
            return None
    if not isinstance(turns, list) or not all(map(is_message, turns)):
        raise TokextError(
            'messages must be a list such as [{"role": "user", "content": "Hi"}, ...] or '
            '[{"from": "human", "value": "Hi"}, ...].'
        )
    messages = [_message(filled(turn)) for turn in (*context, *turns)]
    system = _cell(row, ("system", "system_prompt"))
    if system and not any(message.get("role") == "system" for message in messages):
        messages.insert(0, _said("system", system))
    return Conversation({**row, "messages": messages}, len(messages) - len(turns))


def _cell(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The first of these columns that the row has. A CSV file holds a list as a string."""
    return next((as_builtins(decoded_cell(name, row[name])) for name in names if name in row), None)


def _said(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def _alpaca(row: Mapping[str, Any], answer: Any) -> list[Message]:
    history = _cell(row, ("history",)) or []
    if not isinstance(history, list) or not all(
        isinstance(pair, list) and len(pair) == 2 for pair in history
    ):
        raise TokextError('history must be a list of pairs such as [["Hi", "Hello"], ...].')
    question = "\n".join(str(part) for name in ("instruction", "input", "context") if (part := row.get(name)))
    pairs = [*history, (question, str(answer) if isinstance(answer, int | float) else answer)]
    return [
        _said(role, text) for pair in pairs for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _message(turn: Message) -> Message:
    if "role" in turn:
        return turn
    speaker, value = folded(turn.get("from")), turn.get("value", "")
    role = _ROLES.get(speaker, speaker)
    if speaker != "function_call":
        return _said(role, value)
    try:
        calls = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise TokextError(f"a function_call turn is not JSON ({error}). Mend it, or drop the row.") from None
    calls = calls if isinstance(calls, list) else [calls]
    return {"role": role, "tool_calls": [{"type": "function", "function": call} for call in calls]}

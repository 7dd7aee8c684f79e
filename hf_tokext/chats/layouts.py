"""Turns the usual layouts of instruction data into a list of messages."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..corpus.records import ANSWERS, CONVERSATIONS, PROMPTS, decoded_cell, folded, is_message
from ..errors import TokextError

Message = dict[str, Any]

#: ShareGPT's speakers. Any other keeps its name.
_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    "observation": "tool",
}


class Chat(NamedTuple):
    """A conversation, of which the first `context` messages get no loss."""

    messages: list[Message]
    #: The template's other variables, such as `tools` and `enable_thinking`.
    variables: dict[str, Any]
    context: int = 0

    def answers(self) -> list[int]:
        """Returns the places of the messages to learn from."""
        learned = range(max(self.context, 1), len(self.messages))
        return [at for at in learned if self.messages[at]["role"] == "assistant"]


def filled(row: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the fields that a table gives every row because another has them: None, or NaN in pandas."""
    return {k: v for k, v in row.items() if v is not None and not (isinstance(v, float) and math.isnan(v))}


def read_chat(row: Mapping[str, Any]) -> Chat | None:
    """Returns the chat in a row, or None if it holds none. `row` has folded names and no empty cells."""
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
    messages = [{"content": ""} | _message(filled(turn)) for turn in (*context, *turns)]
    system = _cell(row, ("system", "system_prompt"))
    if system and not any(message.get("role") == "system" for message in messages):
        messages.insert(0, _said("system", system))
    chat = Chat(messages, _variables(row), len(messages) - len(turns))
    if not chat.answers():
        roles = ", ".join(str(message["role"]) for message in messages[:6]) or "none"
        raise TokextError(
            f"a conversation has no assistant message to learn from (its roles: {roles}). "
            "Drop it, or rename the role."
        )
    return chat


def _variables(row: Mapping[str, Any]) -> dict[str, Any]:
    tools, variables = _plain(row.get("tools")), _plain(row.get("chat_template_kwargs", {}))
    try:
        tools = json.loads(tools) if tools and isinstance(tools, str) else tools
    except ValueError as error:
        raise TokextError(f"a row's tools are not JSON ({error}). Pass a list of schemas.") from None
    if not isinstance(variables, dict):
        raise TokextError('chat_template_kwargs must be a mapping such as {"enable_thinking": False}.')
    return {"tools": tools or None} | filled(variables)


def _plain(value: Any) -> Any:
    """Makes lists and dictionaries of the arrays and objects that pandas and API clients give."""
    if isinstance(value, str):
        return value
    # This imports transformers, for which a corpus of plain text should not wait.
    from ..runtime.tokenizer.chat import as_builtins

    return as_builtins(value)


def _cell(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """Reads the first of these columns that the row has. A CSV file holds a list as a string."""
    return next((_plain(decoded_cell(name, row[name])) for name in names if name in row), None)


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

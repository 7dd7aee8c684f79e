"""Reads a record's columns into one chat, whichever layout they have."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..corpus.records import (
    ANSWERS,
    CHOSEN,
    CONVERSATIONS,
    MEDIA_COLUMNS,
    PROMPTS,
    REASONING,
    REJECTED,
    VERDICTS,
    as_list,
    decoded_cell,
    folded,
    is_message,
)
from ..errors import TokextError
from .chat import MAX_MESSAGES, Chat, Message, refuse_long
from .messages import OFF, ON, answer, as_json, filled, read_messages, read_tools, text_of

_SYSTEM = ("system", "system_prompt")
_TOOLS = ("tools", "functions")
#: A prompt and an answer are plain text, as in TRL, unless the record has `response` or one of these.
_OF_CHATS = ("instruction", "history", *_SYSTEM, *_TOOLS, *REASONING)
#: A shorter prompt may stand inside a message by chance.
_MIN_QUOTED = 20
#: The arguments of `apply_chat_template`, and the names that it gives every template.
_RESERVED = {
    *("chat_template", "conversation", "messages", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "tokenizer_kwargs", "sanitize_control_tokens", "padding", "truncation", "max_length"),
    *("raise_exception", "strftime_now", "namespace", "dict", "range"),
}


class Barred(TokextError):
    """The record says that none of its answers is to be trained on. That is no fault."""


class Record:
    """A record's cells, by their folded names. It remembers which have been read."""

    def __init__(self, cells: Mapping[Any, Any]) -> None:
        #: Each column as the record spells it, the empty ones too.
        self.names = {folded(name): str(name) for name in cells}
        self.cells = {folded(name): value for name, value in filled(cells).items()}
        self._unread = {name: None for name, value in self.cells.items() if not _is_blank(value)}

    def find(self, names: Sequence[str]) -> str | None:
        """Returns the first of these columns that is neither empty nor read."""
        return next(filter(self._unread.__contains__, names), None)

    def peek(self, names: Sequence[str]) -> Any:
        """Returns the value of that column, or None. A CSV file holds a list as a string."""
        name = self.find(names)
        return _plain(decoded_cell(name, self.cells[name])) if name else None

    def take(self, names: Sequence[str]) -> Any:
        value = self.peek(names)
        self._unread.pop(self.find(names) or "", None)
        return value

    def unused(self) -> list[str]:
        return [self.names[name] for name in self._unread]


def read_chat(record: Record, *, chosen: bool = False) -> Chat | None:
    """Returns the chat in a record, or None if it holds none. With `chosen`, it reads preference data."""
    if not _holds_chat(record):
        return None
    _refuse_barred(record)
    if record.find((*CHOSEN, *REJECTED)) and not chosen:
        raise TokextError("this is preference data. To train on its chosen answers alone, pass --chosen.")
    while media := record.find(MEDIA_COLUMNS):
        if record.take([media]) not in ([], "[]"):
            raise TokextError(f"a chat has the column {media}, and a row holds only text. Remove it.")
    variables = _variables(record)
    tools = read_tools(record.take(_TOOLS) or variables.get("tools") or [])
    variables.pop("tools", None)
    messages = _preferred(record, tools) if record.find(CHOSEN) else _conversation(record, tools)
    if not (messages and messages[0].role == "system") and (system := record.take(_SYSTEM)):
        messages.insert(0, Message("system", text_of(system, "the system prompt")))
    _refuse_unfit(messages)
    return Chat(messages, tools, variables)


def _holds_chat(record: Record) -> bool:
    """Tells what goes into the chat template from plain text, as TRL's prompt and completion are."""
    if record.find((*CONVERSATIONS, *CHOSEN)):
        return True
    if not record.find(PROMPTS):
        return False
    is_chat = record.find(_OF_CHATS) or "response" in record.names or _are_messages(record.peek(PROMPTS))
    if is_chat and not record.find(ANSWERS):
        raise TokextError("a prompt has no answer. A record needs both, as with instruction and output.")
    if is_chat or _are_messages(record.peek(ANSWERS)):
        return True
    if record.find(["completion"]):
        # KTO's rows may be plain text too.
        _refuse_barred(record)
    return False


def _refuse_barred(record: Record) -> None:
    """Reads KTO's verdict, or the weight of a whole record. Any other value makes it an unused column."""
    for name in filter(record.cells.__contains__, VERDICTS):
        if (word := folded(record.cells[name])) not in (*ON, *OFF):
            continue
        if name == "label" and word.startswith("0"):
            raise TokextError(
                "label is 0, which could be a class or bar the answer. Write false, or rename the column."
            )
        if word in OFF:
            raise Barred(f"its {name} bars the answer")
        record.take([name])


def _conversation(record: Record, tools: list[dict[str, Any]]) -> list[Message]:
    """Joins the history, the list of messages, the prompt and the answer, as far as the record has them."""
    history = _history(record, tools)
    turns = read_messages(record.take(CONVERSATIONS), tools) if record.find(CONVERSATIONS) else []
    if not record.find(ANSWERS):
        return history + turns
    asked = _prompt(record, turns, tools)
    # Beside a finished conversation, an answer with no new question is a copy or a reference.
    if turns and turns[-1].role == "assistant" and not asked:
        return history + turns
    return history + turns + asked + _answers(record, ANSWERS, tools)


def _preferred(record: Record, tools: list[dict[str, Any]]) -> list[Message]:
    """Makes the chat of a preference record. Only what follows the last question is trained on."""
    history = _history(record, tools)
    turns = read_messages(record.take(CONVERSATIONS) or [], tools)
    preferred = _answers(record, CHOSEN, tools)
    if any(message.role == "user" for message in preferred):
        # The chosen side is a whole conversation, which other columns may repeat.
        turns = preferred if preferred[: len(turns)] == turns else turns + preferred
        messages = history + _prompt(record, turns, tools) + turns
    else:
        turns = turns[: -len(preferred)] if turns[-len(preferred) :] == preferred else turns
        messages = history + turns + _prompt(record, turns, tools) + preferred
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    return _as_context(messages[:last]) + messages[last:]


def _prompt(record: Record, turns: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """Reads the record's prompt, unless it only repeats some of its `turns`, as in many datasets."""
    if (prompt := record.peek(PROMPTS)) is None:
        return []
    if _are_messages(prompt):
        asked = _as_context(read_messages(as_list(prompt), tools))
    else:
        asked = [Message("user", text_of(prompt, "the prompt"))]
    if turns and all(any(_repeats(new.text, old.text) for old in turns) for new in asked):
        return []
    record.take(PROMPTS)
    for name in ("input", "context"):
        if (more := record.take([name])) is not None:
            asked[-1] = asked[-1]._replace(text=f"{asked[-1].text}\n{text_of(more, f'the {name}')}")
    return asked


def _repeats(prompt: str, text: str) -> bool:
    prompt = prompt.strip()
    return prompt in text if len(prompt) >= _MIN_QUOTED else prompt == text.strip()


def _answers(record: Record, names: Sequence[str], tools: list[dict[str, Any]]) -> list[Message]:
    value = record.take(names)
    if _are_messages(value):
        return read_messages(as_list(value), tools)
    return [answer(text_of(value, "the answer"), text_of(record.take(REASONING) or "", "the reasoning"))]


def _history(record: Record, tools: list[dict[str, Any]]) -> list[Message]:
    history = record.take(["history"]) or []
    if _are_messages(history):
        return read_messages(history, tools)
    if not isinstance(history, list) or not all(isinstance(p, list) and len(p) == 2 for p in history):
        raise TokextError('history must be a list of pairs such as [["Hi", "Hello"], ...].')
    pairs = ([text_of(text, "a text of the history") for text in pair] for pair in history)
    return [message for question, reply in pairs for message in (Message("user", question), answer(reply))]


def _variables(record: Record) -> dict[str, Any]:
    variables = as_json(record.take(["chat_template_kwargs"]) or {}, "chat_template_kwargs")
    if not isinstance(variables, dict):
        raise TokextError('chat_template_kwargs must be a mapping such as {"enable_thinking": false}.')
    for name in variables:
        if name in _RESERVED or name.startswith("return_") or name.endswith(("_token", "_tokens")):
            raise TokextError(
                f"chat_template_kwargs sets {name[:40]!r}, but a record may only give the template data. "
                "Remove that key."
            )
    return filled(variables)


def _refuse_unfit(messages: list[Message]) -> None:
    if len(messages) > MAX_MESSAGES:
        raise TokextError(f"a chat of over {MAX_MESSAGES:,} messages. Split it into shorter ones.")
    refuse_long(sum(len(message.text) + len(message.reasoning) for message in messages))
    if not any(message.role == "assistant" for message in messages[1:]):
        roles = ", ".join(message.role for message in messages[:6]) or "none"
        raise TokextError(f"a conversation has no assistant message to learn from (its roles: {roles}).")
    if messages[0].trained:
        # Nothing prompts a greeting that opens the chat.
        messages[0] = messages[0]._replace(trained=False)
    if not (trained := [message for message in messages if message.trained]):
        raise Barred("it bars every answer")
    if not all(message.text.strip() or message.calls_a_tool for message in trained):
        raise TokextError("an answer is empty, and would teach the model to say nothing. Fill it.")


def _as_context(messages: list[Message]) -> list[Message]:
    return [message._replace(trained=False) for message in messages]


def _are_messages(value: Any) -> bool:
    return is_message(value[0] if isinstance(value, list) and value else value)


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _plain(value: Any) -> Any:
    """Makes lists and dictionaries of the arrays and objects that pandas and API clients give."""
    if _is_json(value):
        return value
    # This imports transformers, for which a corpus of plain text should not wait.
    from ..runtime.tokenizer.chat import as_builtins

    return as_builtins(value)


def _is_json(value: Any) -> bool:
    kind = type(value)
    if kind is dict or kind is list:
        for item in value.values() if kind is dict else value:
            if type(item) is not str and not _is_json(item):
                return False
        return True
    return value is None or kind in (str, bool, int, float)

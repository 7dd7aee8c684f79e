"""Reads a record's columns into one chat, whichever layout they have."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..corpus.records import (
    ANSWERS,
    CHAT_COLUMNS,
    CHOSEN,
    CONVERSATIONS,
    KNOWN,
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
from ..errors import Option, TokextError
from ..runtime.tokenizer.model_inputs import as_builtins
from .chat import MAX_MESSAGES, Chat, Message, refuse_long
from .messages import (
    OFF,
    ON,
    answer,
    as_json,
    by_folded_name,
    filled,
    is_blank,
    read_messages,
    read_tools,
    text_of,
)

_SYSTEM = ("system", "system_prompt")
_TOOLS = ("tools", "functions")
#: A prompt with an answer counts as a chat only if the record also has one of these columns, or `response`.
_OF_CHATS = ("instruction", "history", *_SYSTEM, *_TOOLS, *REASONING)
#: The columns that look like part of a chat. The collator warns if it leaves one unused.
PARTS = frozenset((*_OF_CHATS, *ANSWERS, "weight"))
_MEANINGFUL = KNOWN | CHAT_COLUMNS | {"input_ids", "labels"}
#: A prompt of this length that occurs inside a message is a copy of it. A shorter one may occur by chance.
_MIN_QUOTED = 20
#: The arguments of `apply_chat_template`, and the names that it gives every template.
_RESERVED = {
    *("chat_template", "conversation", "messages", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "tokenizer_kwargs", "sanitize_control_tokens", "padding", "truncation", "max_length"),
    *("raise_exception", "strftime_now", "namespace", "dict", "range"),
}


class Barred(TokextError):
    """Raised for a record that excludes all its answers from training, as with `weight: 0`."""


class Record:
    """A record's cells, by their lower-case column names. It tracks which columns have been used."""

    def __init__(self, cells: Mapping[Any, Any]) -> None:
        #: The original spelling of every column's name, also of the empty columns.
        self.names = {folded(name): str(name) for name in cells}
        self.cells = by_folded_name(cells, _MEANINGFUL)
        self._unread = {name: None for name, value in self.cells.items() if not is_blank(value)}

    def find(self, names: Sequence[str]) -> str | None:
        """Returns the first of these columns that has a value and has not been read yet."""
        return next(filter(self._unread.__contains__, names), None)

    def peek(self, names: Sequence[str]) -> Any:
        """Returns the value of the column that `find` gives, or None. A list in a CSV cell is parsed."""
        name = self.find(names)
        return as_builtins(decoded_cell(name, self.cells[name])) if name else None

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
    if (is_preference := record.find((*CHOSEN, *REJECTED))) and not chosen:
        raise TokextError(
            "this is preference data. To train on its chosen answers alone, pass ",
            Option("chosen", True),
            ".",
        )
    while media := record.find(MEDIA_COLUMNS):
        if record.take([media]) not in ([], "[]"):
            raise TokextError(f"a chat has the column {media}, and a row holds only text. Remove it.")
    variables = _variables(record)
    tools = read_tools(record.take(_TOOLS))
    tools += [tool for tool in read_tools(variables.pop("tools", None)) if tool not in tools]
    history = _history(record, tools)
    turns = read_messages(record.take(CONVERSATIONS), tools) if record.find(CONVERSATIONS) else []
    turns = (_preferred if record.find(CHOSEN) else _conversation)(record, turns, tools)
    # If the conversation opens with a system message, the history goes after it.
    opening = int(bool(turns) and turns[0].role == "system")
    messages = turns[:opening] + history + turns[opening:]
    if is_preference:
        # In preference data, only the reply to the last question is trained on.
        last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
        messages[:last] = _as_context(messages[:last])
    if not (messages and messages[0].role == "system") and (system := record.take(_SYSTEM)):
        messages.insert(0, Message("system", text_of(system, "the system prompt")))
    _refuse_unfit(messages)
    return Chat(messages, tools, variables)


def _holds_chat(record: Record) -> bool:
    """Tells whether a record needs the chat template. TRL's prompt and completion, as strings, do not."""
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
        # A plain prompt and completion can have KTO's `label: false` too.
        _refuse_barred(record)
    return False


def _refuse_barred(record: Record) -> None:
    """Raises Barred if KTO's `label` or the record's `weight` is false. Other values are ignored."""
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


def _conversation(record: Record, turns: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """Appends the record's prompt and answer columns to its `turns`, if it has them."""
    if not record.find(ANSWERS):
        return turns
    asked = _prompt(record, turns, tools)
    # If the turns end with an answer and no new question follows, the answer column is only a copy or a
    # reference answer.
    if turns and turns[-1].role == "assistant" and not asked:
        return turns
    return turns + asked + _answers(record, ANSWERS, tools)


def _preferred(record: Record, turns: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """Joins the `turns`, the prompt and the chosen side of a preference record, without repeating any."""
    preferred = _answers(record, CHOSEN, tools)
    if any(message.role == "user" for message in preferred):
        # The chosen side is a whole conversation, which other columns may repeat.
        turns = preferred if preferred[: len(turns)] == turns else turns + preferred
        return _prompt(record, turns, tools) + turns
    turns = turns[: -len(preferred)] if turns[-len(preferred) :] == preferred else turns
    return turns + _prompt(record, turns, tools) + preferred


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
        # A greeting that opens the chat has no prompt before it, so it is only context.
        messages[0] = messages[0]._replace(trained=False)
    if not (trained := [message for message in messages if message.trained]):
        raise Barred("it bars every answer")
    if not all(message.text.strip() or message.calls_a_tool for message in trained):
        raise TokextError("an answer is empty, and would teach the model to say nothing. Fill it.")


def _as_context(messages: list[Message]) -> list[Message]:
    return [message._replace(trained=False) for message in messages]


def _are_messages(value: Any) -> bool:
    return is_message(value[0] if isinstance(value, list) and value else value)

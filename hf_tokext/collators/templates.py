"""Runs a tokenizer's chat template, and tells what the template leaves out."""

import copy
import json
import math
import re
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ..errors import TokextError
from ..runtime.tokenizer.chat import as_builtins

Message = dict[str, Any]

#: Stands for a message's text in a trial rendering. It is a private-use character, which no template writes.
PLACEHOLDER = "\ue000"
#: Such as <think> and <tool_call>. Unless they are special tokens, they are markup that messages may hold.
_TAG = re.compile(r"</?\w+>")
#: A shorter heading, such as ChatGLM2's 答：, also stands in ordinary text.
_MIN_HEADING = 6


class Chat(NamedTuple):
    messages: list[Message]
    #: The template's other variables, such as `tools` and `enable_thinking`.
    variables: dict[str, Any]


def filled(row: Mapping[str, Any]) -> dict[str, Any]:
    """A table gives each row every field that any row has: None in a Dataset, and NaN in pandas."""
    return {k: v for k, v in row.items() if v is not None and not (isinstance(v, float) and math.isnan(v))}


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def read(self, row: Mapping[str, Any]) -> Chat:
        """The chat in a row that has `messages`, and perhaps `tools` and `chat_template_kwargs`."""
        messages, tools = row["messages"], as_builtins(row.get("tools"))
        if not self._tokenizer.chat_template:
            raise TokextError(
                "the tokenizer has no chat template. Set one, or pass prompt and answer columns."
            )
        try:
            tools = json.loads(tools) if tools and isinstance(tools, str) else tools
        except ValueError as error:
            raise TokextError(f"a row's tools are not JSON ({error}). Pass a list of schemas.") from None
        variables = as_builtins(row.get("chat_template_kwargs", {}))
        if not isinstance(variables, dict):
            raise TokextError('chat_template_kwargs must be a mapping such as {"enable_thinking": False}.')
        messages = [{"content": ""} | message for message in messages]
        return Chat(messages, {"tools": tools or None} | filled(variables))

    def ids(self, chat: Chat, prompting: bool) -> list[int]:
        """The ids of `apply_chat_template`, except that a control token in a message stays text."""
        tokenizer, guarded = self._tokenizer, self._spells_control(chat)
        if guarded and getattr(tokenizer, "chat_control_tokens", ()) is None:
            # By default transformers would also escape <think> in messages, and the template would not find
            # it.
            tokenizer = copy.copy(tokenizer)
            tokenizer.chat_control_tokens = self._controls
        return _apply(
            tokenizer,
            chat,
            add_generation_prompt=prompting,
            return_dict=False,
            # transformers' own slow classes cannot guard, and ours do unless this is False.
            sanitize_control_tokens=guarded and (tokenizer.is_fast or None),
            tokenizer_kwargs={"verbose": False},
        )

    def report_omissions(self, chat: Chat, answers: list[int]) -> None:
        """Refuse an answer or a tool call that the template drops, and warn of other parts that it drops."""
        if chat.variables["tools"] and self._text(chat) == self._text(
            Chat(chat.messages, chat.variables | {"tools": None})
        ):
            warnings.warn("The chat template leaves out tools, so the model never sees them.", stacklevel=2)
        for at in answers:
            self._report_answer(Chat(chat.messages[: at + 1], chat.variables))

    def _report_answer(self, chat: Chat) -> None:
        *history, answer = chat.messages
        text = _apply(self._tokenizer, chat, tokenize=False)

        def same(*last: Message) -> bool:
            return text == self._text(Chat([*history, *last], chat.variables))

        calls = answer.get("tool_calls") or []
        fewer = [{"tool_calls": calls[:at] + calls[at + 1 :]} for at in range(len(calls))]
        fewer += [{"function_call": None}] if answer.get("function_call") else []
        if any(same(filled(answer | change)) for change in fewer):
            raise TokextError(
                f"the chat template leaves out the tool_calls of messages[{len(history)}], so the model "
                "would never learn them. Use a template that writes them, or put them in the content."
            )
        if same():
            raise TokextError(f"the chat template leaves out messages[{len(history)}]. Fill it, or drop it.")
        for field in ("content", "reasoning_content", "reasoning", "thinking"):
            if str(answer.get(field, "")).strip() and same(answer | {field: ""}):
                warnings.warn(f"The chat template leaves out an answer's {field}.", stacklevel=2)
        if self._spells_control(answer):
            warnings.warn("An answer spells a control token, which is learned as plain text.", stacklevel=2)

    def wrote(self, ids: list[int]) -> bool:
        """Whether the ids hold what the template puts before or after a user's message."""
        if not self._headings:
            return False
        text = self._unspaced(ids)
        return any(heading in text for heading in self._headings)

    @cached_property
    def _headings(self) -> list[str]:
        chat = Chat([{"role": "user", "content": PLACEHOLDER}], {})
        text = self._text(chat, add_generation_prompt=True) if self._tokenizer.chat_template else None
        before, _, after = (
            self._unspaced(self._tokenizer.encode(part, add_special_tokens=False))
            for part in (text or "").partition(PLACEHOLDER)
        )
        # A lone <s> opens every text.
        headings = [after] if before in self._unspaced(self._tokenizer.encode("")) else [before, after]
        return [heading for heading in headings if len(heading) >= _MIN_HEADING]

    def _unspaced(self, ids: list[int]) -> str:
        return "".join(self._tokenizer.decode(ids, skip_special_tokens=False).split())

    @cached_property
    def _controls(self) -> list[str]:
        """The special tokens, and the added ones that the template writes, such as DeepSeek's <｜User｜>."""
        named, source = (
            getattr(self._tokenizer, "chat_control_tokens", None),
            str(self._tokenizer.chat_template),
        )
        added = self._tokenizer.added_tokens_decoder.values()
        if named is None:
            written = (token.content for token in added if token.content.strip() and token.content in source)
            named = [text for text in written if not _TAG.fullmatch(text)]
        return sorted({*named, *(token.content for token in added if token.special)})

    def _spells_control(self, value: object) -> bool:
        if isinstance(value, str):
            return any(control in value for control in self._controls)
        if isinstance(value, dict):
            value = [*value, *value.values()]
        return isinstance(value, list | tuple) and any(map(self._spells_control, value))

    def _text(self, chat: Chat, **options: Any) -> str | None:
        """A trial rendering, or None if the template refuses it."""
        try:
            return _apply(self._tokenizer, chat, tokenize=False, **options)
        except TokextError:
            return None


def _apply(tokenizer: Any, chat: Chat, **options: Any) -> Any:
    try:
        return tokenizer.apply_chat_template(chat.messages, **chat.variables, **options)
    except (TemplateError, TypeError, ValueError) as error:
        raise TokextError(f"the chat template refuses a conversation: {error}") from None

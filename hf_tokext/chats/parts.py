"""Finds where a template puts each part of a chat, by rendering it again with marks around the parts."""

import re
from collections.abc import Callable
from itertools import accumulate, chain
from secrets import token_hex
from typing import Any, NamedTuple

from ..errors import TokextError
from .chat import Call, Chat, Message

#: Marks are letters and digits, which no template escapes. They are random, so that no chat can hold one.
NONCE = f"q{token_hex(6)}"
_MARK = re.compile(rf"{NONCE}(\d+)x")
#: Some templates test whether a question starts or ends with a tag or with /nothink. Such markup therefore
#: stays outside the marks that we put around the question.
_MARKUP = r"(?:\s*(?:</?\w+>|/\w+)){1,4}\s*"
_LEADING, _TRAILING = re.compile(_MARKUP), re.compile(rf"{_MARKUP}\Z")
_LONGEST_MARKUP = 40

#: The message index of a tool's schema, which belongs to no message.
NO_MESSAGE = -1
REASONING = "reasoning"


class Part(NamedTuple):
    """A text of the chat that the template must write. `at` is the index of its message."""

    at: int
    kind: str
    text: str


class Rendering(NamedTuple):
    text: str
    #: (start, end, message index) for each part of the chat that the template wrote, in the order of the
    #: text.
    found: list[tuple[int, int, int]]
    lost: list[Part]


def frame_of(rendering: Rendering, count: int) -> list[str] | None:
    """Returns the template's fixed strings around `count` plain messages, or None if it reordered them."""
    if [at for _, _, at in rendering.found] != list(range(count)):
        return None
    edges = [0, *(edge for start, end, _ in rendering.found for edge in (start, end)), len(rendering.text)]
    return [rendering.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def framed(chat: Chat, text: str, frame: list[str]) -> Rendering | None:
    """Locates the messages in `text`, if it consists only of them and the fixed strings in `frame`."""
    texts = [message.text.strip() for message in chat.messages]
    pieces = [*chain.from_iterable(zip(frame, texts, strict=False)), frame[-1]]
    if not all(texts) or "".join(pieces) != text:
        return None
    edges = list(accumulate(map(len, pieces)))
    return Rendering(text, list(zip(edges[::2], edges[1::2], range(len(texts)), strict=False)), [])


def located(chat: Chat, text: str, render: Callable[[Chat], str]) -> Rendering:
    """Locates a chat's parts by rendering it with marks. A search could match the template's own words."""
    marker = _Marker()
    pieces = _MARK.split(render(marker.chat(chat)))
    if "".join(pieces[::2]) != text:
        raise TokextError(
            "the chat template changes its output with the wording of a message, so that its parts cannot "
            "be told from the template's text. Use another template."
        )
    # A template may repeat a part, as with a tool's name above its result. The first occurrence is used.
    places = dict(zip(map(int, pieces[-2::-2]), list(accumulate(map(len, pieces[:-1:2])))[::-1], strict=True))
    found, lost = [], []
    for number, (at, kind, part) in enumerate(marker.parts):
        start, end = places.get(2 * number, len(text)), places.get(2 * number + 1, 0)
        # A template may lengthen a part by escaping it, but may remove only whitespace.
        if end - start >= len(part) or _visible(text[start:end]) >= _visible(part):
            found.append((start, end, at))
        else:
            lost.append(Part(at, kind, part))
    return Rendering(text, sorted(found), lost)


def _visible(text: str) -> int:
    return sum(map(len, text.split()))


class _Marker:
    """Copies a chat with unique marks around each text in it, and lists those texts in `parts`."""

    def __init__(self) -> None:
        self.parts: list[tuple[int, str, str]] = []

    def chat(self, chat: Chat) -> Chat:
        messages = [self._message(at, message) for at, message in enumerate(chat.messages)]
        return Chat(messages, list(map(self._tool, chat.tools)), chat.variables)

    def _message(self, at: int, message: Message) -> Message:
        return message._replace(
            text=self._marked(at, message.role, message.text),
            reasoning=self._marked(at, REASONING, message.reasoning),
            heading=self._marked(at, "metadata", message.heading),
            calls=[
                Call(self._marked(at, "call", name), self._value(at, arguments), call_id)
                for name, arguments, call_id in message.calls
            ],
        )

    def _value(self, at: int, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._value(at, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(at, item) for item in value]
        return self._marked(at, "argument", value) if isinstance(value, str) else value

    def _tool(self, tool: dict[str, Any]) -> dict[str, Any]:
        if isinstance(tool.get("function"), dict):
            return tool | {"function": self._tool(tool["function"])}
        keys = [key for key in ("name", "description") if isinstance(tool.get(key), str)]
        return tool | {key: self._marked(NO_MESSAGE, "schema", tool[key]) for key in keys}

    def _marked(self, at: int, kind: str, text: str) -> str:
        if not (part := text.strip()):
            return text
        if kind in ("user", "system") and "/" in part:
            part = _without_markup(part) or part
        number = 2 * len(self.parts)
        self.parts.append((at, kind, part))
        marked = f"{NONCE}{number}x{part}{NONCE}{number + 1}x"
        return marked if part is text else text.replace(part, marked, 1)


def _without_markup(text: str) -> str:
    leading = _LEADING.match(text)
    text = text[leading.end() :] if leading else text
    trailing = _TRAILING.search(text, max(len(text) - _LONGEST_MARKUP, 0))
    return text[: trailing.start()].rstrip() if trailing else text

"""The common representation of a chat, into which OpenAI, ShareGPT, Alpaca and other records are read."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..errors import TokextError

#: The size limit of a chat, and of all its rendered rows together. It is about a million tokens.
MAX_BYTES = 4_000_000
#: Some templates take time that is quadratic in the number of messages.
MAX_MESSAGES = 10_000

Role = Literal["system", "user", "assistant", "tool"]


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str = ""


class Message(NamedTuple):
    role: Role
    text: str
    #: Whether this is an answer that gets labels.
    trained: bool = False
    reasoning: str = ""
    #: If the record had the reasoning inside the text, the whitespace before and after <think> and </think>.
    spacing: Sequence[str] = ()
    calls: Sequence[Call] = ()
    #: The id of the call that a tool's result belongs to.
    call_id: str = ""
    #: The name of the speaker, or of the tool.
    name: str = ""
    #: GLM's `metadata`, which follows the role token. In an answer, it names the tool that is called.
    heading: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether the message has only a role and a text, as most messages do."""
        return self[3:] == _PLAIN

    @property
    def calls_a_tool(self) -> bool:
        return bool(self.calls or self.heading)


_PLAIN = Message("user", "")[3:]


class Chat(NamedTuple):
    messages: list[Message]
    #: The schemas of the tools that the assistant may call.
    tools: list[dict[str, Any]]
    #: The template's other variables, such as `enable_thinking`.
    variables: dict[str, Any]

    def packed(self) -> list[Any]:
        """Returns the chat as short nested lists, which JSON can hold."""
        return [[each[:3] if each.is_plain else each for each in self.messages], self.tools, self.variables]

    @classmethod
    def unpacked(cls, packed: Sequence[Any]) -> "Chat":
        messages = [Message(*each) if len(each) == 3 else _unpacked(Message(*each)) for each in packed[0]]
        return cls(messages, packed[1], packed[2])


def _unpacked(message: Message) -> Message:
    return message._replace(spacing=tuple(message.spacing), calls=tuple(Call(*c) for c in message.calls))


def refuse_long(size: int) -> None:
    if size > MAX_BYTES:
        raise TokextError(f"a chat of over {MAX_BYTES // 10**6} MB. Split it into shorter ones.")

"""Passes a chat to a template in the message format that it expects, found by trying sample chats."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count, product
from typing import Any, Literal, NamedTuple

from ..corpus.records import REASONING
from ..errors import TokextError
from ..reading.chat_templates import SAMPLE_TOOL
from ..runtime.tokenizer.settings import BREAK
from .chat import Call, Chat, Message, Role
from .parts import NONCE, Part, Rendering, frame_of, framed, located
from .rendering import Program

SYSTEM = Message("system", "Be brief.")
QUESTION = Message("user", "Is it warm?")
ANSWER = Message("assistant", "It is.")
CALL = Message("assistant", "", calls=(Call("weather", {"city": "Wuhan"}),))
RESULT = Message("tool", "Sunny")
#: Mistral's templates accept only tool call ids of this length.
_SHORT_ID = 9
_MAX_FRAMES = 256
_SPACING = ("", "\n", "\n", "\n\n")
#: DeepSeek-R1's template removes everything before </think>. This random string is inserted into that tag
#: during rendering, so that the reasoning survives.
_SHIELD = f"{NONCE}s"
REASONED = ANSWER._replace(reasoning="The sun is out.")
_ESCAPED_BREAK = ascii(BREAK)[1:-1]
#: Signs of a wrong format in a rendered sample: a Python dict printed as text, or a second <think> block.
_GARBLED = re.compile(
    rf"""\{{'city': 'W|type.: .(text|thinking).,|</think>\s*<think>\s*{REASONED.reasoning}"""
)


class Form(NamedTuple):
    """The message format that a template expects. The defaults are transformers' conventions."""

    content_as_parts: bool = False
    no_tools: tuple[()] | None = None
    #: Whether the system prompt goes into the first question, since the template drops it.
    system_in_question: bool = False
    #: A call's arguments are an "object" or a JSON "string". GLM-4 ("heading") and ChatGLM3 ("python") take
    #: a call as a message of its own, whose `metadata` is the tool's name.
    calls: Literal["object", "string", "heading", "python"] = "object"
    content_beside_calls: Literal[""] | None = ""
    renumbers_calls: bool = False
    result_role: str = "tool"
    tools: Literal["variable", "system", "system as JSON"] = "variable"
    #: "text" puts the reasoning in the content, between <think> tags. "shielded" also adds _SHIELD.
    reasoning: Literal["field", "part", "text", "shielded", "none"] = "field"


class Dialect:
    """A chat template, its `variables`, and the message format that it expects. `tokens` are added tokens."""

    def __init__(self, program: Program, variables: Mapping[str, Any], tokens: Collection[str]) -> None:
        self._program, self._variables = program, dict(variables)
        self._form, self._frame = Form(), lru_cache(_MAX_FRAMES)(self._sampled_frame)
        self._writes = lru_cache(_MAX_FRAMES, typed=True)(self._writes_argument)
        self._takes_tools = self.takes_calls = False
        plain = [QUESTION, ANSWER]
        bases = product((False, True), (None, ()))
        self._choose(plain, *({"content_as_parts": parts, "no_tools": tools} for parts, tools in bases))
        # If the template silently drops the system prompt, move it into the first question. If the template
        # raises an error instead, chats with a system prompt are refused.
        if (sample := self.sample([SYSTEM, *plain])) and sample.lost:
            self._choose([SYSTEM, *plain], {"system_in_question": True})
        self._learn_tools(tokens)
        self._learn_reasoning("<think>" in tokens or "think>" in program.source)

    def adapted(self, chat: Chat) -> Chat:
        """Converts GLM's tool calls, which name the tool in `metadata`, unless the template is GLM's."""
        if self._form.calls in ("heading", "python") or not any(m.heading for m in chat.messages):
            return chat
        return chat._replace(messages=list(map(_with_call_for_heading, chat.messages)))

    def render(self, chat: Chat) -> Rendering:
        """Renders a chat and locates its parts. For a text-only chat, one rendering is enough."""
        text, roles = self._text(chat), tuple([message.role for message in chat.messages if message.is_plain])
        if len(roles) == len(chat.messages) and not chat.tools and (frame := self._frame(roles)):
            return framed(chat, text, frame) or located(chat, text, self._text)
        rendering = located(chat, text, self._text)
        for at, message in enumerate(chat.messages):
            for nesting, value in (each for call in message.calls for each in _numbers(call.arguments)):
                # A template may treat 0 unlike 1, but is assumed to treat 1 like any other integer.
                if not self._writes(nesting, type(value)(bool(value))):
                    rendering.lost.append(Part(at, "argument", _json(value)))
        return rendering

    def _writes_argument(self, nesting: tuple[type, ...], value: float) -> bool:
        """Tells whether the template writes a number or boolean that lies inside these dicts and lists.

        Such a value cannot be marked as a string can. It counts as written if the template's output changes
        both when the value is replaced and when it is left out.
        """

        def text(*values: Any) -> str | None:
            for kind in reversed(nesting):
                values = ([*values] if kind is list else dict(zip(["city"], values, strict=False)),)
            sample = self.sample([QUESTION, CALL._replace(calls=[Call("weather", *values)])])
            return sample.text if sample else None

        own, other = text(value), not value if isinstance(value, bool) else value + 2
        return own is None or own not in (text(other), text())

    def _sampled_frame(self, roles: tuple[Role, ...]) -> list[str] | None:
        sample = self.sample([Message(role, "Hello") for role in roles])
        return frame_of(sample, len(roles)) if sample else None

    def sample(
        self, messages: list[Message], *, prompting: bool = False, tools: bool = False
    ) -> Rendering | None:
        """Renders sample messages, or returns None if the template refuses them."""
        tools |= self._takes_tools and any(message.calls for message in messages)
        chat = Chat(messages, [SAMPLE_TOOL] if tools else [], self._variables)
        with suppress(TokextError):
            return located(chat, self._text(chat, prompting), partial(self._text, prompting=prompting))
        return None

    def _choose(self, messages: list[Message], *changes: dict[str, Any], tools: bool = False) -> str | None:
        """Adopts the first change of message format that renders `messages` whole, and returns that text."""
        before = self._form
        for change in changes:
            self._form = before._replace(**change)
            sample = self.sample(messages, tools=tools)
            if sample and not sample.lost and not _GARBLED.search(sample.text):
                return sample.text
        self._form = before
        return None

    def _learn_tools(self, tokens: Collection[str]) -> None:
        plain, calling = [QUESTION, ANSWER], [QUESTION, CALL]
        # ChatGLM3 writes its calls in Python. GLM-4, which has the same roles, writes JSON.
        is_glm = self._choose(calling, {"calls": "heading" if "<|endoftext|>" in tokens else "python"})
        places = ("system", "variable") if is_glm else ("variable", "system as JSON")
        self._takes_tools = bool(self._choose(plain, *({"tools": place} for place in places), tools=True))
        forms = product(("", None), ("object", "string"))
        if text := self._choose(calling, {}, *({"content_beside_calls": a, "calls": b} for a, b in forms)):
            self.takes_calls, before = True, self._form
            # Some templates write an empty answer after the calls, unless the content is None.
            if len(self._choose(calling, {"content_beside_calls": None}) or text) >= len(text):
                self._form = before
            named = CALL._replace(calls=[CALL.calls[0]._replace(id="call_of_the_weather")])
            self._choose([QUESTION, named], {}, {"renumbers_calls": True})
        roles = ("observation", "tool") if "<|observation|>" in tokens else ("tool", "observation")
        asked = calling if self.takes_calls else plain
        self._choose([*asked, RESULT, ANSWER], *({"result_role": role} for role in roles))

    def _learn_reasoning(self, knows_tags: bool) -> None:
        forms = ["field", "part", "text", "shielded"] if knows_tags else ["field", "part"]
        holds = self._choose([QUESTION, REASONED], *({"reasoning": form} for form in forms))
        if not holds and not knows_tags:
            self._form = self._form._replace(reasoning="none")

    def _text(self, chat: Chat, prompting: bool = False) -> str:
        form, messages = self._form, list(self._messages(chat.messages))
        # ChatGLM3 takes each tool's schema without OpenAI's wrapper.
        tools: Any = [t.get("function", t) if form.calls == "python" else _wrapped(t) for t in chat.tools]
        if form.system_in_question and [m["role"] for m in messages[:2]] == ["system", "user"]:
            system = messages.pop(0)
            messages[0]["content"] = f"{system['content']}\n\n{messages[0]['content']}"
        if tools and form.tools != "variable":
            if messages[0]["role"] != "system":
                messages.insert(0, {"role": "system", "content": ""})
            messages[0]["tools"], tools = tools if form.tools == "system" else _json(tools), None
        for message in messages if form.content_as_parts else ():
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
        given = {"messages": messages, "tools": tools or form.no_tools, "add_generation_prompt": prompting}
        # A template that prints an argument as a Python literal escapes BREAK, the character that keeps a
        # control token in a message as plain text. Undo that escape.
        text = self._program(chat.variables | given).replace(_ESCAPED_BREAK, BREAK)
        return text.replace(_SHIELD, "") if form.reasoning == "shielded" else text

    def _messages(self, messages: list[Message]) -> Iterator[dict[str, Any]]:
        """Yields the message dicts. A tool result with no known call id goes to the next unanswered call."""
        numbers, ids = count(1), dict[str, str]()
        for message in messages:
            fields: dict[str, Any] = {"role": message.role, "content": message.text}
            if message.role == "tool":
                known = message.call_id if message.call_id in ids else next(iter(ids), "")
                fields |= _given(role=self._form.result_role, tool_call_id=ids.pop(known, message.call_id))
            if message.is_plain:
                yield fields
                continue
            fields |= _given(name=message.name, metadata=message.heading)
            fields |= self._reasoned(message, is_last=message is messages[-1])
            if message.calls and self._form.calls in ("heading", "python"):
                yield from [fields] if fields["content"] else []
                yield from map(self._call_under_heading, message.calls)
                continue
            if message.calls:
                calls = [self._call(call, numbers) for call in message.calls]
                ids = {old.id or new["id"]: new["id"] for old, new in zip(message.calls, calls, strict=True)}
                fields.update(content=fields["content"] or self._form.content_beside_calls, tool_calls=calls)
            yield fields

    def _call(self, call: Call, numbers: Iterator[int]) -> dict[str, Any]:
        keeps_id = len(call.id) == _SHORT_ID if self._form.renumbers_calls else call.id
        arguments = _json(call.arguments) if self._form.calls == "string" else call.arguments
        return {
            "id": call.id if keeps_id else f"call{next(numbers):05d}",
            "type": "function",
            "function": {"name": call.name, "arguments": arguments},
        }

    def _reasoned(self, message: Message, is_last: bool) -> dict[str, Any]:
        """Returns the fields that hold a message's reasoning."""
        form = self._form.reasoning
        if not (message.reasoning or message.spacing):
            return {}
        # If the template has no place for reasoning, <think> tags from the record's own text stay there.
        if form in ("text", "shielded") or (message.spacing and form == "none"):
            before, after_open, before_close, after = message.spacing or _SPACING
            close = f"</{_SHIELD}think>" if form == "shielded" and is_last else "</think>"
            thought = f"{before}<think>{after_open}{message.reasoning}{before_close}{close}{after}"
            return {"content": thought + message.text}
        if form == "part":
            thinking = {"type": "thinking", "thinking": message.reasoning}
            return {"content": [thinking, {"type": "text", "text": message.text}]}
        return dict.fromkeys(REASONING, message.reasoning)

    def _call_under_heading(self, call: Call) -> dict[str, Any]:
        content = _json(call.arguments)
        if self._form.calls == "python":
            keywords = ", ".join(f"{key}={value!r}" for key, value in call.arguments.items())
            content = f"```python\ntool_call({keywords})\n```"
        return {"role": "assistant", "metadata": call.name, "content": content}


def _numbers(value: Any, nesting: tuple[type, ...] = ()) -> Iterator[tuple[tuple[type, ...], float]]:
    """Yields each number and boolean of a call's arguments, after the types of the containers around it."""
    if isinstance(value, int | float):
        yield nesting, value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item, (*nesting, type(value)))


def _with_call_for_heading(message: Message) -> Message:
    if message.role == "assistant" and message.heading:
        with suppress(ValueError, RecursionError):
            if isinstance(arguments := json.loads(message.text), dict):
                calls = (Call(message.heading, arguments), *message.calls)
                return message._replace(text="", heading="", calls=calls)
    return message


def _wrapped(tool: dict[str, Any]) -> dict[str, Any]:
    """Gives the bare schema of a function the wrapper that OpenAI and transformers put around it."""
    if "name" not in tool or "function" in tool or tool.get("type", "function") != "function":
        return tool
    return {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}


def _given(**fields: str) -> dict[str, str]:
    return {key: text for key, text in fields.items() if text}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

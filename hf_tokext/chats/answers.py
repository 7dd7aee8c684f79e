"""Finds the characters to train on in a rendered chat: from each generation prompt to its stop token.

What a template writes before and after an answer is learned by rendering small sample chats.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ..errors import TokextError
from ..reading.chat_templates import stop_token
from ..text import common_start, refuse_surrogates
from .chat import Chat, Message, Role, refuse_long
from .dialects import ANSWER, CALL, QUESTION, REASONED, RESULT, SYSTEM, Dialect
from .parts import REASONING, Part, Rendering
from .tokens import Spellings

_PART_OF_TAG = re.compile(r"<[^\s<>]*\Z")
_EARLIER_REASONING = "the template leaves out the reasoning of earlier turns"
_NAME = "the template leaves out a speaker's name"
_UNANSWERED = "the messages after the last trained answer are left out"
_KINDS = {
    "system": "the system prompt",
    "user": "the question",
    "assistant": "the answer",
    "tool": "the tool's result",
    "call": "the call of the tool",
    "argument": "the tool call's argument",
    "schema": "the list of tools, with",
}


class Span(NamedTuple):
    """The character range of one answer. The token after it gets the label `stop`, whatever its id is."""

    start: int
    end: int
    stop: str


class Passage(NamedTuple):
    """The rendered text of one training row, which ends with the stop token of its last answer."""

    text: str
    spans: list[Span]


class _Opening(NamedTuple):
    """A template's generation prompt, such as "<|im_end|>\\n<|im_start|>assistant\\n<think>"."""

    #: The part that precedes every answer.
    always: str
    #: `always` from its last control token on. The text before that token may vary, as with a call's id.
    heading: str
    #: The rest, such as "<think>", which precedes only some answers.
    further: str


class _Ending(NamedTuple):
    """How a template ends an answer: with the text `closing`, such as </tool_call>, then the token `stop`."""

    closing: str
    stop: str
    #: Whether the template writes no stop token, so that the next message's role token serves as one.
    by_next_role: bool = False
    #: The token that ends earlier answers, if it is not `stop`. gpt-oss ends those with <|end|>, and the last
    #: answer with <|return|>.
    stand_in: str | None = None


class Answers:
    """Renders chats with one template, and locates their answers. Any of `controls` may end an answer."""

    def __init__(self, dialect: Dialect, controls: Spellings, eos: str) -> None:
        self.dialect, self._controls, self._eos = dialect, controls, eos
        self._opening, self._ending = cache(self._sampled_opening), cache(self._sampled_ending)

    def passages(self, chat: Chat) -> tuple[list[Passage], list[str]]:
        """Renders a chat into the texts of its training rows, and lists what was left out on purpose.

        Most chats give one passage. If the template drops part of an answer once more messages follow, that
        answer gets a passage of its own, in which it comes last. Any other loss raises an error.
        """
        chat = self.dialect.adapted(chat)
        pending = [at for at, message in enumerate(chat.messages) if message.trained]
        omitted = {_UNANSWERED} if pending[-1] + 1 < len(chat.messages) else set()
        passages: list[Passage] = []
        missing: list[Part] = []
        size = 0
        while pending:
            messages = chat.messages[: (last := pending[-1]) + 1]
            rendering = self.dialect.render(chat._replace(messages=messages))
            refuse_surrogates(rendering.text)
            refuse_long(size := size + len(rendering.text.encode()))
            lost = set(rendering.lost)
            missing = [p for p in missing if p.at > last or p in lost] if passages else rendering.lost
            names = {message.name for message in messages if message.role != "tool"}
            if not all(name in rendering.text for name in names):
                omitted.add(_NAME)
            if own := [part for part in rendering.lost if part.at == last]:
                raise _left_out(own[0])
            mangled = {part.at for part in lost if part.kind != REASONING}
            spans = dict(self._spans(messages, rendering, set(pending) - mangled))
            if last not in spans:
                raise TokextError(
                    "the chat template does not set an answer apart from the turns before it, so those "
                    "would be learned too. Use another template."
                )
            passages.append(Passage(rendering.text[: spans[last].end] + spans[last].stop, [*spans.values()]))
            pending = [at for at in pending if at not in spans]
        for part in missing:
            if part.kind != REASONING:
                raise _left_out(part)
            omitted.add(_EARLIER_REASONING)
        return passages[::-1], sorted(omitted)

    def _spans(
        self, messages: list[Message], rendering: Rendering, wanted: set[int]
    ) -> Iterator[tuple[int, Span]]:
        """Yields the message index and span of each `wanted` answer that was rendered in one piece."""
        text, found = rendering.text, [(0, 0, -1), *rendering.found, (len(rendering.text), 0, len(messages))]
        sizes = Counter(at for _, _, at in found)
        for first, (start, _, at) in enumerate(found):
            if at not in wanted or (before := found[first - 1])[2] >= at:
                continue
            if first + sizes[at] >= len(found):
                continue
            (_, end, owner), after = found[first + sizes[at] - 1 : first + sizes[at] + 1]
            is_last = at + 1 == len(messages)
            opening = self._opening(messages[at - 1].role, is_last)
            if owner != at or after[2] <= at or opening is None:
                continue
            prompt = _prompt_length(text[before[1] : start], opening)
            ending = self._end(text[end : after[0]], messages[at], is_last)
            if prompt is not None and ending:
                yield at, Span(before[1] + prompt, end + ending[0], ending[1])

    def _end(self, gap: str, answer: Message, is_last: bool) -> tuple[int, str] | None:
        """Returns where generation stops in `gap`, the text after an answer, and the stop token."""
        closing, stop, by_next_role, stand_in = self._ending(answer.calls_a_tool)
        if by_next_role:
            if not is_last and (roles := self._new_controls(gap, closing)):
                return gap.index(roles[0]), roles[0]
        elif (place := gap.find(stop)) >= 0 or (stand_in and (place := gap.find(stand_in)) >= 0):
            return place, stop
        if is_last:
            return len(gap), stop
        # No token ends this earlier answer, as in ChatGLM2. After a tool call, the end is then unknown.
        if answer.calls:
            return None
        spaces = answer.text[len(answer.text.rstrip()) :]
        return common_start(gap, spaces + closing if gap.startswith(spaces) else closing), stop

    def _new_controls(self, text: str, known: str) -> list[str]:
        return [token for token in self._controls.within(text) if token not in known]

    def _sampled_opening(self, previous: Role, is_last: bool) -> _Opening | None:
        """Finds how much of the generation prompt the template also writes before a finished answer."""
        history = {
            "system": [SYSTEM],
            "user": [QUESTION],
            "assistant": [QUESTION, ANSWER],
            "tool": [QUESTION, CALL if self.dialect.takes_calls else ANSWER, RESULT],
        }[previous]
        later = [] if is_last else [QUESTION, ANSWER]
        prompt = self._gap(history, len(history), prompting=True)
        gap, reasoned = (self._gap([*history, each, *later], len(history)) for each in (ANSWER, REASONED))
        if prompt is None or gap is None:
            return None
        # The generation prompt and the text before a finished answer may differ early on, for example by a
        # newline. Realign them at the prompt's last control token.
        end = common_start(prompt, gap)
        for token in list(self._controls.within(prompt[end:]))[-1:]:
            if (place := gap.find(token, max(end - len(token), 0))) >= 0:
                prompt = gap[:place] + prompt[prompt.rindex(token) :]
        always = prompt[: min(common_start(prompt, each) for each in (gap, reasoned or gap))]
        always = _PART_OF_TAG.sub("", always)
        # ChatGLM-6B writes its generation prompt only before the last answer, so each answer needs a row.
        if prompt and not always and not is_last:
            return None
        tokens = list(self._controls.within(always))
        heading = always[always.rindex(tokens[-1]) :] if tokens else always
        return _Opening(always, heading, prompt[len(always) :])

    def _sampled_ending(self, calls_a_tool: bool) -> _Ending:
        if calls_a_tool:
            return self._call_ending()
        last, followed, stop = self._closings(ANSWER, QUESTION)
        later = list(self._controls.within(followed))
        if stop is None and len(later) > 1:
            # The template closes an answer only when a message follows.
            return _Ending(followed[: followed.index(later[0])], later[0])
        if stop is None:
            return _Ending(last[: common_start(last, followed)], self._eos, by_next_role=True)
        closing = last[: last.index(stop)]
        replacements = [] if stop in followed else self._new_controls(followed, closing)
        return _Ending(closing, stop, stand_in=next(iter(replacements), None))

    def _call_ending(self) -> _Ending:
        plain = self._ending(False)
        if not self.dialect.takes_calls:
            return plain
        last, followed, stop = self._closings(CALL, RESULT)
        if plain.by_next_role:
            return _Ending(last, [*self._new_controls(followed, last), self._eos][0], by_next_role=True)
        # DeepSeek-V3's template forgets the stop token unless there are several calls.
        several = self._gap([QUESTION, CALL._replace(calls=[*CALL.calls] * 2)], 2) or ""
        return plain if stop is None or plain.stop in last + several else _Ending("", stop)

    def _closings(self, answer: Message, following: Message) -> tuple[str, str, str | None]:
        """Returns the template's text after a last answer and after an earlier one, and the stop token."""
        last = self._gap([QUESTION, answer], 2) or ""
        followed = self._gap([QUESTION, answer, following, ANSWER], 2) or last
        prompt = self._gap([QUESTION], 1, prompting=True) or ""
        return last, followed, stop_token(last, followed, prompt, set(self._controls.within(last)), self._eos)

    def _gap(self, messages: list[Message], at: int, *, prompting: bool = False) -> str | None:
        """Renders sample messages, and returns the text that the template writes before `messages[at]`."""
        if not (sample := self.dialect.sample(messages, prompting=prompting)):
            return None
        start = max((end for _, end, owner in sample.found if owner < at), default=0)
        return sample.text[start : min((s for s, _, owner in sample.found if owner >= at), default=None)]


def _prompt_length(gap: str, opening: _Opening) -> int | None:
    """Returns the length of the generation prompt in `gap`, the text before an answer, or None if unclear."""
    for known in (opening.always, opening.heading):
        if (place := gap.rfind(known)) >= 0:
            place += len(known)
            return place + common_start(gap[place:], opening.further) if opening.further else place
    return None


def _left_out(part: Part) -> TokextError:
    kind = _KINDS.get(part.kind, f"the {part.kind}")
    return TokextError(
        f"the chat template leaves out {kind} {part.text[:40]!r}. Use a template that writes it, "
        "or remove it from the record."
    )

"""Finds the answers in a conversation or a pair, for any tokenizer, by comparing what it encodes."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ..errors import TokextError
from .batches import IGNORED, Row, control_ids
from .layouts import Conversation
from .templates import PLACEHOLDER, Chat, ChatTemplate, Message


class _Turn(NamedTuple):
    """A conversation up to one answer and the token that ends it."""

    ids: list[int]
    start: int
    #: Whether that token is our eos, because the template wrote none.
    closed_here: bool


class Labeller:
    def __init__(self, tokenizer: Any, two_dimensional: bool) -> None:
        if tokenizer.eos_token_id is None:
            raise TokextError("the tokenizer has no eos token to end an answer with. Set its eos_token.")
        self._tokenizer = tokenizer
        self._two_dimensional = two_dimensional
        self._eos: int = tokenizer.eos_token_id
        self.controls = control_ids(tokenizer)
        self.template = ChatTemplate(tokenizer)

    def pair(self, prompt: object, answer: object) -> Row:
        """The prompt keeps the ids that it has at inference, where no answer follows it."""
        if not (isinstance(prompt, str) and isinstance(answer, str)):
            raise TokextError("a row's prompt or answer is not text. Drop that row, or pass it as messages.")
        tokenizer = self._tokenizer
        first, plain = self._encode(prompt, special=True), self._encode(prompt)
        if self._two_dimensional:
            ids = tokenizer.build_inputs_with_special_tokens(plain, self._encode(answer))
        else:
            if len(first) > len(plain) and first[-1] == self._eos:
                first.pop()
            # Nothing predicts a row's first token.
            first = first or [self._eos if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
            rest = self._continuation(prompt, plain, answer)
            ids = first + rest + [self._eos] * (rest[-1:] != [self._eos])
        return Row(ids, [IGNORED] * len(first) + ids[len(first) :])

    def _encode(self, text: str, special: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=special, verbose=False)

    def _continuation(self, prompt: str, prompt_ids: list[int], answer: str) -> list[int]:
        """Encoded alone, the answer could gain a leading space; after the prompt, it could merge with it."""
        for before in (prompt, "\n", "0", "\ue000"):
            ids = prompt_ids if before is prompt else self._encode(before)
            joined = self._encode(before + answer)
            if joined[: len(ids)] == ids:
                return joined[len(ids) :]
        return self._encode(answer)

    def chat(self, conversation: Conversation, last_only: bool) -> list[Row]:
        """One row, and one more for each answer that the template writes differently once it is history."""
        chat = self.template.read(conversation.row)
        learned = range(max(conversation.context, 1), len(chat.messages))
        answers = [at for at in learned if chat.messages[at]["role"] == "assistant"]
        if not answers:
            roles = ", ".join(str(message["role"]) for message in chat.messages[:6]) or "none"
            raise TokextError(
                f"a conversation has no assistant message to learn from (its roles: {roles}). "
                "Drop it, or rename the role."
            )
        self.template.report_omissions(chat, answers)
        rows: list[Row] = []
        for at in answers[-1:] if last_only else reversed(answers):
            turn = self._turn(chat, at)
            end = len(turn.ids) - 1
            home = next((row for row in rows if len(row.ids) > end and row.ids[:end] == turn.ids[:end]), None)
            if home is None:
                rows.append(home := Row(turn.ids, [IGNORED] * len(turn.ids)))
            home.labels[turn.start : end + 1] = turn.ids[turn.start :]
            # ChatGLM3 and GLM-4 end an answer with the next role's token, so that token is the label.
            # ChatGLM2's template continues with plain text, so its label stays eos.
            if turn.closed_here and home.ids[end] in self.controls:
                home.labels[end] = home.ids[end]
        return rows[::-1]

    def _turn(self, chat: Chat, at: int) -> _Turn:
        history, answer = chat.messages[:at], chat.messages[at]

        def render(*messages: Message, prompting: bool = False) -> list[int]:
            return self.template.ids(chat._replace(messages=list(messages)), prompting)

        ids = render(*history, answer)
        start = _shared_length(render(*history, prompting=True), ids)
        # Tokens that change when the other roles' messages are replaced are context, and get no label.
        others = (m if m["role"] == "assistant" else m | {"content": PLACEHOLDER} for m in history)
        context = len(ids) - _shared_length(render(*others, answer)[::-1], ids[::-1])
        if start < context:
            # The template writes the history differently once an answer follows, so compare two answers.
            start = _shared_length(render(*history, {"role": "assistant", "content": PLACEHOLDER}), ids)
        if start < context:
            raise TokextError(
                f"the chat template does not set the answer in messages[{at}] apart from the turns before "
                "it, so those would be learned too. Use another template, or pass prompt and answer columns."
            )
        start = max(start, 1)
        # Templates put newlines, or a second control token, after the one at which generation stops.
        trailer = len(list(takewhile(self._is_trailer, reversed(ids[start:]))))
        stop = next((at for at in range(len(ids) - trailer, len(ids)) if ids[at] in self.controls), None)
        if stop is None:
            return _Turn([*ids, self._eos], start, True)
        return _Turn(ids[: stop + 1], start, False)

    def _is_trailer(self, index: int) -> bool:
        return index in self.controls or not self._tokenizer.decode([index]).strip()


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))

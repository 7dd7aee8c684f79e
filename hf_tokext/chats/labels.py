"""Makes rows of ids and labels from chats, and from prompts with answers, for any tokenizer."""

import json
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..errors import TokextError
from ..reading.chat_templates import SAMPLE_TOOL
from ..text import refuse_surrogates
from .answers import Answers, Passage
from .chat import Chat
from .dialects import QUESTION, Dialect
from .offsets import IGNORED, Encode, Offsets
from .rendering import Program
from .tokens import ChatTokens, Spellings

#: The shortest role header that identifies a chat. A shorter one, such as ChatGLM2's 答：, also occurs in
#: ordinary text.
_MIN_HEADING = 6
#: A Dialect is cached for each set of template variables, and every record may have a set of its own.
_MAX_DIALECTS = 64


class Row(NamedTuple):
    """One training row. The labels are not shifted: the model does that."""

    ids: list[int]
    labels: list[int]
    #: ChatGLM-6B's 2-D position ids, for blank infilling, where they cannot be derived from the ids.
    positions: Any = None


class Rendered(NamedTuple):
    """The texts of a chat's rows, what was left out on purpose, and the control tokens that stay text."""

    passages: list[Passage]
    omitted: list[str]
    spelled: list[str]


class Labeller:
    """Encodes chats as rows with labels on the answers. Messages may hold the `allowed` control tokens."""

    def __init__(self, tokenizer: Any, allowed: Iterable[str] = ()) -> None:
        if tokenizer.eos_token_id is None:
            raise TokextError("the tokenizer has no eos token to end an answer with. Set its eos_token.")
        self._tokenizer, self._allowed = tokenizer, tuple(allowed)
        self._eos: int = tokenizer.eos_token_id
        self.tokens = ChatTokens(tokenizer, self._allowed)
        self._offsets = Offsets({*self.tokens.written, tokenizer.eos_token}, self.tokens.ids)
        self._controls = Spellings(self.tokens.controls)
        self._program, self._answers = cache(self._compiled), lru_cache(_MAX_DIALECTS)(self._new_answers)

    def __reduce__(self) -> tuple[Any, ...]:
        # DataLoader and `Dataset.map` pickle this object for their workers, but a compiled template cannot be
        # pickled.
        return type(self), (self._tokenizer, self._allowed)

    def pair(self, prompt: object, answer: object) -> Row:
        """Encodes a prompt and its answer. The prompt gets the ids that it has at inference."""
        if not (isinstance(prompt, str) and isinstance(answer, str)):
            raise TokextError("a row's prompt or answer is not text. Drop that row, or pass it as messages.")
        refuse_surrogates(prompt + answer)
        tokenizer = self._tokenizer
        first, plain = self._encode(prompt, special=True), self._encode(prompt)
        if has_2d_positions(tokenizer):
            ids = tokenizer.build_inputs_with_special_tokens(plain, self._encode(answer))
        else:
            if len(first) > len(plain) and first[-1] == self._eos:
                first.pop()
            # A model is never trained on a row's first token, so an empty prompt gets bos or eos.
            first = first or [self._eos if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
            rest = self._continuation(prompt, plain, answer)
            ids = first + rest if rest[-1:] == [self._eos] else [*first, *rest, self._eos]
        return Row(ids, [IGNORED] * len(first) + ids[len(first) :])

    def _encode(self, text: str, special: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=special, verbose=False)

    def _continuation(self, prompt: str, prompt_ids: list[int], answer: str) -> list[int]:
        """Encodes an answer as the model must write it.

        Encoded alone, the answer could gain a leading space; after the prompt, it could merge with it.
        """
        for before in (prompt, "\n", "0", "\ue000"):
            ids = prompt_ids if before is prompt else self._encode(before)
            joined = self._encode(before + answer)
            if joined[: len(ids)] == ids:
                return joined[len(ids) :]
        return self._encode(answer)

    def render(self, chat: Chat) -> Rendered:
        """Renders a chat. Raises if the template would drop a part of it."""
        chat, spelled = self.tokens.guarded(chat)
        variables = json.dumps(chat.variables, default=str) if chat.variables else "{}"
        return Rendered(*self._answers(bool(chat.tools), variables).passages(chat), spelled)

    def rows(
        self, passages: list[Passage], encode: Encode | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the ids and labels of each rendered text. `encode` may replace the tokenizer, for speed."""
        return self._offsets.rows(passages, encode or self.tokens.encode)

    def _new_answers(self, has_tools: bool, variables: str) -> Answers:
        dialect = Dialect(self._program(has_tools), json.loads(variables), self.tokens.ids)
        return Answers(dialect, self._controls, self._tokenizer.eos_token)

    def _compiled(self, has_tools: bool) -> Program:
        try:
            # A tokenizer may have another template for chats with tools.
            source = self._tokenizer.get_chat_template(None, [SAMPLE_TOOL] if has_tools else None)
        except ValueError:
            raise TokextError(
                "the tokenizer has no chat template, or no default one. Set one with hf-tokext edit."
            ) from None
        return Program(source, self._tokenizer.special_tokens_map)

    def is_chat(self, ids: list[int]) -> bool:
        """Tells whether the ids hold a role header that the template puts before or after a question."""
        text = self._unspaced(ids) if self._headings else ""
        return any(heading in text for heading in self._headings)

    @cached_property
    def _headings(self) -> list[str]:
        if not self._tokenizer.chat_template:
            return []
        sample = self._answers(False, "{}").dialect.sample([QUESTION], prompting=True)
        before, _, after = (
            self._unspaced(self._encode(part))
            for part in (sample.text if sample else "").partition(QUESTION.text)
        )
        # If only <s> precedes the question, that is no sign of a chat: it opens every text.
        headings = [after] if before in self._unspaced(self._tokenizer.encode("")) else [before, after]
        return [heading for heading in headings if len(heading) >= _MIN_HEADING]

    def _unspaced(self, ids: list[int]) -> str:
        return "".join(self._tokenizer.decode(ids, skip_special_tokens=False).split())


def has_2d_positions(tokenizer: Any) -> bool:
    """Tells whether this is ChatGLM-6B's kind of tokenizer, whose model reads a prompt in both directions."""
    return getattr(getattr(tokenizer, "_settings", None), "positions", None) == "2d"

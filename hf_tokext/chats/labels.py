"""Finds the answers in a chat or a pair, for any tokenizer, by comparing what its template encodes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from jinja2 import TemplateError

from ..errors import TokextError
from ..formats.tokenizer_json import load_backend, replace_step
from ..runtime.tokenizer.settings import BREAK
from ..runtime.tokenizer.splitting import keep_as_text
from ..vocabulary import steps
from .layouts import Chat, Message, filled

#: The label of a token that gets no loss.
IGNORED = -100
#: Stands for a message's text in a trial rendering. It is a private-use character, which no template writes.
_PLACEHOLDER = "\ue000"
#: Such as <think> and <tool_call>. Unless they are special tokens, they are markup that messages may hold.
_TAG = re.compile(r"</?\w+>")
#: A shorter heading, such as ChatGLM2's 答：, also stands in ordinary text.
_MIN_HEADING = 6


class Row(NamedTuple):
    """One training row, in which `labels[i]` follows `ids[:i]`. The model itself does the shifting."""

    ids: list[int]
    labels: list[int]
    #: ChatGLM-6B's two rows of positions, where the ids alone do not tell them.
    positions: Any = None


class Labelled(NamedTuple):
    """The rows of one chat, what its template left out, and the control tokens that were kept as text."""

    rows: list[Row]
    omitted: list[str]
    spelled: list[str]


class Spellings:
    """Finds where text spells any of a set of tokens. Unlike a regular expression, it copes with 100,000."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = frozenset(tokens)
        self._lengths = sorted({len(token) for token in self._tokens})
        starts = sorted({re.escape(token[:2]) for token in self._tokens})
        self._starts = re.compile("|".join(starts) or "(?!)")

    def within(self, value: object) -> Iterator[str]:
        """Yields the tokens that a string spells, or any string in nested lists and dictionaries."""
        if isinstance(value, str):
            at = -1
            while match := self._starts.search(value, at + 1):
                at = match.start()
                yield from (text for size in self._lengths if (text := value[at : at + size]) in self._tokens)
        elif isinstance(value, dict | list | tuple):
            for item in value.items() if isinstance(value, dict) else value:
                yield from self.within(item)


class ChatTemplate:
    """Runs a tokenizer's chat template so that no message yields a control token, unless it is `allowed`."""

    def __init__(self, tokenizer: Any, allowed: Iterable[str]) -> None:
        self._tokenizer, source = tokenizer, str(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        texts = {token.content for token in added}
        #: The added tokens that stand in the template itself.
        self.written = {text for text in Spellings(texts).within(source) if text.strip()}
        # A template may mark its turns with tokens that are not special, as DeepSeek's does with <｜User｜>.
        named = getattr(tokenizer, "chat_control_tokens", None)
        if named is None:
            named = [text for text in self.written if not _TAG.fullmatch(text)]
        self.allowed = _matching(allowed, texts)
        self._guarded = {*named, *(token.content for token in added if token.special)} - self.allowed
        self._spellings = Spellings(self._guarded)

    def spelled(self, chat: Chat) -> list[str]:
        """Lists the control tokens whose text the chat holds, and which therefore stay text."""
        return list(dict.fromkeys(self._spellings.within(chat)))

    def ids(self, chat: Chat, prompting: bool) -> list[int]:
        spelled = self.spelled(chat)
        safe = Chat(*keep_as_text(chat, spelled)) if spelled else chat
        text = self._render(safe, add_generation_prompt=prompting)
        if spelled and self._tokenizer.is_fast:
            return self._guarded_backend.encode(text, add_special_tokens=False).ids
        # Our exact class removes BREAK itself. For any other class in Python, the text is cut there.
        parts = [text] if hasattr(self._tokenizer, "_settings") else text.split(BREAK)
        options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
        return [index for part in parts for index in self._tokenizer.encode(part, **options)]

    @cached_property
    def _guarded_backend(self) -> Any:
        """A copy of the tokenizer's backend that finds the control tokens first, and then removes BREAK."""
        document = json.loads(self._tokenizer.backend_tokenizer.to_str())
        for token in document["added_tokens"]:
            token["normalized"] &= token["content"] not in self._guarded
        normalizers = [replace_step(BREAK, ""), *steps(document["normalizer"])]
        document.update(
            normalizer={"type": "Sequence", "normalizers": normalizers}, padding=None, truncation=None
        )
        return load_backend(json.dumps(document))

    def omitted(self, chat: Chat) -> Iterator[str]:
        """Refuses an answer or a tool call that the template drops, and names other parts that it drops."""
        without_tools = Chat(chat.messages, chat.variables | {"tools": None})
        if chat.variables["tools"] and self._trial(chat) == self._trial(without_tools):
            yield "tools"
        for at in chat.answers():
            yield from self._omitted_of_answer(Chat(chat.messages[: at + 1], chat.variables))

    def _omitted_of_answer(self, chat: Chat) -> Iterator[str]:
        *history, answer = chat.messages
        text = self._render(chat)

        def same(*last: Message) -> bool:
            return text == self._trial(Chat([*history, *last], chat.variables))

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
                yield f"an answer's {field}"

    def wrote(self, ids: list[int]) -> bool:
        """Tells whether the ids hold what the template puts before or after a user's message."""
        if not self._headings:
            return False
        text = self._unspaced(ids)
        return any(heading in text for heading in self._headings)

    @cached_property
    def _headings(self) -> list[str]:
        chat = Chat([{"role": "user", "content": _PLACEHOLDER}], {})
        text = self._trial(chat, add_generation_prompt=True) if self._tokenizer.chat_template else None
        before, _, after = (
            self._unspaced(self._tokenizer.encode(part, add_special_tokens=False))
            for part in (text or "").partition(_PLACEHOLDER)
        )
        # A lone <s> opens every text.
        headings = [after] if before in self._unspaced(self._tokenizer.encode("")) else [before, after]
        return [heading for heading in headings if len(heading) >= _MIN_HEADING]

    def _unspaced(self, ids: list[int]) -> str:
        return "".join(self._tokenizer.decode(ids, skip_special_tokens=False).split())

    def _trial(self, chat: Chat, **options: Any) -> str | None:
        """Renders a chat that was made up for a comparison. It gives None if the template refuses it."""
        try:
            return self._render(chat, **options)
        except TokextError:
            return None

    def _render(self, chat: Chat, **options: Any) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                chat.messages, **chat.variables, **options, tokenize=False
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise TokextError(f"the chat template refuses a conversation: {error}") from None


def _matching(patterns: Iterable[str], tokens: set[str]) -> set[str]:
    """Selects the tokens that the patterns name. In a pattern, * stands for any text."""
    matched = set()
    for pattern in patterns:
        fits = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL).fullmatch
        if not (found := [pattern] if pattern in tokens else list(filter(fits, tokens))):
            raise TokextError(
                f"{pattern} is to be allowed in messages, but the tokenizer has no such token. "
                "Add it with hf-tokext edit."
            )
        matched.update(found)
    return matched


class _Turn(NamedTuple):
    """A conversation up to one answer and the token that ends it."""

    ids: list[int]
    start: int
    #: Whether that token is our eos, because the template wrote none.
    closed_here: bool


class Labeller:
    """Makes rows that have labels on their answers. Messages may hold the `allowed` control tokens."""

    def __init__(self, tokenizer: Any, allowed: Iterable[str] = ()) -> None:
        if tokenizer.eos_token_id is None:
            raise TokextError("the tokenizer has no eos token to end an answer with. Set its eos_token.")
        self._tokenizer = tokenizer
        self._eos: int = tokenizer.eos_token_id
        self.template = ChatTemplate(tokenizer, allowed)
        added = tokenizer.added_tokens_decoder.items()
        special = {index for index, token in added if token.special} | {*tokenizer.all_special_ids}
        content = self.template.allowed - self.template.written
        as_content = {index for index, token in added if token.content in content}
        #: The tokens that may end an answer. An audio code, which belongs to the answer, may not.
        self.controls = frozenset(special - as_content - {tokenizer.unk_token_id} | {self._eos})

    def pair(self, prompt: object, answer: object) -> Row:
        """Encodes a prompt and its answer. The prompt gets the ids that it has at inference."""
        if not (isinstance(prompt, str) and isinstance(answer, str)):
            raise TokextError("a row's prompt or answer is not text. Drop that row, or pass it as messages.")
        tokenizer = self._tokenizer
        first, plain = self._encode(prompt, special=True), self._encode(prompt)
        if has_2d_positions(tokenizer):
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
        """Encodes an answer as the model must write it.

        Encoded alone, the answer could gain a leading space; after the prompt, it could merge with it.
        """
        for before in (prompt, "\n", "0", "\ue000"):
            ids = prompt_ids if before is prompt else self._encode(before)
            joined = self._encode(before + answer)
            if joined[: len(ids)] == ids:
                return joined[len(ids) :]
        return self._encode(answer)

    def chat(self, chat: Chat, last_only: bool = False) -> Labelled:
        """Makes one row, and another for each answer that the template rewrites once it is history."""
        if not self._tokenizer.chat_template:
            raise TokextError(
                "the tokenizer has no chat template. Set one with hf-tokext edit, or pass prompt and answer "
                "columns."
            )
        omitted, answers = list(dict.fromkeys(self.template.omitted(chat))), chat.answers()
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
        return Labelled(rows[::-1], omitted, self.template.spelled(chat))

    def _turn(self, chat: Chat, at: int) -> _Turn:
        history, answer = chat.messages[:at], chat.messages[at]

        def render(*messages: Message, prompting: bool = False) -> list[int]:
            return self.template.ids(chat._replace(messages=list(messages)), prompting)

        ids = render(*history, answer)
        start = _shared_length(render(*history, prompting=True), ids)
        # Tokens that change when the other roles' messages are replaced are context, and get no label.
        others = (m if m["role"] == "assistant" else m | {"content": _PLACEHOLDER} for m in history)
        context = len(ids) - _shared_length(render(*others, answer)[::-1], ids[::-1])
        if start < context:
            # The template writes the history differently once an answer follows, so compare two answers.
            start = _shared_length(render(*history, {"role": "assistant", "content": _PLACEHOLDER}), ids)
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


def has_2d_positions(tokenizer: Any) -> bool:
    """Tells whether this is ChatGLM-6B's kind of tokenizer, whose model reads a prompt in both directions."""
    return getattr(getattr(tokenizer, "_settings", None), "positions", None) == "2d"


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))

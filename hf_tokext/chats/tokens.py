"""Encodes a rendered chat so that only the template can produce control tokens, and message text cannot."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import TokextError
from ..formats.tokenizer_json import load_backend, replace_step
from ..runtime.tokenizer.settings import BREAK
from ..runtime.tokenizer.splitting import keep_as_text
from ..vocabulary import steps
from .chat import Chat

#: Added tokens that messages may hold, unless they are special: tags such as <think>, and terms such as XML.
_TAG_OR_TERM = re.compile(r"</?\w+>|\s*\w.*", re.DOTALL)
#: Templates may build these tokens from a role's name, so a search of their source would miss them.
_ROLE_TOKENS = " ".join(f"<|{role}|>" for role in ("system", "user", "assistant", "tool", "observation"))


class Spellings:
    """Finds occurrences of any of a set of tokens in text. Unlike a regex, it scales to 100,000 tokens."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._tokens = frozenset(tokens)
        self._lengths = sorted({len(token) for token in self._tokens})
        starts = sorted({re.escape(token[:2]) for token in self._tokens})
        self._starts = re.compile("|".join(starts) or "(?!)")

    def within(self, value: object) -> Iterator[str]:
        """Yields the tokens that occur in a string, or in any string within nested lists and dictionaries."""
        if isinstance(value, str):
            at = -1
            while match := self._starts.search(value, at + 1):
                at = match.start()
                yield from (text for size in self._lengths if (text := value[at : at + size]) in self._tokens)
        elif isinstance(value, dict | list | tuple):
            for item in value.items() if isinstance(value, dict) else value:
                yield from self.within(item)


class ChatTokens:
    """A tokenizer's added tokens, as its chat template uses them. Messages may hold the `allowed` ones."""

    def __init__(self, tokenizer: Any, allowed: Iterable[str]) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        self.ids: dict[str, int] = {token.content: index for index, token in added.items()}
        roles = {role: text for role, text in tokenizer.special_tokens_map.items() if isinstance(text, str)}
        source = str(tokenizer.chat_template)
        sources = [source, _ROLE_TOKENS, *(text for role, text in roles.items() if role in source)]
        #: The added tokens that the template writes.
        self.written = {text for text in Spellings(self.ids).within(sources) if text.strip()}
        # A template may mark its turns with tokens that are not special, as DeepSeek's does with <｜User｜>.
        named = getattr(tokenizer, "chat_control_tokens", None)
        if named is None:
            named = [text for text in self.written if not _TAG_OR_TERM.fullmatch(text)]
        self.special = {token.content for token in added.values() if token.special}
        controls = self.special.union(named)
        permitted = _matching(allowed, set(self.ids))
        self._guarded = controls - permitted
        self._spellings = Spellings(self._guarded)
        #: The control tokens that may end an answer. A token that messages may hold, such as an audio code,
        #: does not.
        self.controls = (controls - (permitted - self.written) - {tokenizer.unk_token}) & self.ids.keys()
        self.controls.add(tokenizer.eos_token)
        self.ids[tokenizer.eos_token] = tokenizer.eos_token_id

    def guarded(self, chat: Chat) -> tuple[Chat, list[str]]:
        """Escapes each control token in the chat's text by inserting BREAK. Also returns the tokens found."""
        texts = "\0".join([message.text for message in chat.messages])
        others = [message[3:] for message in chat.messages if not message.is_plain]
        found = self._spellings.within([texts, others, chat.tools, chat.variables])
        if spelled := list(dict.fromkeys(found)):
            chat = Chat.unpacked(keep_as_text(chat.packed(), spelled))
        return chat, spelled

    def encode(self, texts: list[str]) -> list[np.ndarray]:
        return [np.array(self._ids(text), np.int32) for text in texts]

    def _ids(self, text: str) -> list[int]:
        if BREAK in text and self._tokenizer.is_fast:
            return list(self._guarded_backend.encode(text, add_special_tokens=False).ids)
        # GLMTokenizer removes the escape character BREAK itself. For other slow tokenizers, split the text at
        # it.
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

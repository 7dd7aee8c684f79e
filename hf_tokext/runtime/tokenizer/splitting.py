"""Splits text at control and added tokens, so that SentencePiece or tiktoken sees only the text between."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from .engines import SPACE, SentencePieceEngine, TiktokenEngine
from .settings import BREAK, AddedToken, ClassSettings


class TokenFinder:
    """Finds added tokens as tokenizers does: leftmost, then longest. `tokens` is keyed by their text."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        self._tokens = tokens
        # A single regex of all tokens would try each in turn, which is too slow for a long list. Index them
        # by their first character instead.
        lengths = defaultdict(set)
        for text in tokens:
            lengths[text[0]].add(len(text))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}
        self._next_start = re.compile(f"[{re.escape(''.join(lengths))}]" if lengths else r"\A(?!)").search

    def find(self, text: str) -> Iterator[tuple[int, int, AddedToken]]:
        """Yields the start and the end of each token in the text, and the token."""
        end = 0
        while match := self._next_start(text, end):
            start, end = match.span()
            for length in self._lengths[match[0]]:
                spelling = text[start : start + length]
                if token := self._tokens.get(spelling):
                    end = start + len(spelling)
                    neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
                    if not (token.single_word and any(map(_is_word_character, neighbours))):
                        yield start, end, token
                    break

    def split(self, text: str) -> Iterator[str | int]:
        """Yields the tokens' ids and the text between them, after applying lstrip and rstrip."""
        done, strip = 0, False
        for start, end, token in self.find(text):
            before = text[done:start].lstrip() if strip else text[done:start]
            yield before.rstrip() if token.lstrip else before
            yield token.id
            done, strip = end, token.rstrip
        yield text[done:].lstrip() if strip else text[done:]


def _is_word_character(character: str) -> bool:
    """Tests for a word character as tokenizers does. Python's `re` omits combining marks and joiners."""
    category = unicodedata.category(character)
    return category[0] in "LM" or category in ("Nd", "Nl", "Pc") or character in "\u200c\u200d"


class Splitter:
    """Encodes text that may hold added tokens.

    Text after a control token is encoded as a separate text, and may get SentencePiece's leading space. No
    space is added or removed around a non-special added token.
    """

    def __init__(
        self,
        engine: SentencePieceEngine | TiktokenEngine,
        settings: ClassSettings,
        added: Iterable[AddedToken],
    ) -> None:
        self._engine = engine
        self._settings = settings
        self._scheme = settings.prefix_scheme if settings.dummy_prefix else "always"
        tokens = list(added)
        words = {self._spaced(token.text): token for token in tokens if not token.special}
        self._controls = TokenFinder({token.text: token for token in tokens if token.special})
        self._words = TokenFinder(words) if words else None

    def encode(self, texts: list[str], *, controls: bool = True) -> list[list[int]]:
        """Returns the ids of each text. Without `controls`, text that spells a control token stays text."""
        find = self._controls.find
        always_cut = self._words or self._scheme == "never"
        cut = {
            row: list(self._parts(text, controls))
            for row, text in enumerate(texts)
            if always_cut or BREAK in text or (controls and any(find(text)))
        }
        if not cut:
            return self._engine.encode(texts)
        rows = [cut.get(row, [text]) for row, text in enumerate(texts)]
        parts = list(chain.from_iterable(rows))
        plain = iter(self._engine.encode([part for part in parts if isinstance(part, str)]))
        inner = [part[0] for part in parts if isinstance(part, tuple)]
        verbatim = iter(self._engine.encode(inner, verbatim=True) if inner else ())

        def joined(row: list[str | tuple[str] | int]) -> list[int]:
            ids: list[int] = []
            for part in row:
                ids += [part] if isinstance(part, int) else next(plain if isinstance(part, str) else verbatim)
            return ids

        return list(map(joined, rows))

    def _parts(self, text: str, controls: bool) -> Iterator[str | tuple[str] | int]:
        """Yields token ids, separate texts, and 1-tuples of text to encode verbatim, with no dummy prefix."""
        for place, part in enumerate(self._controls.split(text) if controls else [text]):
            if isinstance(part, int):
                yield part
            elif part:
                plain = str(part).replace(BREAK, "")
                prefixed = self._scheme == "always" or (self._scheme == "first" and not place)
                yield from self._around_words(plain) if prefixed else self._unprefixed(plain)

    def _unprefixed(self, text: str) -> Iterator[tuple[str] | int]:
        text = self._spaced(text)
        if self._settings.collapses_spaces:
            text = re.sub(" +", " ", text).rstrip(" ")
        for part in self._words.split(text) if self._words else [text]:
            yield part if isinstance(part, int) else (part,)

    def _around_words(self, text: str) -> Iterator[str | tuple[str] | int]:
        if self._words is None:
            yield text
            return
        spaced = self._spaced(text)
        if self._settings.collapses_spaces:
            spaced = re.sub(r"\A (?! )|(?<! ) \Z", "", spaced)
        start, end, _ = next(self._words.find(spaced), (None, None, None))
        # A text that starts with an added word gets no dummy prefix, unless that word starts with a space and
        # more text follows. Decoding drops one leading space, which must then be the dummy.
        dummy = self._settings.dummy_prefix and not (start == 0 and (spaced[0] != " " or end == len(spaced)))
        parts = list(self._words.split(f" {spaced}" if dummy else spaced))
        if dummy and parts[0]:
            # The dummy prefix is written as ▁, since a plain space could become part of a <|blank_N|>.
            parts[0] = SPACE + str(parts[0])[1:]
        if len(parts) == 1:
            yield text
        else:
            yield from (part if isinstance(part, int) else (part,) for part in parts)

    def _spaced(self, text: str) -> str:
        if self._settings.nfc:
            return unicodedata.normalize("NFC", text)
        return text.replace(SPACE, " ") if isinstance(self._engine, SentencePieceEngine) else text


def keep_as_text(value: Any, controls: Iterable[str]) -> Any:
    """Copies nested lists and dicts, inserting BREAK into each of the `controls` so that it stays text."""
    start = re.compile("(?=" + ("|".join(map(re.escape, controls)) or "(?!)") + ").", re.DOTALL)

    def broken(item: object) -> object:
        if isinstance(item, str):
            return start.sub(rf"\g<0>{BREAK}", item)
        if isinstance(item, dict):
            return {broken(key): broken(entry) for key, entry in item.items()}
        if isinstance(item, (list, tuple)):
            return [broken(entry) for entry in item]
        return item

    return broken(value)

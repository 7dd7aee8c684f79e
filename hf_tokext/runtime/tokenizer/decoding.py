"""Decodes ids to text through a table of each id's bytes, for the slow and the fast class alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from .engines import SPACE, placeholders, to_bytes
from .settings import AddedToken, ClassSettings

_BYTE = re.compile("<0x([0-9A-F]{2})>")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SHORT_ROW = 32


class Decoder(dict):
    """Maps each id to its bytes, on first use. Skipped tokens, image tokens and unknown ids give no bytes."""

    def __init__(
        self,
        piece: Callable[[int], str],
        size: int,
        settings: ClassSettings,
        added: Iterable[AddedToken],
        hidden: Iterable[int],
        native: Callable[[Sequence[int]], bytes] | None = None,
    ) -> None:
        """`native` is tiktoken's decoder, which is faster than the table but raises for an added token."""
        self._piece = piece
        self._size = size
        self._settings = settings
        self._whitespace = {name: text for text, name in placeholders(settings.max_blank).items()}
        self._spaced: set[int] = set()
        self._trims = settings.prefix_scheme != "never" and (
            settings.dummy_prefix or settings.collapses_spaces
        )
        for token in added:
            if not (token.special or settings.byte_level):
                self[token.id] = self._spell(token.id, token.text)
            # An added token that is also a byte-level piece must still decode as that piece.
            elif token.special or token.id >= size or not self._is_piece(token.id):
                self[token.id] = token.text.encode()
        self.update(dict.fromkeys(hidden, b""))
        self._own = frozenset(self)
        self._native = native
        if any(self._native_bytes([index]) not in (None, self[index]) for index in self._own):
            self._native = None

    def _is_piece(self, index: int) -> bool:
        """Says whether the engine has this id. An added word can leave a gap in tiktoken's ranks."""
        try:
            self._piece(index)
        except KeyError:
            return False
        return True

    def _native_bytes(self, ids: Sequence[int]) -> bytes | None:
        try:
            return self._native(ids) if self._native else None
        except (KeyError, OverflowError):
            return None

    def _bytes(self, ids: Sequence[int]) -> bytes:
        if self._native and len(ids) > _SHORT_ROW:
            # The native decoder rejects control tokens, so those at the two ends go through the table.
            start, end = 0, len(ids)
            while start < end and ids[start] in self._own:
                start += 1
            while start < end and ids[end - 1] in self._own:
                end -= 1
            if (middle := self._native_bytes(ids[start:end])) is not None:
                return self._from_table(ids[:start]) + middle + self._from_table(ids[end:])
        return self._from_table(ids)

    def _from_table(self, ids: Sequence[int]) -> bytes:
        return b"".join(map(self.__getitem__, ids))

    def __missing__(self, index: int) -> bytes:
        if not self._settings.image_tokens <= index < self._size:
            return b""
        piece = self._piece(int(index))
        self[index] = to_bytes(piece) if self._settings.byte_level else self._spell(index, piece)
        return self[index]

    def _spell(self, index: int, piece: str) -> bytes:
        if byte := _BYTE.fullmatch(piece):
            return bytes.fromhex(byte[1])
        if piece.startswith(SPACE):
            self._spaced.add(index)
        return self._whitespace.get(piece, piece.replace(SPACE, " ")).encode()

    def decode(self, ids: Sequence[int], errors: str = "replace") -> str:
        raw = self._bytes(ids)
        if raw[:1] == b" " and self._trims:
            raw = raw[self._dummy_spaces(ids) :]
        try:
            return raw.decode()
        except UnicodeDecodeError:
            if self._settings.byte_level or errors != "replace":
                return raw.decode(errors=errors)
            # SentencePiece writes U+FFFD for each invalid byte; Python would write one for a whole sequence.
            return _STRAY_BYTE.sub("\ufffd", raw.decode(errors="surrogateescape"))

    def _dummy_spaces(self, ids: Sequence[int]) -> int:
        """Counts the leading spaces that SentencePiece drops: one, or all if it collapses spaces."""
        count = 0
        for index in ids:
            if self[index]:
                count += index in self._spaced
                if not (self._settings.collapses_spaces and self[index] == b" "):
                    break
        return count

"""Encodes text to a vocabulary's exact ids without transformers, which takes seconds to import."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import regex

from ..runtime.tokenizer.splitting import Splitter
from ..vocabulary import Vocabulary, runtime_settings
from .pipeline import template_probe
from .tokenizer_json import load_backend, tokenizer_json


def flat(rows: Iterable[Iterable[int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int32)


def backend_ids(backend: Any, texts: list[str], *, one_thread: bool) -> list[list[int]]:
    """Encodes with tokenizers. It has no limit on threads, so `one_thread` sends batches of one text."""
    batches = [[text] for text in texts] if one_thread else [texts]
    return [
        row.ids for batch in batches for row in backend.encode_batch_fast(batch, add_special_tokens=False)
    ]


class Encoder:
    """Encodes with the library that a vocabulary was made for, without adding bos, eos or the like.

    Args:
        vocabulary: Whose ids to give.
        one_thread: Whether to stay on the calling thread.
        added_tokens: Which added tokens are matched in a text: "none", the "words" (those that are not
            control tokens), or "all".
        backend: The loaded tokenizer.json of a vocabulary that is one, to save loading it again.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        one_thread: bool = False,
        added_tokens: Literal["none", "words", "all"] = "none",
        backend: Any = None,
    ) -> None:
        self.vocabulary, self.added_tokens, self._one_thread = vocabulary, added_tokens, one_thread
        self.engine, self.backend = vocabulary.model.open_engine(vocabulary), backend
        if self.engine is not None:
            self.engine.one_thread = one_thread
            if added_tokens != "none":
                self._splitter = Splitter(self.engine, runtime_settings(vocabulary), vocabulary.added)
        elif added_tokens == "none":
            self.backend = load_backend(tokenizer_json(replace(vocabulary, added=())))
        else:
            self.backend = backend or load_backend(tokenizer_json(vocabulary, for_our_code=True))
            self.backend.encode_special_tokens = added_tokens == "words"

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self.backend is not None:
            return backend_ids(self.backend, texts, one_thread=self._one_thread)
        if self.added_tokens == "none":
            return self.engine.encode(texts)
        return self._splitter.encode(texts, controls=self.added_tokens == "all")

    def encode_words(self, texts: list[str]) -> tuple[list[list[int]], np.ndarray]:
        """Returns each text's ids, and the word starts as positions in the concatenation of those ids."""
        if self.backend is not None:
            batches = [[text] for text in texts] if self._one_thread else [texts]
            found = [
                e for batch in batches for e in self.backend.encode_batch(batch, add_special_tokens=False)
            ]
            words = flat([encoding.word_ids for encoding in found])
            return [encoding.ids for encoding in found], np.flatnonzero(np.diff(words)) + 1
        rows, pattern = self.encode(texts), self.vocabulary.model.pattern
        if not pattern:
            return rows, np.zeros(0, np.int64)
        find = regex.compile(pattern).finditer
        word_ends = np.cumsum([len(word[0].encode()) for text in texts for word in find(text)])
        return rows, np.flatnonzero(np.isin(np.cumsum(self._piece_sizes[flat(rows)]), word_ends)) + 1

    @cached_property
    def _piece_sizes(self) -> np.ndarray:
        return np.array([len(piece.text) for piece in self.vocabulary.entries])

    def ends(self) -> tuple[list[int], list[int]]:
        """Returns the ids that the tokenizer puts before and after one text."""
        encoding = template_probe(self.vocabulary).encode("$A")
        cut = encoding.sequence_ids.index(0)
        return encoding.ids[:cut], encoding.ids[cut + 1 :]

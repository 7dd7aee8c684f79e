"""Lets xgrammar, which constrains the output of vLLM and SGLang, read the vocabulary correctly.

xgrammar guesses how tokens are spelled from a few probing calls. The answers that it needs would be wrong for
other callers, so they are given only when the call comes from xgrammar itself.
"""

from __future__ import annotations

import sys
from typing import Any

from .call import CallMixin
from .engines import placeholders

#: How many stack frames are searched for xgrammar, since subclasses and wrappers add frames.
_CALLER_DEPTH = 5


def _called_by_xgrammar() -> bool:
    frame: Any = sys._getframe(1)
    for _ in range(_CALLER_DEPTH):
        frame = frame and frame.f_back
        if frame and frame.f_globals.get("__name__") == "xgrammar.tokenizer_info":
            return True
    return False


class GrammarMixin(CallMixin):
    def __getattr__(self, name: str) -> Any:
        """Exposes `sp_model` or `tokenizer`, by which xgrammar tells SentencePiece from tiktoken."""
        if name in ("sp_model", "tokenizer") and not self.is_fast:
            if name == "sp_model" and self._settings.marks_spaces:
                return self._engine.native
            # Other libraries treat any object with a `tokenizer` attribute as a processor, so only xgrammar
            # may see it.
            if name == "tokenizer" and self._settings.byte_level and _called_by_xgrammar():
                return self._engine.native
            # WordTokenizer spells its tokens as SentencePiece does, so xgrammar should treat it the same way.
            library = sys.modules.get("sentencepiece")
            if name == "sp_model" and not self._settings.byte_level and library and _called_by_xgrammar():
                return library.SentencePieceProcessor()
        return super().__getattr__(name)

    def encode(self, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
        # xgrammar treats a vocabulary as byte-level only if the first token for " " is Ġ. GLM-4's would be
        # [gMASK].
        if isinstance(text, str) and text == " " and _called_by_xgrammar():
            options["add_special_tokens"] = False
        return super().encode(text, text_pair, *args, **options)

    def _vocab_for_caller(self, vocab: dict[str, int]) -> dict[str, int]:
        """For xgrammar, spells ChatGLM-6B's placeholders as whitespace and leaves out its image tokens.

        xgrammar would otherwise take <n> and <image_0> for literal text.
        """
        if not self._settings.max_blank or not _called_by_xgrammar():
            return vocab
        spaces = {name: text for text, name in placeholders(self._settings.max_blank).items()}
        first = self._settings.image_tokens
        return {spaces.get(token, token): index for token, index in vocab.items() if index >= first}

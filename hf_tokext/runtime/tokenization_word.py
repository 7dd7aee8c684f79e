"""The file that AutoTokenizer loads. Written by hf-tokext, and needs no installed copy of it."""

# ruff: noqa: F401
# From a local folder, transformers 4 copies only the files that this one imports directly.
from __future__ import annotations

from typing import Any

from .glm_calling import CallMixin
from .glm_chat import ChatMixin
from .glm_compat import ChatFallback
from .glm_decoding import Decoder
from .glm_engines import SPACE
from .glm_exact import GLMTokenizer
from .glm_inputs import pad_columns
from .glm_members import SPTokenizer
from .glm_saving import save_files
from .glm_settings import WORDS_FILE
from .glm_splitting import Splitter
from .glm_tokens import TokensMixin
from .word_engine import WordEngine
from .word_features import features
from .word_lexicon import Lexicon
from .word_models import parse_segmenter
from .word_neural import Neural
from .word_segmenter import Segmenter
from .word_tagging import CRF
from .word_text import Text


class WordTokenizer(GLMTokenizer):
    """Segments a text, and gives each word its id. The config's `requires` names the packages for that."""

    vocab_files_names = {"vocab_file": WORDS_FILE}  # noqa: RUF012

    def _open_engine(self) -> Any:
        return WordEngine(self._model or b"")

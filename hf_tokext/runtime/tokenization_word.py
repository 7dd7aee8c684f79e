"""A tokenizer of whole words. Written by hf-tokext, and needs no installed copy of it.

For whoever must decide whether to trust this file:

- It imports the standard library, transformers, tokenizers and numpy, and regex. When they are first
  needed, it imports rjieba or torch for the segmenter, and jinja2 for chat templates on transformers 4.33.
  Its base class can also import sentencepiece and tiktoken, which a tokenizer of words never asks for.
- It reads the tokenizer's files in this folder: tokenizer_config.json and words.npz.
- It writes only when you call save_pretrained or save_vocabulary, and only in the folder that you name. There
  it also removes an earlier tokenizer's files that would overrule the new ones.
- A few methods look at the module name of their caller, to answer xgrammar's probes (see `grammars` below).
- It opens no connection of its own, starts no process and unpickles nothing. With push_to_hub=True, it calls
  transformers' own push_to_hub.
"""

from __future__ import annotations

from typing import Any

from .segmenters.word_engine import WordEngine
from .tokenizer.exact import GLMTokenizer
from .tokenizer.settings import WORDS_FILE


class WordTokenizer(GLMTokenizer):
    """Segments a text, and gives each word its id. The config's `requires` names the packages for that."""

    vocab_files_names = {"vocab_file": WORDS_FILE}  # noqa: RUF012

    def _open_engine(self) -> Any:
        return WordEngine(self._model or b"")

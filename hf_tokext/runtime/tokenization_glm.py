"""The tokenizer classes. Written by hf-tokext, and needs no installed copy of it.

For whoever must decide whether to trust this file:

- It imports the standard library, transformers, tokenizers and numpy. When they are first needed, it
  imports sentencepiece or tiktoken for the model file, and jinja2 for chat templates on transformers 4.33.
- It reads the tokenizer's files in this folder: tokenizer_config.json, tokenizer.model and tokenizer.json.
- It writes only when you call save_pretrained or save_vocabulary, and only in the folder that you name. There
  it also removes an earlier tokenizer's files that would overrule the new ones.
- A few methods look at the module name of their caller, to answer xgrammar's probes (see `grammars` below).
- It opens no connection of its own, starts no process and unpickles nothing. With push_to_hub=True, it calls
  transformers' own push_to_hub.
"""

from .tokenizer.exact import GLMTokenizer
from .tokenizer.fast import GLMTokenizerFast

__all__ = ["GLMTokenizer", "GLMTokenizerFast"]

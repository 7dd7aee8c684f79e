"""Shortcuts between a Vocabulary, a folder and a loaded tokenizer."""

from hf_tokext.reading.read import read_vocabulary
from hf_tokext.writing.classes import exact_tokenizer
from hf_tokext.writing.write import TokenizerOutput


def load_tokenizer(source, *, family=None):
    """A transformers tokenizer with the exact ids of any source."""
    return exact_tokenizer(read_vocabulary(source, family=family, words=True))


def write_folder(vocabulary, output, *, command):
    with TokenizerOutput(output, command, overwrite=False) as target:
        return target.write(vocabulary)

"""Shortcuts between a Vocabulary, a folder and a loaded tokenizer."""

import json

from hf_tokext.reading.read import read_vocabulary
from hf_tokext.writing import staging
from hf_tokext.writing.classes import exact_tokenizer
from hf_tokext.writing.write import TokenizerOutput


def load_tokenizer(source, *, family=None):
    """A transformers tokenizer with the exact ids of any source."""
    return exact_tokenizer(read_vocabulary(source, family=family, words=True))


def write_folder(vocabulary, output, *, command):
    with TokenizerOutput(output, command, overwrite=False) as target:
        return target.write(vocabulary)


def lose_merges_on_writing(monkeypatch):
    """Makes the writer lay out a tokenizer.json with no merges, which its check must refuse."""
    files = staging.folder_files

    def without_merges(*arguments):
        made = files(*arguments)
        document = json.loads(made["tokenizer.json"])
        document["model"]["merges"] = []
        return {**made, "tokenizer.json": json.dumps(document).encode()}

    monkeypatch.setattr(staging, "folder_files", without_merges)

"""Keeps a tokenizer with the weights that it belongs to."""

from collections.abc import Iterator
from pathlib import Path

from ..files.reading import peek_json
from ..vocabulary import Vocabulary
from .filenames import MODEL_CONFIG_FILE, declared_rows
from .findings import Finding

MODEL = "model"


def model_findings(folder: Path, vocabulary: Vocabulary, shown: str) -> Iterator[Finding]:
    rows = declared_rows(peek_json(folder / MODEL_CONFIG_FILE))
    if rows is None:
        return
    sizes = f"The tokenizer has {len(vocabulary):,} tokens and the model {rows:,} rows."
    if rows < len(vocabulary):
        cure = "Give it the rows with `hf-tokext adapt MODEL TOKENIZER -o DIR`."
        yield Finding(MODEL, "fail", f"{sizes} {cure}")
    else:
        yield Finding(MODEL, "ok", sizes)

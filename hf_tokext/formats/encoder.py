"""Exact ids without transformers, which takes seconds to import."""

from dataclasses import replace
from typing import Any

from ..runtime.glm_engines import open_engine
from ..runtime.glm_settings import WORDS_FILE
from ..runtime.word_engine import WordEngine
from ..vocabulary import PipelineModel, Vocabulary, WordModel
from .folder import model_bytes, runtime_settings
from .pipeline import load_backend
from .words import segmenter_faults


def model_engine(vocabulary: Vocabulary) -> Any:
    """Of any vocabulary that is more than a tokenizer.json."""
    if isinstance(vocabulary.model, WordModel):
        with segmenter_faults(WORDS_FILE):
            return WordEngine(model_bytes(vocabulary))
    return open_engine(model_bytes(vocabulary), runtime_settings(vocabulary))


class Encoder:
    """The vocabulary's own engine on plain text: it adds no control token and recognises none."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._backend = None
        if isinstance(vocabulary.model, PipelineModel):
            self._backend = load_backend(model_bytes(replace(vocabulary, added=())).decode())
        else:
            self._engine = model_engine(vocabulary)

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._backend is None:
            return self._engine.encode(texts)
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

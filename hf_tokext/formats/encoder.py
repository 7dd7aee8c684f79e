"""Exact ids without transformers, which takes seconds to import."""

from dataclasses import replace
from typing import Any

from ..runtime.segmenters.word_engine import WordEngine
from ..runtime.tokenizer.engines import open_engine
from ..runtime.tokenizer.settings import WORDS_FILE
from ..vocabulary import PipelineModel, Vocabulary, WordModel
from .pipeline import load_backend
from .serialise import model_bytes, runtime_settings
from .word_model import segmenter_faults


def model_engine(vocabulary: Vocabulary, *, one_thread: bool = False) -> Any:
    """Of any vocabulary that is more than a tokenizer.json."""
    if isinstance(vocabulary.model, WordModel):
        with segmenter_faults(WORDS_FILE):
            return WordEngine(model_bytes(vocabulary))
    engine = open_engine(model_bytes(vocabulary), runtime_settings(vocabulary))
    engine.one_thread = one_thread
    return engine


def backend_ids(backend: Any, texts: list[str], *, one_thread: bool) -> list[list[int]]:
    """tokenizers limits its threads only for the whole process, but a batch of one stays on this thread."""
    batches = [[text] for text in texts] if one_thread else [texts]
    return [
        row.ids for batch in batches for row in backend.encode_batch_fast(batch, add_special_tokens=False)
    ]


class Encoder:
    """The vocabulary's own engine on plain text: it adds no control token and recognises none."""

    def __init__(self, vocabulary: Vocabulary, *, one_thread: bool = False) -> None:
        self._backend, self._one_thread = None, one_thread
        if isinstance(vocabulary.model, PipelineModel):
            self._backend = load_backend(model_bytes(replace(vocabulary, added=())).decode())
        else:
            self._engine = model_engine(vocabulary, one_thread=one_thread)

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self._backend is None:
            return self._engine.encode(texts)
        return backend_ids(self._backend, texts, one_thread=self._one_thread)

"""A Vocabulary as the model file and the settings that its engine needs."""

from ..folders.families import engine_name
from ..runtime.tokenizer.settings import ClassSettings
from ..vocabulary import PipelineModel, RanksModel, SentencePieceModel, Vocabulary, WordModel
from .ranks import ranks_bytes
from .sentencepiece import sentencepiece_bytes
from .tokenizer_json import needed_flags, tokenizer_json
from .word_model import words_bytes


def model_bytes(vocabulary: Vocabulary) -> bytes:
    """The file that decides the ids."""
    if isinstance(vocabulary.model, PipelineModel):
        return tokenizer_json(vocabulary).encode()
    if isinstance(vocabulary.model, WordModel):
        return words_bytes(vocabulary)
    return (ranks_bytes if isinstance(vocabulary.model, RanksModel) else sentencepiece_bytes)(vocabulary)


def runtime_settings(vocabulary: Vocabulary) -> ClassSettings:
    model, conventions = vocabulary.model, vocabulary.conventions
    return ClassSettings(
        engine=engine_name(vocabulary),
        family=conventions.family,
        single=list(conventions.single),
        pair=list(conventions.pair),
        pattern=model.pattern if isinstance(model, RanksModel) else None,
        dummy_prefix=isinstance(model, SentencePieceModel) and model.dummy_prefix,
        collapses_spaces=isinstance(model, SentencePieceModel) and model.collapses_spaces,
        needs=needed_flags(vocabulary),
        **conventions.behaviour,
    )

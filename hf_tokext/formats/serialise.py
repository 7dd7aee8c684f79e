"""A Vocabulary as the model file and the settings that its engine needs."""

from ..runtime.tokenizer.settings import ClassSettings
from ..vocabulary import Vocabulary


def model_bytes(vocabulary: Vocabulary) -> bytes:
    """The file that decides the ids."""
    return vocabulary.model.serialise(vocabulary)


def runtime_settings(vocabulary: Vocabulary) -> ClassSettings:
    model, conventions = vocabulary.model, vocabulary.conventions
    return ClassSettings(
        engine=model.engine,
        family=conventions.family,
        single=list(conventions.single),
        pair=list(conventions.pair),
        pattern=model.pattern,
        dummy_prefix=model.dummy_prefix,
        collapses_spaces=model.collapses_spaces,
        needs=model.needed_flags(),
        **conventions.behaviour,
    )

"""The kinds of model, and the file formats that are read into them. A new one of either is listed here."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json
from ..vocabulary import Model, Vocabulary
from .pipeline import PipelineModel, parse_pipeline
from .ranks import RanksModel, is_ranks, parse_ranks
from .sentencepiece import SentencePieceModel, parse_sentencepiece
from .word_model import WordModel, parse_words

KINDS: tuple[type[Model], ...] = (SentencePieceModel, RanksModel, PipelineModel, WordModel)

#: For files other than JSON: a test of the path and the content, and the parser. The first match reads it.
_READERS: tuple[tuple[Callable[[Path, bytes], bool], Callable[[bytes], Vocabulary]], ...] = (
    (lambda path, data: path.name == WordModel.file_name, parse_words),
    (lambda path, data: is_ranks(data), parse_ranks),
    (lambda path, data: True, parse_sentencepiece),
)


def kind_named(engine: object) -> type[Model]:
    for kind in KINDS:
        if kind.engine == engine:
            return kind
    raise TokextError(f"this release knows no model of the kind {engine!r}. Upgrade hf-tokext.")


def read_model_file(path: Path) -> tuple[Vocabulary, dict[str, Any]]:
    """The vocabulary, and the file's JSON if it is a tokenizer.json."""
    if path.suffix.lower() == ".json" and path.name != WordModel.file_name:
        document = read_json(path)
        with blamed_on(path):
            return parse_pipeline(document), document
    data = read_bytes(path)
    with blamed_on(path):
        return next(parse for matches, parse in _READERS if matches(path, data))(data), {}


@contextmanager
def blamed_on(place: object) -> Iterator[None]:
    """Puts `place` before an error's message, and turns the errors of malformed JSON into ours."""
    try:
        yield
    except TokextError as error:
        raise TokextError(f"{place}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TokextError(
            f"{place}: a config entry has the wrong form ({error!r}). Restore the original JSON files."
        ) from error

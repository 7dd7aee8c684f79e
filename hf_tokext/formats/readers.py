"""Chooses the parser for a model file. A new kind of model or file format is added here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json
from ..vocabulary import Model, Vocabulary
from .pipeline import PipelineModel, parse_pipeline
from .ranks import RanksModel, is_ranks, is_tekken, parse_ranks, parse_tekken
from .sentencepiece import SentencePieceModel, parse_sentencepiece
from .word_model import WordModel, parse_words

KINDS: tuple[type[Model], ...] = (SentencePieceModel, RanksModel, PipelineModel, WordModel)

#: The list of supported formats, for error messages.
READABLE = (
    "We read tokenizer.json, SentencePiece models, tiktoken ranks, tekken.json, vocab.json with merges.txt, "
    "and BERT's vocab.txt."
)
_UNREADABLE = f"and not in a tokenizer format that we read. {READABLE} Pass one of those, or its folder."
#: The first bytes of files that are often passed by mistake.
_OTHER_FORMATS = {
    b"GGUF": "a GGUF file",
    b"PK\x03\x04": "a ZIP archive or a PyTorch file",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1": "a Parquet file",
    b"\x80": "a Python pickle",
}
_FAILED_OR_MODEL = (b"\n", b"<!doctype", b"<html", b"version https://git-lfs")


def kind_named(engine: object) -> type[Model]:
    for kind in KINDS:
        if kind.engine == engine:
            return kind
    raise TokextError(f"this release knows no model of the kind {engine!r}. Upgrade hf-tokext.")


def read_model_file(path: Path) -> tuple[Vocabulary, dict[str, Any]]:
    """Returns the vocabulary, and the file's JSON if it is a tokenizer.json."""
    if path.suffix.lower() == ".json":
        document = read_json(path)
        with blamed_on(path):
            if is_tekken(document):
                return parse_tekken(document), {}
            if not isinstance(document.get("model"), dict):
                raise TokextError(f"a JSON file, {_UNREADABLE}")
            return parse_pipeline(document), document
    is_words = path.name == WordModel.file_name
    if not is_words and (kind := _other_kind(path)):
        raise TokextError(f"{path}: {kind}, {_UNREADABLE}")
    data = read_bytes(path)
    parse = parse_words if is_words else parse_ranks if is_ranks(data) else parse_sentencepiece
    with blamed_on(path):
        return parse(data), {}


def _other_kind(path: Path) -> str | None:
    """Names the type of a file that was passed by mistake, or returns None if it may be a model file."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return None  # `read_bytes` will report this error.
    if head[8:10] == b'{"':
        return "a safetensors file"
    known = next((kind for start, kind in _OTHER_FORMATS.items() if head.startswith(start)), None)
    # A SentencePiece model starts with a newline. An error page or an LFS pointer is a failed download of a
    # model file, for which a later error has better advice.
    if (
        known
        or not head
        or is_ranks(head)
        or head.lstrip(b"\xef\xbb\xbf").lower().startswith(_FAILED_OR_MODEL)
    ):
        return known
    return "a file of another kind" if b"\0" in head else "a text file"


@contextmanager
def blamed_on(place: object) -> Iterator[None]:
    """Prefixes an error's message with `place`, and turns errors from malformed JSON into TokextError."""
    try:
        yield
    except TokextError as error:
        error.args = (f"{place}: ", *error.args)
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TokextError(
            f"{place}: a config entry has the wrong form ({error!r}). Restore the original JSON files."
        ) from error

"""The kinds of model, and the file formats that are read into them. A new one of either is listed here."""

from collections.abc import Callable, Iterator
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

#: For the message about a file of any other format.
READABLE = (
    "We read tokenizer.json, SentencePiece models, tiktoken ranks, tekken.json, vocab.json with merges.txt, "
    "and BERT's vocab.txt."
)
#: The first bytes of files that are often passed by mistake.
_OTHER_FORMATS = {
    b"GGUF": "a GGUF file",
    b"PK\x03\x04": "a ZIP archive or a PyTorch file",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1": "a Parquet file",
    b"\x80": "a Python pickle",
}
_FAILED_OR_MODEL = (b"\n", b"<!doctype", b"<html", b"version https://git-lfs")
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
    """Returns the vocabulary, and the file's JSON if it is a tokenizer.json."""
    if path.suffix.lower() == ".json" and path.name != WordModel.file_name:
        document = read_json(path)
        with blamed_on(path):
            if is_tekken(document):
                return parse_tekken(document), {}
            if not isinstance(document.get("model"), dict):
                raise _other_format("a JSON file")
            return parse_pipeline(document), document
    with blamed_on(path):
        if kind := _other_kind(path):
            raise _other_format(kind)
    data = read_bytes(path)
    with blamed_on(path):
        return next(parse for matches, parse in _READERS if matches(path, data))(data), {}


def _other_format(kind: str) -> TokextError:
    return TokextError(
        f"{kind}, and not in a tokenizer format that we read. {READABLE} Pass one of those, or its folder."
    )


def _other_kind(path: Path) -> str | None:
    """Returns what the file is, if its start shows that it is no model file, whether whole or cut short."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return None  # read_bytes explains it.
    if path.name == WordModel.file_name or is_ranks(head):
        return None
    if head[8:10] == b'{"':
        return "a safetensors file"
    known = next((kind for start, kind in _OTHER_FORMATS.items() if head.startswith(start)), None)
    # A SentencePiece model starts with a newline. An error page and an LFS pointer are failed downloads.
    if known or not head or head.lstrip(b"\xef\xbb\xbf").lower().startswith(_FAILED_OR_MODEL):
        return known
    return "a file of another kind" if b"\0" in head else "a text file"


@contextmanager
def blamed_on(place: object) -> Iterator[None]:
    """Puts `place` before an error's message, and turns the errors of malformed JSON into ours."""
    try:
        yield
    except TokextError as error:
        error.args = (f"{place}: ", *error.args)
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TokextError(
            f"{place}: a config entry has the wrong form ({error!r}). Restore the original JSON files."
        ) from error

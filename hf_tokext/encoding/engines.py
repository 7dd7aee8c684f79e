"""The native engines, each as a function from texts to rows of ids, and which of them suit a vocabulary."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import psutil
import pyarrow as pa

from ..errors import TokextError
from ..extras import require
from ..formats.encoder import Encoder, backend_ids
from ..formats.exactness import why_inexact
from ..formats.tokenizer_json import load_backend, steps, tokenizer_json
from ..runtime.tokenizer.engines import write_placeholders
from ..vocabulary import PieceType, Vocabulary
from .arrays import Rows, Texts, rows_from_buffers, rows_from_lists
from .fallback import Engine, NewCharacters, token_finder, with_fallback
from .word_cache import WordCache

Maker = Callable[[], Engine]

#: The name of the exact class's own code. It is the last resort, and builds a Python list for each text.
EXACT = "exact"
GIGATOKEN_CACHE_BYTES = 200 << 20

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
# GLM-4's split pattern, which is also Llama 3's and, with single digits, Qwen's.
_KNOWN_SPLITS = [
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]


class Unsupported(Exception):
    """An engine would not load this vocabulary."""


def open_engines(exact: Encoder, wanted: str | None) -> dict[str, Engine]:
    """The usable engines, fastest first, or only the wanted one. None of them handles added tokens."""
    makers = _makers(exact)
    if wanted is not None:
        if wanted not in makers:
            raise TokextError(
                f"--engine {wanted}: no such engine is exact for this vocabulary. "
                f"Leave it out, or pass one of: {', '.join(makers)}."
            )
        if wanted == "gigatoken":
            require("gigatoken", extra="gigatoken", purpose="--engine gigatoken")
        try:
            return {wanted: makers[wanted]()}
        except Unsupported as error:
            raise TokextError(f"--engine {wanted}: {error}. Leave it out.") from None
    del makers[EXACT]
    if exact.backend is None:
        # tokenizers takes a second to load, and is several times slower than the vocabulary's own engine.
        makers.pop("tokenizers", None)
    if find_spec("gigatoken") is None:
        makers.pop("gigatoken", None)
    engines = {}
    for name, make in makers.items():
        try:
            engines[name] = make()
        except Unsupported:
            continue
    return engines


def list_engine(encode: Callable[[list[str]], list[list[int]]]) -> Engine:
    return lambda texts: rows_from_lists(encode(texts.to_pylist()))


def _makers(exact: Encoder) -> dict[str, Maker]:
    """Every engine that is exact for the vocabulary, the fastest first."""
    table = {"sentencepiece": _for_sentencepiece, "tiktoken": _for_tiktoken, "tokenizers": _for_tokenizers}
    # Any other kind of model, such as a word tokenizer, runs on the exact class alone.
    find = table.get(exact.vocabulary.model.engine)
    # The exact class also runs alone if it adds a step to the native engine, or removes the dummy prefix.
    scheme = exact.vocabulary.conventions.behaviour.get("prefix_scheme")
    if not getattr(exact.engine, "is_native", True) or scheme == "never":
        find = None
    return {**(dict(find(exact)) if find else {}), EXACT: lambda: list_engine(exact.encode)}


def _for_sentencepiece(exact: Encoder) -> Iterator[tuple[str, Maker]]:
    vocabulary, model, engine = exact.vocabulary, exact.vocabulary.model, exact.engine
    max_blank = vocabulary.conventions.behaviour.get("max_blank", 0)
    native = partial(_sentencepiece, engine.native, max_blank)
    converts = model.algorithm == "bpe" and not max_blank and why_inexact(_model_only(vocabulary)) is None
    if converts and model.byte_fallback and "prefix_scheme" not in vocabulary.conventions.behaviour:
        yield "gigatoken", partial(_converted, _Gigatoken, vocabulary, native)
    if model.algorithm == "bpe" and engine.glued:
        words = partial(_sentencepiece, engine.verbatim, 0)
        yield (
            "sentencepiece-words",
            partial(WordCache, words, native, engine.glued, prefix=model.dummy_prefix),
        )
    yield "sentencepiece", lambda: native
    if converts:
        yield "tokenizers", partial(_converted, _tokenizers, vocabulary, native)


def _for_tiktoken(exact: Encoder) -> Iterator[tuple[str, Maker]]:
    """tiktoken looks up whole words already, so a word cache would gain nothing."""
    native = partial(_tiktoken, exact.engine.native)
    yield "gigatoken", partial(_converted, _Gigatoken, exact.vocabulary, native)
    yield "tiktoken", lambda: native
    yield "tokenizers", partial(_converted, _tokenizers, exact.vocabulary, native)


def _for_tokenizers(exact: Encoder) -> Iterator[tuple[str, Maker]]:
    model, native = exact.vocabulary.model, list_engine(exact.encode)
    if model.algorithm == "bpe" and model.byte_level and not model.pipeline["normalizer"]:
        yield "gigatoken", partial(_converted, _Gigatoken, exact.vocabulary, native)
    if model.byte_level and _splits_at_spaces(model.pipeline):
        yield "tokenizers-words", partial(WordCache, native, native, _WHITESPACE, prefix=False)
    yield "tokenizers", lambda: native


def _splits_at_spaces(pipeline: Mapping[str, Any]) -> bool:
    """Whether a byte-level vocabulary's own rule starts a word at each space after other text."""
    splits = False
    for step in steps(pipeline["pre_tokenizer"]):
        if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
            splits |= step.get("use_regex", True)
        elif step["type"] == "Split" and step["pattern"].get("Regex") in _KNOWN_SPLITS:
            splits = True
        elif step["type"] != "Digits":
            return False
    return splits and all(step["type"] == "NFC" for step in steps(pipeline["normalizer"]))


def _sentencepiece(processor: Any, max_blank: int, texts: Texts) -> Rows:
    if max_blank:
        items = [write_placeholders(text, max_blank) for text in texts.to_pylist()]
    else:
        items = texts.view(pa.large_binary()).to_pylist()
    return rows_from_buffers(processor.encode(items, return_type="numpy", num_threads=1))


def _tiktoken(encoding: Any, texts: Texts) -> Rows:
    # encode_to_numpy also searches for special tokens, and measures a third slower.
    return rows_from_lists(list(map(encoding.encode_ordinary, texts.to_pylist())))


def _tokenizers(document: str) -> Engine:
    return list_engine(partial(backend_ids, load_backend(document), one_thread=True))


class _Gigatoken:
    """gigatoken never evicts a cached word, and in Chinese a word is a clause. So it is reloaded when big."""

    def __init__(self, document: str) -> None:
        self._document = document.encode()
        self._load()

    def _load(self) -> None:
        import gigatoken

        self._backend: Any = None
        self._grown = 0
        try:
            self._backend = gigatoken.Tokenizer.from_json(self._document).backend
        except (RuntimeError, ValueError) as error:
            raise Unsupported(f"it cannot load this vocabulary ({str(error).splitlines()[0]})") from None

    def __call__(self, texts: Texts) -> Rows:
        if self._grown > GIGATOKEN_CACHE_BYTES:
            self._load()
        before = _resident()
        # Its batch call costs milliseconds however small the batch, and is no faster on a large one.
        rows = rows_from_buffers(list(map(self._backend.encode, texts.view(pa.large_binary()).to_pylist())))
        self._grown += _resident() - before
        return rows


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _model_only(vocabulary: Vocabulary) -> Vocabulary:
    """The vocabulary without added tokens and user-defined symbols, which are matched before the model."""
    pieces = tuple(
        piece._replace(type=PieceType.CONTROL) if piece.type is PieceType.USER_DEFINED else piece
        for piece in vocabulary.pieces
    )
    return Vocabulary(pieces, vocabulary.model)


def _converted(load: Callable[[str], Engine], vocabulary: Vocabulary, native: Engine) -> Engine:
    """An engine that reads the tokenizer.json, and falls back on `native` for texts it could get wrong."""
    engine = load(tokenizer_json(_model_only(vocabulary)))
    if vocabulary.byte_level:
        return with_fallback(NewCharacters(engine, native), native, engine)
    symbols = [piece.text for piece in vocabulary.pieces if piece.type is PieceType.USER_DEFINED]
    return with_fallback(token_finder(symbols), native, engine) if symbols else engine

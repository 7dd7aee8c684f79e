"""The native engines, each as a function from texts to rows of ids, and which of them suit a vocabulary."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import TokextError, require
from ..formats.encoder import Encoder, backend_ids
from ..formats.tokenizer_json import load_backend, tokenizer_json
from ..runtime.tokenizer.engines import write_placeholders
from ..vocabulary import PieceType, Vocabulary, steps
from .arrays import Rows, Texts, as_numpy, make_texts, offsets_of, rows_from_buffers, rows_from_lists
from .fallback import EXACT, Engine, NewCharacters, list_engine, token_finder, with_fallback

Maker = Callable[[], Engine]

#: A native engine is loaded anew once it has grown by this much.
MAX_GROWTH_BYTES = 200 << 20
#: The engines that are extras, of which only the first that loads is used.
_OPTIONAL = ("fastokens", "gigatoken")
#: The word cache is emptied past this size. Each word counts as its ids plus a fixed overhead.
_CACHE_BYTES = 48 << 20
_ENTRY_BYTES = 160
#: In bytes. A longer word seldom repeats.
_LONGEST_CACHED = 48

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
    """Opens the usable engines, fastest first, or only the wanted one. None handles added tokens."""
    makers = _makers(exact)
    if wanted is not None:
        if wanted not in makers:
            raise TokextError(
                f"--engine {wanted}: no such engine is exact for this vocabulary. "
                f"Leave it out, or pass one of: {', '.join(makers)}."
            )
        if wanted in _OPTIONAL:
            require(wanted, extra=wanted, purpose=f"--engine {wanted}")
        try:
            return {wanted: makers[wanted]()}
        except Unsupported as error:
            raise TokextError(f"--engine {wanted}: {error}. Leave it out.") from None
    del makers[EXACT]
    if exact.backend is None:
        # tokenizers takes a second to load, and is several times slower than the vocabulary's own engine.
        makers.pop("tokenizers", None)
    engines: dict[str, Engine] = {}
    for name, make in makers.items():
        if name in _OPTIONAL and (engines or find_spec(name) is None):
            continue
        try:
            engines[name] = make()
        except Unsupported:
            continue
    return engines


def _makers(exact: Encoder) -> dict[str, Maker]:
    """Returns every engine that is exact for the vocabulary, the fastest first."""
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
    converts = model.is_bpe and not max_blank and _model_only(vocabulary).obstacle is None
    if converts and model.byte_fallback and "prefix_scheme" not in vocabulary.conventions.behaviour:
        yield "gigatoken", partial(_converted, _gigatoken, vocabulary, native)
    if model.is_bpe and engine.glued:
        words = partial(_sentencepiece, engine.verbatim, 0)
        yield (
            "sentencepiece-words",
            partial(WordCache, words, native, engine.glued, prefix=model.dummy_prefix),
        )
    yield "sentencepiece", lambda: native
    if converts:
        yield "tokenizers", partial(_converted, _tokenizers, vocabulary, native)


def _for_tiktoken(exact: Encoder) -> Iterator[tuple[str, Maker]]:
    """Lists the engines for tiktoken ranks. It looks up whole words, so a word cache gains nothing."""
    native = partial(_tiktoken, exact.engine.native)
    yield "fastokens", partial(_converted, _fastokens, exact.vocabulary, native)
    yield "gigatoken", partial(_converted, _gigatoken, exact.vocabulary, native)
    yield "tiktoken", lambda: native
    yield "tokenizers", partial(_converted, _tokenizers, exact.vocabulary, native)


def _for_tokenizers(exact: Encoder) -> Iterator[tuple[str, Maker]]:
    model, native = exact.vocabulary.model, list_engine(exact.encode)
    normalizers = {step["type"] for step in model.steps("normalizer")}
    if model.is_bpe and model.byte_level and normalizers <= {"NFC"}:
        yield "fastokens", partial(_converted, _fastokens, exact.vocabulary, native)
    if model.is_bpe and model.byte_level and not model.steps("normalizer"):
        yield "gigatoken", partial(_converted, _gigatoken, exact.vocabulary, native)
    if model.byte_level and _splits_at_spaces(model.pipeline):
        yield "tokenizers-words", partial(WordCache, native, native, _WHITESPACE, prefix=False)
    yield "tokenizers", lambda: native


def _splits_at_spaces(pipeline: Mapping[str, Any]) -> bool:
    """Says whether a byte-level vocabulary's own rule starts a word at each space after other text."""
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


def _gigatoken(document: str) -> Engine:
    import gigatoken

    encode = gigatoken.Tokenizer.from_json(document.encode()).backend.encode
    # Its batch call costs milliseconds however small the batch, and is no faster on a large one.
    return lambda texts: rows_from_buffers(list(map(encode, texts.view(pa.large_binary()).to_pylist())))


def _fastokens(document: str) -> Engine:
    import fastokens

    # At its first call it starts a thread for each core that it may use, and each of our workers has one.
    with _on_one_core():
        native = fastokens.Tokenizer.from_json_str(document)
        native.encode_batch_flat(["a", "b"])

    def encode(texts: Texts) -> Rows:
        ids, offsets = native.encode_batch_flat(texts.to_pylist())
        return Rows.from_arrays(np.frombuffer(offsets, np.int64), np.frombuffer(ids, np.int32))

    return encode


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Confines the calling thread, and no other, to one core, on a system that can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [sorted(cores)[os.getpid() % len(cores)]])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class _Reloading:
    """An engine's cache of words may have no limit, and in Chinese a word is a clause. This gives it one."""

    def __init__(self, load: Callable[[str], Engine], document: str) -> None:
        self._load = partial(load, document)
        self._reload()

    def _reload(self) -> None:
        # The old engine goes first, so that two are never in memory.
        self._engine: Any = None
        self._grown = 0
        try:
            self._engine = self._load()
        except (RuntimeError, ValueError) as error:
            raise Unsupported(f"it cannot load this vocabulary ({str(error).splitlines()[0]})") from None

    def __call__(self, texts: Texts) -> Rows:
        if self._grown > MAX_GROWTH_BYTES:
            self._reload()
        before = _resident()
        rows = self._engine(texts)
        self._grown += _resident() - before
        return rows


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _model_only(vocabulary: Vocabulary) -> Vocabulary:
    """Removes the added tokens and user-defined symbols, which are matched before the model."""
    pieces = tuple(
        piece._replace(type=PieceType.CONTROL) if piece.type is PieceType.USER_DEFINED else piece
        for piece in vocabulary.pieces
    )
    return Vocabulary(pieces, vocabulary.model)


def _converted(load: Callable[[str], Engine], vocabulary: Vocabulary, native: Engine) -> Engine:
    """Opens an engine on tokenizer.json that falls back on `native` for texts it could get wrong."""
    engine = _Reloading(load, tokenizer_json(_model_only(vocabulary)))
    if vocabulary.byte_level:
        normalizes = any(vocabulary.model.steps("normalizer"))
        return with_fallback(NewCharacters(engine, native, normalizes=normalizes), native, engine)
    symbols = [piece.text for piece in vocabulary.pieces if piece.type is PieceType.USER_DEFINED]
    return with_fallback(token_finder(symbols), native, engine) if symbols else engine


class WordCache:
    """A cache for BPE: each distinct word goes through the engine once, and Arrow copies its ids.

    `engine` must give a word the ids that it has inside a text. `whole` encodes text with few spaces.
    A word starts at any space that does not follow one of `glued`. `prefix` puts a space before each text.
    """

    def __init__(self, engine: Engine, whole: Engine, glued: str, *, prefix: bool) -> None:
        self._engine, self._whole, self._prefix = engine, whole, prefix
        # Only a character's last byte is looked at. That may miss a word boundary, but never invents one.
        self._ends_word = np.ones(256, bool)
        self._ends_word[[character.encode()[-1] for character in glued]] = False
        self._cache: dict[bytes, bytes] = {}
        self._size = 0

    def __call__(self, texts: Texts) -> Rows:
        data, offsets = as_numpy(texts)
        # Text with few spaces, such as Chinese, has too few repeated words to repay the splitting.
        if np.count_nonzero(data == ord(" ")) * _LONGEST_CACHED < len(data):
            return self._whole(texts)
        if self._prefix:
            filled = np.diff(offsets) > 0
            data, offsets = np.insert(data, offsets[:-1][filled], ord(" ")), offsets + offsets_of(filled)
        starts = np.zeros(len(data) + 1, bool)
        spaces = np.flatnonzero(data[1:] == ord(" "))
        starts[spaces[self._ends_word[data[spaces]]] + 1] = True
        starts[offsets] = True
        cuts = np.flatnonzero(starts)
        words = pc.dictionary_encode(make_texts(data, cuts))
        ids, ends = as_numpy(self._ids(words.dictionary).take(words.indices))
        return Rows.from_arrays(ends[np.searchsorted(cuts, offsets)] // 4, ids.view(np.int32))

    def _ids(self, words: Texts) -> pa.LargeBinaryArray:
        if self._size > _CACHE_BYTES:
            self._cache, self._size = {}, 0
        keys = words.view(pa.large_binary()).to_pylist()
        found = list(map(self._cache.get, keys))
        if missing := [place for place, ids in enumerate(found) if ids is None]:
            values, offsets = as_numpy(self._engine(words.take(np.array(missing))))
            encoded = make_texts(values, offsets * 4).view(pa.large_binary()).to_pylist()
            for place, ids in zip(missing, encoded, strict=True):
                found[place] = ids
                if len(keys[place]) <= _LONGEST_CACHED:
                    self._cache[keys[place]] = ids
                    self._size += len(ids) + _ENTRY_BYTES
        return pa.array(found, pa.large_binary())

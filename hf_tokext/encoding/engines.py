"""Wraps each encoding library ("engine") as a function from texts to ids, and lists those that fit."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from ..formats.encoder import Encoder
from ..formats.tokenizer_json import tokenizer_json
from ..runtime.tokenizer.engines import write_placeholders
from ..vocabulary import PieceType, Vocabulary, steps
from .arrays import Rows, Texts, as_numpy, make_texts, offsets_of, rows_from_buffers
from .fallback import Engine, NewCharacters, token_finder, with_fallback

Maker = Callable[[], Engine]

#: fastokens or gigatoken is reloaded once its word cache has added this much to the process's memory.
MAX_GROWTH_BYTES = 200 << 20
#: The engines that are installed by the pip extra of the same name.
OPTIONAL = ("fastokens", "gigatoken")
#: The word cache is emptied past this size. Each word counts as its ids plus a fixed overhead.
_CACHE_BYTES = 48 << 20
_ENTRY_BYTES = 160
#: The most bytes of a cached word. A longer one seldom repeats.
_LONGEST_CACHED = 48

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
# GLM-4's split pattern, which is also Llama 3's and, with single digits, Qwen's.
_KNOWN_SPLITS = [
    rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}{1,3}", r"\p{N}")
]


class Unsupported(Exception):
    """An engine cannot load this vocabulary, or gives wrong ids for it."""


def engine_makers(encoder: Encoder, exact: Engine) -> dict[str, Maker]:
    """Returns the engines that suit the vocabulary, fastest first. The last is `exact`, which runs `encoder`.

    Only `exact` matches added tokens, so the caller must send it the texts that contain one.
    """
    library = encoder.vocabulary.model.engine
    makers: dict[str, Maker] = {}
    # A library cannot be used directly if our tokenizer class adds a step of its own, or removes the leading
    # space.
    scheme = encoder.vocabulary.conventions.behaviour.get("prefix_scheme")
    if getattr(encoder.engine, "is_native", True) and scheme != "never":
        if library == "sentencepiece":
            makers.update(_for_sentencepiece(encoder.vocabulary, encoder.engine))
        elif library in ("tiktoken", "tokenizers"):
            makers.update(_for_byte_level(encoder.vocabulary, exact))
            # Calling these libraries directly is no faster than calling them through the reference encoder.
            makers[library] = lambda: exact
    return {**makers, "exact": lambda: exact}


def _for_sentencepiece(vocabulary: Vocabulary, engine: Any) -> Iterator[tuple[str, Maker]]:
    model, behaviour = vocabulary.model, vocabulary.conventions.behaviour
    max_blank = behaviour.get("max_blank", 0)
    native = partial(_sentencepiece, engine.native, max_blank)
    is_plain_bpe = model.is_bpe and model.byte_fallback and not max_blank and "prefix_scheme" not in behaviour
    if is_plain_bpe and _model_only(vocabulary).obstacle is None:
        yield "gigatoken", partial(_converted, _gigatoken, vocabulary, native)
    if model.is_bpe and engine.glued:
        words = partial(_sentencepiece, engine.verbatim, 0)
        yield "sentencepiece-words", lambda: WordCache(words, native, engine.glued, prefix=model.dummy_prefix)
    yield "sentencepiece", lambda: native


def _for_byte_level(vocabulary: Vocabulary, exact: Engine) -> Iterator[tuple[str, Maker]]:
    model = vocabulary.model
    normalizers = {step["type"] for step in model.steps("normalizer")}
    if not model.byte_level or not normalizers <= {"NFC"}:
        return
    if model.is_bpe:
        yield "fastokens", partial(_converted, _fastokens, vocabulary, exact)
    if model.is_bpe and not normalizers:
        yield "gigatoken", partial(_converted, _gigatoken, vocabulary, exact)
    # tiktoken looks up whole words already, so a word cache would gain nothing there.
    if model.engine == "tokenizers" and _splits_at_spaces(model.pipeline):
        yield "tokenizers-words", partial(WordCache, exact, exact, _WHITESPACE, prefix=False)


def _splits_at_spaces(pipeline: Mapping[str, Any]) -> bool:
    """Says whether the pre-tokenizer starts a word at each space that follows other text."""
    splits = False
    for step in steps(pipeline["pre_tokenizer"]):
        if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
            splits |= step.get("use_regex", True)
        elif step["type"] == "Split" and step["pattern"].get("Regex") in _KNOWN_SPLITS:
            splits = True
        elif step["type"] != "Digits":
            return False
    return splits


def _sentencepiece(processor: Any, max_blank: int, texts: Texts) -> Rows:
    if max_blank:
        items = [write_placeholders(text, max_blank) for text in texts.to_pylist()]
    else:
        items = texts.view(pa.large_binary()).to_pylist()
    return rows_from_buffers(processor.encode(items, return_type="numpy", num_threads=1))


def _gigatoken(document: str) -> Engine:
    import gigatoken

    encode = gigatoken.Tokenizer.from_json(document.encode()).backend.encode
    # gigatoken's batch call costs milliseconds however small the batch, and is no faster on a large one.
    return lambda texts: rows_from_buffers(list(map(encode, texts.view(pa.large_binary()).to_pylist())))


def _fastokens(document: str) -> Engine:
    import fastokens

    # fastokens' first call starts a thread for each available core, but a worker should use only one.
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
    """Reloads an engine to bound its memory, since its word cache has no limit and fills fast on Chinese."""

    def __init__(self, load: Callable[[str], Engine], document: str) -> None:
        self._load = partial(load, document)
        self._reload()

    def _reload(self) -> None:
        # Free the old engine first, so that two are never in memory.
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

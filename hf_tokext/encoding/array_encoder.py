"""Texts to exact ids in Arrow arrays: the path that `encode` takes, for text that is in memory."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import TokextError
from ..folders.locate import Source
from ..folders.read import read_vocabulary
from ..runtime.tokenizer.engines import MAX_WHITESPACE_RUN
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import PipelineModel, Vocabulary
from .arrays import Rows, Texts, framed, make_rows, make_texts, offsets_of, opened, rows_from_lists
from .engine_choice import Chooser
from .engines import listed, open_engines
from .exact import Exact
from .fallback import Finder, detour, spelling
from .long_documents import MAX_WHOLE_BYTES, PART_BYTES, Cutter

#: About the most text that an engine is given in one call.
BATCH_BYTES = 3 << 19


class ArrayEncoder:
    """Call it on texts to get a `pyarrow.LargeListArray` of int32 ids, one row for each, on one core.

    The ids are those of the exact class. Text that spells a control token stays text, unless
    `parse_control_tokens`. `engine` names one; otherwise the fastest exact engine on these texts runs.
    """

    def __init__(
        self,
        tokenizer: Source | Vocabulary,
        *,
        special_tokens: bool = True,
        eos: bool = False,
        parse_control_tokens: bool = False,
        engine: str | None = None,
        family: str | None = None,
    ) -> None:
        if not isinstance(tokenizer, Vocabulary):
            tokenizer = read_vocabulary(tokenizer, family=family, words=True)
        vocabulary = tokenizer
        self._options: dict[str, Any] = {
            "special_tokens": special_tokens,
            "eos": eos,
            "parse_control_tokens": parse_control_tokens,
            "engine": engine,
        }
        self._exact = exact = Exact(vocabulary, controls=parse_control_tokens)
        self._cutter = Cutter(exact) if vocabulary.model.algorithm == "bpe" else None
        self._frame = _Frame(exact, special_tokens=special_tokens, eos=eos)
        careful, unusual = listed(exact.encode), _unusual(exact)
        engines = open_engines(exact, engine).items()
        self._chooser = Chooser(exact, {name: detour(unusual, careful, run) for name, run in engines})

    def __reduce__(self) -> tuple[Any, tuple[Vocabulary]]:
        return partial(type(self), **self._options), (self._exact.vocabulary,)

    def __call__(self, texts: Iterable[str] | pa.Array | pa.ChunkedArray) -> pa.LargeListArray:
        strings = _as_texts(texts)
        try:
            return self._encode(strings)
        except ValueError as error:
            if "whitespace characters in a row" not in str(error):
                raise
            raise TokextError(str(error)) from None

    def _encode(self, texts: Texts) -> Rows:
        data, offsets = opened(texts)
        runs = list(_runs(offsets))
        if len(runs) == 1 and len(data) <= BATCH_BYTES and np.diff(offsets).max() <= 2 * PART_BYTES:
            return self._frame.around(self._chooser.encode(texts))
        # It grows in place, where joining arrays would hold a long document's ids twice.
        ids, lengths = bytearray(), [np.zeros(0, np.int64)]
        for first, last in runs:
            if last - first == 1 and offsets[last] - offsets[first] > 2 * PART_BYTES:
                start = len(ids)
                self._frame.append(ids, self._long(data[offsets[first] : offsets[last]]))
                lengths.append(np.array([(len(ids) - start) // 4]))
            else:
                values, ends = opened(self._frame.around(self._chooser.encode(texts[first:last])))
                ids += values.data
                lengths.append(np.diff(ends))
        return make_rows(np.frombuffer(ids, np.int32), offsets_of(np.concatenate(lengths)))

    def _long(self, data: np.ndarray) -> Iterator[np.ndarray]:
        if self._cutter is None and len(data) > MAX_WHOLE_BYTES:
            raise TokextError(too_long(self._exact.vocabulary))
        for part, dropped in self._cutter.parts(data) if self._cutter else [(data, 0)]:
            yield opened(self._chooser.encode(make_texts(part, np.array([0, len(part)]))))[0][dropped:]


def too_long(vocabulary: Vocabulary) -> str:
    return (
        f"a document of over {MAX_WHOLE_BYTES // 10**6} MB. A {vocabulary.model.algorithm.capitalize()} "
        "tokenizer must take each one whole, so split it into shorter ones."
    )


def _as_texts(texts: Any) -> Texts:
    if isinstance(texts, str):
        raise TokextError("Pass a list of texts, not one string.")
    try:
        if isinstance(texts, pa.ChunkedArray):
            texts = texts.cast(pa.large_string()).combine_chunks()
        array = texts if isinstance(texts, pa.Array) else pa.array(list(texts), pa.large_string())
        array = array.cast(pa.large_string())
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise TokextError(f"Every text must be a valid string ({error}).") from None
    if array.null_count:
        raise TokextError(f"{array.null_count:,} of the texts are None. Leave those out.")
    return array


def _runs(offsets: np.ndarray) -> Iterator[tuple[int, int]]:
    """Ranges of rows: a batch of short documents, or one long one."""
    long = np.flatnonzero(np.diff(offsets) > 2 * PART_BYTES)
    full = np.searchsorted(offsets, np.arange(BATCH_BYTES, offsets[-1], BATCH_BYTES))
    edges = sorted({0, len(offsets) - 1, *long.tolist(), *(long + 1).tolist(), *full.tolist()})
    return pairwise(edges)


def _unusual(exact: Exact) -> Finder:
    """The texts that the exact class does not simply hand to its engine."""
    vocabulary = exact.vocabulary
    tokens = [token for token in vocabulary.added if exact.controls or not token.special]
    spells = spelling([BREAK, *(token.text for token in tokens)])
    model = vocabulary.model
    # Such a token is looked for after the normaliser, so it need not be spelled as it stands.
    hidden = isinstance(model, PipelineModel) and model.pipeline["normalizer"]
    if hidden and any(token.normalized and not re.fullmatch("[ -~]*", token.text) for token in tokens):
        return lambda texts: np.ones(len(texts), bool)
    if not vocabulary.byte_level:
        return spells
    # It refuses an endless run of whitespace, and so must every engine.
    return lambda texts: spells(texts) | (np.diff(opened(texts)[1]) > MAX_WHITESPACE_RUN)


class _Frame:
    """The ids around each text."""

    def __init__(self, exact: Exact, *, special_tokens: bool, eos: bool) -> None:
        vocabulary = exact.vocabulary
        self._before, self._after = exact.ends() if special_tokens else ([], [])
        if eos:
            if "eos_token" not in vocabulary.conventions.roles:
                raise TokextError("--eos: this tokenizer has no eos_token. Set one in tokenizer_config.json.")
            last = vocabulary.ids[vocabulary.conventions.roles["eos_token"]]
            self._after += [last] * (self._after[-1:] != [last])
        self._masks = []
        if special_tokens and vocabulary.conventions.behaviour.get("keeps_masks"):
            self._masks = [vocabulary.ids[text] for text in ("[MASK]", "[gMASK]")]
            self._end = vocabulary.ids["</s>"]

    def around(self, rows: Rows) -> Rows:
        if self._masks and np.isin(opened(rows)[0], self._masks).any():
            return rows_from_lists([[*self._before, *ids, *self._closing(ids)] for ids in rows.to_pylist()])
        return framed(rows, _packed(self._before), _packed(self._after))

    def append(self, output: bytearray, parts: Iterable[np.ndarray]) -> None:
        """Adds one text, whose ids come in parts. Only Unigram has masks, and that comes in one."""
        output += _packed(self._before)
        for ids in parts:
            output += ids.data
        output += _packed(self._closing(ids))

    def _closing(self, ids: Any) -> list[int]:
        """The early ChatGLM-6B adds its [gMASK] only to a text that holds no mask."""
        if not self._masks or not np.isin(ids, self._masks).any():
            return self._after
        return [self._end] * (ids[-1] not in self._masks) + self._after[1:]


def _packed(ids: list[int]) -> bytes:
    return np.array(ids, np.int32).tobytes()

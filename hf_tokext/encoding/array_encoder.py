"""`ArrayEncoder`: encodes texts in memory to Arrow arrays. `encode` runs one in each worker."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..arguments import checked
from ..errors import Option, TokextError
from ..formats.encoder import Encoder
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..runtime.tokenizer.engines import TooMuchWhitespace
from ..vocabulary import Vocabulary
from .arrays import Rows, Texts, add_affixes, as_numpy, make_texts, rows_from_lists
from .chooser import Chooser
from .fallback import Engine
from .long_documents import MAX_WHOLE_BYTES, PART_BYTES, DocumentCutter

#: About the most text that an engine is given in one call.
BATCH_BYTES = 3 << 19


class ArrayEncoder:
    """Encodes texts in memory to the ids of the exact class, on one core, with the engines of `encode`.

    Args:
        special_tokens: Add what the tokenizer puts around a text, such as <s>.
        eos: End each text with the eos token, unless the tokenizer does so already.
        separator: A token to end each text with in the same way, in place of `eos`.
        parse_control_tokens: Turn text that spells a control token into that token.
        engine: The library to encode with, such as "sentencepiece". The default is the fastest library that
            gives the exact ids.

    Example:
        >>> rows = hf_tokext.ArrayEncoder("base", eos=True)(["Good morning", "你好"])
        >>> first, second = rows.to_pylist()
    """

    @checked
    def __init__(
        self,
        tokenizer: Source | Vocabulary,
        *,
        special_tokens: bool = True,
        eos: bool = False,
        separator: str | None = None,
        parse_control_tokens: bool = False,
        engine: str | None = None,
        family: str | None = None,
    ) -> None:
        if not isinstance(tokenizer, Vocabulary):
            tokenizer = read_vocabulary(tokenizer, family=family, words=True)
        self._options: dict[str, Any] = {
            "special_tokens": special_tokens,
            "eos": eos,
            "separator": separator,
            "parse_control_tokens": parse_control_tokens,
            "engine": engine,
        }
        self._vocabulary = tokenizer
        exact = Encoder(tokenizer, one_thread=True, added_tokens="all" if parse_control_tokens else "words")
        self._cutter = DocumentCutter(exact) if tokenizer.model.is_bpe else None
        self._special_tokens = _SpecialTokens(
            exact, special_tokens, _closing_token(tokenizer, eos, separator)
        )
        self.chooser = Chooser(exact, engine)

    def __reduce__(self) -> tuple[Any, tuple[Vocabulary]]:
        return partial(type(self), **self._options), (self._vocabulary,)

    def __call__(self, texts: Iterable[str] | pa.Array | pa.ChunkedArray) -> pa.LargeListArray:
        """Returns an Arrow list array with one row of int32 ids for each of `texts`."""
        return self._encode(_as_texts(texts))

    def _encode(self, texts: Texts, special_tokens: bool = True) -> Rows:
        data, offsets = as_numpy(texts)
        batches = []
        try:
            for first, last in _batch_ranges(offsets):
                if last - first == 1 and offsets[last] - offsets[first] > 2 * PART_BYTES:
                    rows = self._encode_long(data[offsets[first] : offsets[last]])
                else:
                    rows = self.chooser.encode(texts[first:last])
                batches.append(self._special_tokens.add(rows) if special_tokens else rows)
        except TooMuchWhitespace as error:
            raise TokextError(str(error)) from None
        return batches[0] if len(batches) == 1 else pa.concat_arrays([rows_from_lists([]), *batches])

    def _encode_long(self, data: np.ndarray) -> Rows:
        if self._cutter is None and len(data) > MAX_WHOLE_BYTES:
            raise TokextError(too_long(self._vocabulary), ".")
        ids = bytearray()
        for part, dropped in self._cutter.parts(data) if self._cutter else [(data, 0)]:
            ids += as_numpy(self.chooser.encode(make_texts(part, np.array([0, len(part)]))))[0][dropped:].data
        return Rows.from_arrays([0, len(ids) // 4], np.frombuffer(ids, np.int32))


def without_special_tokens(encoder: ArrayEncoder) -> Engine:
    """Returns a function that encodes as `encoder` does, but adds no special tokens."""
    return partial(ArrayEncoder._encode, encoder, special_tokens=False)


def too_long(vocabulary: Vocabulary) -> str:
    return (
        f"a document of over {MAX_WHOLE_BYTES // 10**6} MB. A {vocabulary.model.algorithm.capitalize()} "
        "tokenizer must take each one whole, so split it into shorter ones"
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


def _batch_ranges(offsets: np.ndarray) -> Iterator[tuple[int, int]]:
    """Returns ranges of rows, each a batch of short documents or one long document."""
    long = np.flatnonzero(np.diff(offsets) > 2 * PART_BYTES)
    full = np.searchsorted(offsets, np.arange(BATCH_BYTES, offsets[-1], BATCH_BYTES))
    edges = sorted({0, len(offsets) - 1, *long.tolist(), *(long + 1).tolist(), *full.tolist()})
    return pairwise(edges)


def _closing_token(vocabulary: Vocabulary, eos: bool, separator: str | None) -> int | None:
    if eos and separator is not None:
        raise TokextError(
            Option("eos", True), " and ", Option("separator"), " each end a document. Pass one of them."
        )
    if eos and (separator := vocabulary.conventions.roles.get("eos_token")) is None:
        raise TokextError(Option("eos", True), ": there is no eos_token. Add one with hf-tokext edit.")
    if separator is not None and separator not in vocabulary.ids:
        raise TokextError(Option("separator", separator), ": no such token. `hf-tokext vocab` lists them.")
    return None if separator is None else vocabulary.ids[separator]


class _SpecialTokens:
    """Adds the special tokens before and after each text."""

    def __init__(self, exact: Encoder, special_tokens: bool, closing: int | None) -> None:
        vocabulary = exact.vocabulary
        self._before, self._after = exact.ends() if special_tokens else ([], [])
        if closing is not None and self._after[-1:] != [closing]:
            self._after.append(closing)
        self._masks = []
        if special_tokens and vocabulary.conventions.behaviour.get("keeps_masks"):
            self._masks = [vocabulary.ids[text] for text in ("[MASK]", "[gMASK]")]
            self._end = vocabulary.ids["</s>"]

    def add(self, rows: Rows) -> Rows:
        if self._masks and np.isin(as_numpy(rows)[0], self._masks).any():
            return rows_from_lists([[*self._before, *ids, *self._closing(ids)] for ids in rows.to_pylist()])
        return add_affixes(rows, self._before, self._after)

    def _closing(self, ids: Any) -> list[int]:
        """Returns the ids that follow a text. Early ChatGLM-6B adds no [gMASK] to a text with a mask."""
        if not np.isin(ids, self._masks).any():
            return self._after
        return self._after[1:] if ids[-1] in self._masks else [self._end, *self._after[1:]]

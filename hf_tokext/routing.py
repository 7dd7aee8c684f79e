"""Predicts from a document's characters which tokenizer gives the fewest tokens, and encodes with that."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .arguments import checked
from .corpus import MAX_DOCUMENT_BYTES, CorpusLike, as_corpus
from .errors import TokextError
from .evaluation.loading import Families, LoadedTokenizer, Tokenizers, load_tokenizers, lost_bytes
from .files.output import FileOutput
from .files.reading import read_bytes, read_json
from .progress import Progress, as_progress, silent
from .runtime.segmenters.text_arrays import code_points
from .text import refuse_surrogates

FORMAT = 1
_ROUTED_LINE = re.compile(rb'\{"tokenizer":".*","input_ids":\[')
_SNIPPET = 400
_RIDGE = 1e-4
#: A snippet is novel, and worth encoding with every tokenizer, if its regression leverage exceeds this.
_NOVEL = 0.15
#: Each batch gets up to `_ROUNDS` rounds, each of which measures up to `_AT_ONCE` novel snippets.
_AT_ONCE, _ROUNDS = 24, 12


def _feature_table() -> np.ndarray:
    """Returns each code point's feature. Saved routers depend on it, so a change needs a new FORMAT."""
    table = np.zeros(0x110000, np.uint8)
    # Below the CJK range, a block of 128 code points is about one alphabet. Each large script is one feature.
    table[:0x3400] = np.arange(0x3400) >> 7
    starts = (0x3400, 0x4E00, 0xA000, 0xAC00, 0xD7B0, 0xFF00, 0x10000, 0x1F000, 0x20000)
    for feature, start in enumerate(starts, start=104):
        table[start:] = feature
    # Single letters tell apart the languages that share the Latin alphabet.
    groups = [*"abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789", " ", "\n\t"]
    for feature, group in enumerate(groups, start=113):
        table[code_points(group)] = feature
    return table


_TABLE = _feature_table()
_FEATURES = int(_TABLE.max()) + 1
#: The regression's prior: a character of a kind that was never measured is assumed to cost this many tokens.
_PRIOR = 1.0


def _shares(texts: Sequence[str]) -> np.ndarray:
    """Returns a row for each text, with the share of its characters that belong to each feature."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    cells = np.repeat(np.arange(len(texts)) * _FEATURES, lengths) + _TABLE[code_points("".join(texts))]
    counts = np.bincount(cells, minlength=len(texts) * _FEATURES).reshape(-1, _FEATURES)
    return counts / np.maximum(lengths, 1)[:, None]


class Routed(NamedTuple):
    """A document's `ids`, without special tokens, and the name of the `tokenizer` that gave them."""

    tokenizer: str
    ids: list[int]


class Router:
    """Encodes each text with the tokenizer that it predicts to give the fewest tokens.

    The prediction is a ridge regression of tokens per character on the shares of scripts and letters.

    Args:
        family: The family of those tokenizers whose files do not tell, or a mapping from tokenizer names.

    Example:
        >>> router = hf_tokext.Router(["base", "other"])
        >>> router.learn(hf_tokext.Corpus("zh.txt", "en.txt"))
        >>> router.encode("我们的生活").tokenizer
        'other'
    """

    @checked
    def __init__(
        self, tokenizers: Tokenizers, *, family: Families = None, trust_remote_code: bool = False
    ) -> None:
        self._tokenizers = load_tokenizers(tokenizers, family=family, trust_remote_code=trust_remote_code)
        self.names = [tokenizer.name for tokenizer in self._tokenizers]
        # The normal equations of each tokenizer's regression, XᵀX and Xᵀy, which observations are added to.
        self._grams = np.zeros((len(self.names), _FEATURES, _FEATURES))
        self._moments = np.zeros((len(self.names), _FEATURES))
        self._rates: np.ndarray | None = None

    def learn(self, corpus: CorpusLike) -> None:
        """Fits the router to `corpus`, by encoding its novel snippets with every tokenizer."""
        for batch in as_corpus(corpus).batches(max_bytes=MAX_DOCUMENT_BYTES):
            self._learn(batch)

    def _learn(self, texts: list[str]) -> None:
        snippets = [
            text[start : start + _SNIPPET]
            for text in texts
            for start in range(0, max(len(text) - _SNIPPET, 1), 10 * _SNIPPET)
        ]
        shares = _shares(snippets)
        # A short text's token count is mostly noise, so it gets less weight.
        weights = np.array([len(text) / _SNIPPET for text in snippets])
        for _ in range(_ROUNDS):
            least = self._grams[self._grams.trace(axis1=1, axis2=2).argmin()]
            inverse = np.linalg.inv(least + _RIDGE * np.eye(_FEATURES))
            leverage = weights * (shares @ inverse * shares).sum(axis=1)
            novel = np.flatnonzero(leverage > _NOVEL)
            if not len(novel):
                break
            # Pick evenly from the novel snippets, since the most novel ones would all be in one rare script.
            rows = novel[np.argsort(-leverage[novel])][:: -(-len(novel) // _AT_ONCE)]
            chosen = [snippets[row] for row in rows]
            for index, tokenizer in enumerate(self._tokenizers):
                self._record(index, chosen, _costs(tokenizer, chosen))
            weights[rows] = 0

    def feedback(self, text: str, tokenizer: str, tokens: float) -> None:
        """Teaches the router that `text` really cost so many `tokens` with the named `tokenizer`."""
        if tokenizer not in self.names:
            raise TokextError(
                f"the router has no tokenizer {tokenizer!r}. Choose from {', '.join(self.names)}."
            )
        if not isinstance(tokens, Real | np.number) or not 0 <= float(tokens) < np.inf:
            raise TokextError(f"{tokens!s:.40} is no number of tokens. Pass 0 or more, such as len(ids).")
        self._record(self.names.index(tokenizer), [text], [tokens])

    def _record(self, index: int, texts: list[str], tokens: Sequence[float]) -> None:
        shares, lengths = _shares(texts), np.array([max(len(text), 1) for text in texts])
        weighted = shares.T * np.minimum(lengths / _SNIPPET, 1)
        self._grams[index] += weighted @ shares
        self._moments[index] += weighted @ (np.array(tokens) / lengths - _PRIOR)
        self._rates = None

    def _choices(self, texts: list[str]) -> np.ndarray:
        if self._rates is None:
            if not self._grams.any():
                raise TokextError("the router has learned nothing yet. Call learn() with a sample first.")
            regularised = self._grams + _RIDGE * np.eye(_FEATURES)
            self._rates = np.linalg.solve(regularised, self._moments[..., None])[..., 0]
        return (_shares(texts) @ self._rates.T).argmin(axis=1)

    def encode(self, text: str) -> Routed:
        """Chooses a tokenizer for one document, and encodes `text` with it."""
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[Routed]:
        """Like `encode` on each of `texts`, but faster."""
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise TokextError("Pass one string to encode(), or a list of strings to encode_batch().")
        refuse_surrogates("".join(texts))
        choices, routed = self._choices(list(texts)), {}
        for index, tokenizer in enumerate(self._tokenizers):
            rows = np.flatnonzero(choices == index).tolist()
            for row, ids in zip(rows, tokenizer.encode([texts[row] for row in rows]), strict=True):
                routed[row] = Routed(tokenizer.name, ids)
        return [routed[row] for row in range(len(texts))]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what was learned to the JSON file `path`, with each tokenizer's name and hash."""
        with _state_output(path) as output:
            output.write(self._state_bytes())

    def _state_bytes(self) -> bytes:
        entries = [
            {
                "name": tokenizer.name,
                "sha256": tokenizer.fingerprint,
                "gram": gram.tolist(),
                "moment": moment.tolist(),
            }
            for tokenizer, gram, moment in zip(self._tokenizers, self._grams, self._moments, strict=True)
        ]
        return json.dumps({"router_format": FORMAT, "tokenizers": entries}).encode()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        tokenizers: Tokenizers | None = None,
        *,
        family: Families = None,
        trust_remote_code: bool = False,
    ) -> "Router":
        """Reads the router that `save` wrote to `path`. `tokenizers` default to the saved names."""
        file = Path(os.path.expanduser(path))
        read_bytes(file)  # Raises for a missing file, which read_json would treat as empty.
        state = read_json(file)
        if state.get("router_format") != FORMAT:
            raise TokextError(
                f"{path}: not a router of format {FORMAT}. Check the path, or upgrade hf-tokext."
            )
        try:
            saved: dict[str, Any] = {entry["sha256"]: entry for entry in state["tokenizers"]}
            sources = [entry["name"] for entry in state["tokenizers"]] if tokenizers is None else tokenizers
            router = cls(sources, family=family, trust_remote_code=trust_remote_code)
            if saved.keys() != {tokenizer.fingerprint for tokenizer in router._tokenizers}:
                raise TokextError(f"{path}: learned with other tokenizers. Pass those, or start a new file.")
            entries = [saved[tokenizer.fingerprint] for tokenizer in router._tokenizers]
            router._grams[:] = np.reshape([entry["gram"] for entry in entries], router._grams.shape)
            router._moments[:] = np.reshape([entry["moment"] for entry in entries], router._moments.shape)
        except (KeyError, TypeError, ValueError):
            raise TokextError(f"{path}: the router's state is damaged. Delete it, and learn again.") from None
        return router


def _costs(tokenizer: LoadedTokenizer, texts: list[str]) -> list[int]:
    """Counts each text's tokens, plus the bytes lost to unknown tokens, so that <unk> does not look cheap."""
    return [
        len(ids) + (lost_bytes(text, tokenizer.decode([ids])[0]) if tokenizer.unknown in ids else 0)
        for text, ids in zip(texts, tokenizer.encode(texts), strict=True)
    ]


def route(
    tokenizers: Tokenizers,
    corpus: CorpusLike,
    *,
    sample: CorpusLike | None = None,
    state: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    family: Families = None,
    trust_remote_code: bool = False,
    progress: Progress | bool = silent,
) -> Iterator[Routed]:
    """Choose a tokenizer for each document, and give its name and ids.

    In Python, the results are yielded in order, and files are written once the last has been yielded.

    Args:
        corpus: The documents to route.
        sample: Text to learn from. By default the router learns from `corpus` as it reads.
        state: The router's file, which is loaded if it exists, and saved at the end.
        output (FILE): A JSON Lines file for the results. Without it, the command prints them.
        family: As for `evaluate`.

    Example:
        >>> next(hf_tokext.route(["base", "other"], "zh.txt")).tokenizer
        'other'
    """
    progress = as_progress(progress)
    texts, sample = as_corpus(corpus), None if sample is None else as_corpus(sample)
    saved = None if state is None else _state_output(state, texts, sample)
    lines = None
    if output is not None:
        lines = FileOutput(output, "route", _ROUTED_LINE.match, inputs=[texts, sample], state=saved)
    with lines or saved or nullcontext():
        if saved and saved.path.exists() and saved.path.stat().st_size:
            router = Router.load(saved.name, tokenizers, family=family, trust_remote_code=trust_remote_code)
        else:
            router = Router(tokenizers, family=family, trust_remote_code=trust_remote_code)
        if sample is not None:
            router.learn(sample)
        with lines.open() if lines else nullcontext() as file:
            for batch in texts.batches(progress=progress, max_bytes=MAX_DOCUMENT_BYTES):
                if sample is None:
                    router._learn(batch)
                routed = router.encode_batch(batch)
                if file:
                    file.write("".join(map(json_line, routed)).encode())
                yield from routed
        if lines:
            lines.publish(router._state_bytes() if saved else None)
        elif saved:
            saved.write(router._state_bytes())


def json_line(routed: Routed) -> str:
    return json.dumps({"tokenizer": routed.tokenizer, "input_ids": routed.ids}, separators=(",", ":")) + "\n"


def _state_output(path: str | os.PathLike[str], *inputs: object) -> FileOutput:
    return FileOutput(path, "route", lambda head: b'"router_format"' in head, inputs=inputs, updated=True)

"""GLM's pretraining task, blank infilling: spans of a text are masked, and generated after it."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ..arguments import checked
from ..chats.labels import Row
from ..chats.offsets import IGNORED
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import untensored
from ..text import refuse_surrogates
from .batches import Batcher, unknown_columns

Span = tuple[int, int]

_MASKS = ("[MASK]", "[sMASK]", "[gMASK]")
_MEAN_SPAN = 3
_STOP = re.compile(r"([。！？；.!?;؟\n])[\s\"'”’」』)）]*\Z")


class InfillingCollator:
    """A `data_collator` for rows with `text`, or with `input_ids` that hold no special token.

    Args:
        tokenizer: A GLM tokenizer, with <sop>, <eop> and the mask tokens.
        max_length: Longer texts are shortened, so that a whole row has at most this many tokens.
        masks: The weight of each kind of blank, of which a row gets one: short spans for [MASK], whole
            sentences for [sMASK], or for [gMASK] the end of the text, half of it or more.
        ratio: The share of the text that [MASK] or [sMASK] spans cover.
        seed: Gives a text the same blanks every time, for evaluation. The default follows torch's generator.
        pad_to_multiple_of: Round each batch's length up to a multiple of this.

    Example:
        >>> tokenizer = hf_tokext.GLMTokenizer.from_pretrained("chatglm3-6b")  # doctest: +SKIP
        >>> batch = hf_tokext.InfillingCollator(tokenizer)([{"text": "白日依山尽。"}])  # doctest: +SKIP
    """

    @checked
    def __init__(
        self,
        tokenizer: Any,
        *,
        max_length: int | None = 512,
        masks: Mapping[str, float] | None = None,
        ratio: float = 0.15,
        seed: int | None = None,
        pad_to_multiple_of: int | None = None,
    ) -> None:
        weights = dict.fromkeys(_MASKS, 1.0) if masks is None else dict(masks)
        if weights.keys() - set(_MASKS) or not any(weights.values()) or min(weights.values()) < 0:
            raise TokextError(f"masks is {masks}. Give weights of 0 or more to some of {', '.join(_MASKS)}.")
        if not 0 < ratio <= 0.5:
            raise TokextError(f"ratio is {ratio}. Pass more than 0 and at most 0.5.")
        vocabulary = tokenizer.get_vocab()
        if lacking := [token for token in (*weights, "<sop>", "<eop>") if token not in vocabulary]:
            raise TokextError(f"the tokenizer has no {lacking[0]}. Blank infilling needs a GLM tokenizer.")
        self._tokenizer, self._ratio, self._seed = tokenizer, ratio, seed
        self._batcher = Batcher(tokenizer, max_length, pad_to_multiple_of)
        self._ids = {token: vocabulary[token] for token in (*weights, "<sop>", "<eop>")}
        self._masks, self._shares = list(weights), np.array([*weights.values()]) / sum(weights.values())
        self._stops: dict[int, str] = {}
        # The special tokens that open a text. ChatGLM-6B has none there, since it puts them after the text.
        self._opening = [] if self._batcher.two_dimensional else tokenizer.encode("")

    def __call__(self, examples: Sequence[Mapping[str, Any] | str]) -> dict[str, torch.Tensor]:
        return self._batcher([self._row(self._text_ids(example)) for example in examples])

    def _text_ids(self, example: Mapping[str, Any] | str) -> list[int]:
        given = example if isinstance(example, Mapping) else {"text": example}
        if given.get("input_ids") is not None:
            ids = list(untensored(given["input_ids"]))
            if not set(self._ids.values()).isdisjoint(ids):
                raise TokextError("input_ids holds a mask or <sop>. Encode with add_special_tokens=False.")
        elif isinstance(given.get("text"), str):
            refuse_surrogates(given["text"])
            options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
            ids = self._tokenizer.encode(given["text"], **options)
        else:
            raise unknown_columns(example, "text or input_ids")
        if not ids:
            raise TokextError("a row's text is empty, so it has no blank to fill. Filter such rows out.")
        return ids

    def _row(self, ids: list[int]) -> Row:
        chance = np.random.default_rng(
            int(torch.randint(2**62, ())) if self._seed is None else [self._seed, *ids]
        )
        mask = self._masks[chance.choice(len(self._masks), p=self._shares)]
        limit = self._batcher.max_length
        length = min(len(ids), limit)
        while True:
            start = chance.integers(len(ids) - length + 1)
            text = ids[start : start + length]
            row = self._filled(text, self._spans(text, mask, chance), self._ids[mask], chance)
            if len(row.ids) <= limit:
                return row
            # Try a shorter text. How many control tokens a row has is known only once its spans are drawn.
            length = max(length - (len(row.ids) - limit), 1)

    def _spans(self, ids: list[int], mask: str, chance: np.random.Generator) -> list[Span]:
        """Draws the spans to mask. They are in order, and do not touch unless they are sentences."""
        count = len(ids)
        if mask == "[gMASK]":
            return [(int(chance.integers(min(1, count // 2), count // 2 + 1)), count)]
        wanted = math.ceil(count * self._ratio)
        if mask == "[sMASK]":
            sentences = list(pairwise([0, *self._sentence_ends(ids), count]))
            drawn = [sentences[at] for at in chance.permutation(len(sentences))]
            covered = np.cumsum([end - start for start, end in drawn])
            return sorted(drawn[: covered.searchsorted(wanted) + 1])
        lengths: list[int] = []
        while (left := wanted - sum(lengths)) > 0:
            lengths.append(min(max(int(chance.poisson(_MEAN_SPAN)), 1), left))
        chance.shuffle(lengths)
        # Each span gets a gap of its own between the unmasked tokens, so that no two spans touch.
        gaps = np.sort(chance.choice(count - wanted + 1, len(lengths), replace=False))
        ends = gaps + np.cumsum(lengths)
        return [(int(end) - length, int(end)) for end, length in zip(ends, lengths, strict=True)]

    def _sentence_ends(self, ids: list[int]) -> list[int]:
        for index in set(ids) - self._stops.keys():
            found = _STOP.search(self._tokenizer.decode([index]))
            self._stops[index] = found[1] if found else ""
        stops = [self._stops[index] for index in ids]
        return [
            at
            for at in range(1, len(ids))
            if stops[at - 1] and not stops[at]
            # A full stop with no space after it, as in 3.14 or example.org, ends no sentence.
            if stops[at - 1] != "."
            or not self._tokenizer.decode(ids[at - 1 : at + 1]).rpartition(".")[2][:1].isalnum()
        ]

    def _filled(self, text: list[int], spans: list[Span], mask: int, chance: np.random.Generator) -> Row:
        sop, eop = self._ids["<sop>"], self._ids["<eop>"]
        ids, blanks, done = list(self._opening), [], 0
        for start, end in spans:
            ids += [*text[done:start], mask]
            blanks.append((len(ids) - 1, text[start:end]))
            done = end
        ids += text[done:]
        # Only 2-D positions can tell a model which blank it is filling. Other models fill them in order.
        if self._batcher.two_dimensional:
            blanks = [blanks[at] for at in chance.permutation(len(blanks))]
            if mask != self._ids.get("[gMASK]"):
                # At inference, the tokenizer ends a prompt with [gMASK] <sop>. Append [gMASK] here too; each
                # span brings its own <sop>.
                ids = self._tokenizer.build_inputs_with_special_tokens(ids)[:-1]
        places, steps, labels = list(range(len(ids))), [0] * len(ids), [IGNORED] * (len(ids) + 1)
        for place, span in blanks:
            # The model shifts the labels, so the label <eop> stands at the position of the next span's <sop>.
            ids += [sop, *span]
            labels += [*span, eop]
            places += [place] * (len(span) + 1)
            steps += range(1, len(span) + 2)
        return Row([*ids, eop], labels, np.array([[*places, places[-1]], [*steps, steps[-1] + 1]]))

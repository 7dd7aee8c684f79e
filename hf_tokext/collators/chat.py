"""Batches of chats and of prompts with answers, with the loss on the answers."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal

import torch

from ..arguments import checked
from ..chats.labels import IGNORED, Labeller, Row
from ..chats.layouts import Chat, filled, read_chat
from ..corpus.records import folded
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import untensored
from .batches import Batcher, unknown_columns


class ChatCollator:
    """A `data_collator` for rows with `messages`, with `prompt` and `completion`, or of ShareGPT or Alpaca.

    Args:
        tokenizer: Any transformers tokenizer with an eos token. For chats, it needs a chat template.
        max_length: Longer rows are shortened, with a warning. The default is `model_max_length`.
        answers: With "last", the earlier answers of a conversation are only context.
        pad_to_multiple_of: Round each batch's length up to a multiple of this.
        allow_control_tokens: The control tokens that messages may hold, such as "<|audio_*|>", where * stands
            for any text. Text that spells any other stays text.

    Example:
        >>> tokenizer = hf_tokext.GLMTokenizerFast.from_pretrained("base")
        >>> batch = hf_tokext.ChatCollator(tokenizer)([{"prompt": "1 + 1 =", "answer": " 2"}])
    """

    @checked
    def __init__(
        self,
        tokenizer: Any,
        *,
        max_length: int | None = None,
        answers: Literal["all", "last"] = "all",
        pad_to_multiple_of: int | None = None,
        allow_control_tokens: Iterable[str] = (),
    ) -> None:
        self._last_only = answers == "last"
        self._batcher = Batcher(tokenizer, max_length, pad_to_multiple_of)
        self._labeller = Labeller(tokenizer, allow_control_tokens)
        self._has_warned = False

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        return self._batcher([row for example in examples for row in self._rows(example)])

    def encode(self, columns: Mapping[str, Sequence[Any]]) -> dict[str, list[list[int]]]:
        """For `dataset.map(collator.encode, batched=True, remove_columns=dataset.column_names)`.

        Args:
            columns: A batch of rows, as a list of values for each column.
        """
        cells = zip(*(columns[name] for name in columns), strict=True)
        examples = (dict(zip(columns, values, strict=True)) for values in cells)
        rows = [row for example in examples for row in self._rows(example)]
        return {"input_ids": [row.ids for row in rows], "labels": [row.labels for row in rows]}

    def _rows(self, example: Mapping[str, Any]) -> list[Row]:
        given = filled(example) if isinstance(example, Mapping) else {}
        given = {folded(name): value for name, value in given.items()}
        if {"input_ids", "labels"} <= given.keys():
            rows = [Row(list(untensored(given["input_ids"])), list(untensored(given["labels"])))]
            # TRL's SFTTrainer encodes chats before the collator sees them, and labels every token.
            if rows[0].labels == rows[0].ids:
                if chat := read_chat(given):
                    rows = self._chat_rows(chat)
                elif self._labeller.template.wrote(rows[0].ids):
                    raise TokextError(
                        "a row is a chat with every token labelled, the user's too. Under TRL's SFTTrainer, "
                        "pass remove_unused_columns=False to SFTConfig, or map the dataset with "
                        "collator.encode first. To learn whole chats, set each first label to -100."
                    )
        elif chat := read_chat(given):
            rows = self._chat_rows(chat)
        elif "prompt" in given and given.keys() & {"answer", "completion"}:
            rows = [self._labeller.pair(given["prompt"], given.get("answer", given.get("completion")))]
        else:
            wanted = (
                "messages, or prompt and answer, or conversations, or instruction and output, "
                "or input_ids and labels"
            )
            raise unknown_columns(given or example, wanted)
        return list(map(self._shortened, rows))

    def _chat_rows(self, chat: Chat) -> list[Row]:
        labelled = self._labeller.chat(chat, self._last_only)
        for part in labelled.omitted:
            warnings.warn(f"The chat template leaves out {part}, which the model never sees.", stacklevel=2)
        # Python shows each wording once, which would still be a thousand times for as many audio codes.
        if labelled.spelled and not self._has_warned:
            self._has_warned, token = True, labelled.spelled[0]
            warnings.warn(
                f"A message spells the control token {token}, which stays plain text. "
                f"To make it one token, pass allow_control_tokens=[{token!r}].",
                stacklevel=2,
            )
        return labelled.rows

    def _shortened(self, row: Row) -> Row:
        """Drops the prompt's start until the first answer has up to half of the room, then truncates."""
        limit = self._batcher.max_length
        first = next((at for at, label in enumerate(row.labels) if at and label != IGNORED), None)
        if first is None or len(row.ids) != len(row.labels):
            raise TokextError(
                "a row has no label to learn from, or not one entry of labels for each id. Drop it."
            )
        if len(row.ids) <= limit:
            return row
        warnings.warn(
            f"Rows over max_length={limit} are shortened: each keeps some of its first answer, and may lose "
            "the start of its prompt and its end.",
            stacklevel=2,
        )
        answer = len(list(takewhile(IGNORED.__ne__, row.labels[first:])))
        excess = max(first + min(answer, limit // 2) - limit, 0)
        # Opening special tokens, such as <s> or [gMASK]<sop>, are kept, since models rely on them.
        opening = len(list(takewhile(self._labeller.controls.__contains__, row.ids[: limit // 4])))
        ids, labels = (
            (column[:opening] + column[opening + excess :])[:limit] for column in (row.ids, row.labels)
        )
        return Row(ids, labels)

"""Batches of chats and of prompts with answers, with the loss on the answers."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal

import torch

from ..arguments import checked
from ..chats.chat import Chat
from ..chats.labels import Labeller, Row
from ..chats.layouts import PARTS, Barred, Record, read_chat
from ..chats.offsets import IGNORED
from ..corpus.records import folded
from ..errors import TokextError
from ..runtime.tokenizer.model_inputs import untensored
from .batches import Batcher, unknown_columns


class ChatCollator:
    """A `data_collator` for chats in any of the usual layouts, and for rows of `prompt` and `completion`.

    Args:
        tokenizer: Any transformers tokenizer with an eos token. For chats, it needs a chat template.
        max_length: Longer rows are shortened, with a warning. The default is `model_max_length`.
        answers: With "last", the earlier answers of a conversation are only context.
        pad_to_multiple_of: Round each batch's length up to a multiple of this.
        allow_control_tokens: The control tokens that messages may hold, such as "<|audio_*|>", where * stands
            for any text. Text that spells any other stays text.
        chosen: Whether to train on the chosen side of preference data, which is otherwise refused.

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
        chosen: bool = False,
    ) -> None:
        self._last_only, self._chosen = answers == "last", chosen
        self._batcher = Batcher(tokenizer, max_length, pad_to_multiple_of)
        self._labeller = Labeller(tokenizer, allow_control_tokens)
        self._controls = sorted(self._labeller.tokens.ids[token] for token in self._labeller.tokens.controls)
        self._has_warned = False

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        if not (rows := self._all_rows(examples)):
            raise TokextError(
                "every row of a batch bars its answers. Map the dataset with collator.encode, which leaves "
                "those out."
            )
        return self._batcher(rows)

    def encode(self, columns: Mapping[str, Sequence[Any]]) -> dict[str, list[list[int]]]:
        """Encodes a batch that is given as a list of values for each column.

        Use it as `dataset.map(collator.encode, batched=True, remove_columns=dataset.column_names)`.
        """
        cells = zip(*(columns[name] for name in columns), strict=True)
        rows = self._all_rows(dict(zip(columns, values, strict=True)) for values in cells)
        return {"input_ids": [row.ids for row in rows], "labels": [row.labels for row in rows]}

    def _all_rows(self, examples: Iterable[Mapping[str, Any]]) -> list[Row]:
        rows: list[Row] = []
        for example in examples:
            try:
                rows += map(self._shortened, self._rows(example))
            except Barred as reason:
                warnings.warn(f"A row is left out, since {reason}.", stacklevel=3)
        return rows

    def _rows(self, example: Mapping[str, Any]) -> list[Row]:
        record = Record(example if isinstance(example, Mapping) else {})
        given = record.cells
        encoded = None
        if {"input_ids", "labels"} <= given.keys():
            encoded = Row(list(untensored(given["input_ids"])), list(untensored(given["labels"])))
            # TRL's SFTTrainer encodes chats itself and labels every token. Only such a row is encoded again.
            if encoded.labels != encoded.ids:
                return [encoded]
        if chat := read_chat(record, chosen=self._chosen):
            rows = self._chat_rows(chat)
        elif encoded:
            if self._labeller.is_chat(encoded.ids):
                raise TokextError(
                    "a row is a chat with every token labelled, the user's too. Under TRL's SFTTrainer, "
                    "pass remove_unused_columns=False to SFTConfig, or map the dataset with "
                    "collator.encode first. To learn whole chats, set each first label to -100."
                )
            return [encoded]
        elif "prompt" in given and (names := [name for name in ("completion", "answer") if name in given]):
            name = record.find(names) or names[0]
            record.take([name])
            rows = [self._labeller.pair(given["prompt"], given[name])]
        else:
            wanted = "messages, or prompt and answer, or conversations, or instruction and output"
            raise unknown_columns(given or example, f"{wanted}, or input_ids and labels")
        for name in record.unused():
            if folded(name) in PARTS:
                warnings.warn(f"In some rows, the column {name!r} is not used.", stacklevel=4)
        return rows

    def _chat_rows(self, chat: Chat) -> list[Row]:
        if self._last_only:
            earlier = [at for at, message in enumerate(chat.messages) if message.trained][:-1]
            for at in earlier:
                chat.messages[at] = chat.messages[at]._replace(trained=False)
        passages, omitted, spelled = self._labeller.render(chat)
        for omission in omitted:
            warnings.warn(f"In some chats, {omission}.", stacklevel=2)
        # Warn only once. Python suppresses only identical warnings, and each audio code would give a new one.
        if spelled and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"A message spells the control token {spelled[0]}, which stays plain text. "
                f"To make it one token, pass allow_control_tokens=[{spelled[0]!r}].",
                stacklevel=2,
            )
        return [Row(ids.tolist(), labels.tolist()) for ids, labels in self._labeller.rows(passages)]

    def _shortened(self, row: Row) -> Row:
        """Truncates a row to max_length, from both ends.

        The prompt is cut from the left until the first answer fits, or gets half of max_length. What is still
        too long is cut from the right.
        """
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
        opening = len(list(takewhile(self._controls.__contains__, row.ids[: limit // 4])))
        ids, labels = (
            (column[:opening] + column[opening + excess :])[:limit] for column in (row.ids, row.labels)
        )
        return Row(ids, labels)

"""Batches of chats and of prompts with answers, with the loss on the answers."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal

import torch

from ..arguments import checked, naming_keywords
from ..chats.chat import Chat
from ..chats.labels import Labeller, Row
from ..chats.layouts import Barred, Record, read_chat
from ..chats.offsets import IGNORED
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
        """For `dataset.map(collator.encode, batched=True, remove_columns=dataset.column_names)`.

        Args:
            columns: A batch of rows, as a list of values for each column.
        """
        cells = zip(*(columns[name] for name in columns), strict=True)
        rows = self._all_rows(dict(zip(columns, values, strict=True)) for values in cells)
        return {"input_ids": [row.ids for row in rows], "labels": [row.labels for row in rows]}

    def _all_rows(self, examples: Iterable[Mapping[str, Any]]) -> list[Row]:
        rows: list[Row] = []
        with naming_keywords(ChatCollator.__init__):
            for example in examples:
                try:
                    rows += map(self._shortened, self._rows(example))
                except Barred as reason:
                    warnings.warn(f"A row is left out, since {reason}.", stacklevel=3)
        return rows

    def _rows(self, example: Mapping[str, Any]) -> list[Row]:
        record = Record(example if isinstance(example, Mapping) else {})
        given = record.cells
        if {"input_ids", "labels"} <= given.keys():
            row = Row(list(untensored(given["input_ids"])), list(untensored(given["labels"])))
            # TRL's SFTTrainer encodes chats before the collator sees them, and labels every token.
            if row.labels != row.ids:
                return [row]
            if chat := read_chat(record, chosen=self._chosen):
                return self._chat_rows(chat)
            if self._labeller.is_chat(row.ids):
                raise TokextError(
                    "a row is a chat with every token labelled, the user's too. Under TRL's SFTTrainer, "
                    "pass remove_unused_columns=False to SFTConfig, or map the dataset with "
                    "collator.encode first. To learn whole chats, set each first label to -100."
                )
            return [row]
        if chat := read_chat(record, chosen=self._chosen):
            return self._chat_rows(chat)
        if "prompt" in given and given.keys() & {"answer", "completion"}:
            return [self._labeller.pair(given["prompt"], given.get("answer", given.get("completion")))]
        wanted = (
            "messages, or prompt and answer, or conversations, or instruction and output, "
            "or input_ids and labels"
        )
        raise unknown_columns(given or example, wanted)

    def _chat_rows(self, chat: Chat) -> list[Row]:
        if self._last_only:
            earlier = [at for at, message in enumerate(chat.messages) if message.trained][:-1]
            for at in earlier:
                chat.messages[at] = chat.messages[at]._replace(trained=False)
        passages, omitted, spelled = self._labeller.render(chat)
        for omission in omitted:
            warnings.warn(f"In some chats, {omission}.", stacklevel=2)
        # Python shows each wording once, which would still be a thousand times for as many audio codes.
        if spelled and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"A message spells the control token {spelled[0]}, which stays plain text. "
                f"To make it one token, pass allow_control_tokens=[{spelled[0]!r}].",
                stacklevel=2,
            )
        return [Row(ids.tolist(), labels.tolist()) for ids, labels in self._labeller.rows(passages)]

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
        opening = len(list(takewhile(self._controls.__contains__, row.ids[: limit // 4])))
        ids, labels = (
            (column[:opening] + column[opening + excess :])[:limit] for column in (row.ids, row.labels)
        )
        return Row(ids, labels)

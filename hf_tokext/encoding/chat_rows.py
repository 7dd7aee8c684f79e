"""Chats in `encode`: how one travels among the documents, and how it becomes rows with labels."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..chats.labels import Labeller
from ..chats.layouts import Chat, filled, read_chat
from ..corpus.records import ANSWERS, folded, is_message, record_text
from ..corpus.rows import Unused
from ..errors import TokextError
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import Vocabulary
from .arrays import Texts, rows_from_lists

#: A chat travels as a document of this mark and its JSON, so that it is counted and hashed as text is.
_MARK = f"\0{BREAK}"
_BROKEN = "broken chats"
_OR_TEXT = "Or pass --skip-bad to leave it out, or --no-chat to encode plain text."
MIXED = (
    "the corpus holds both chats and plain text, and only chats get a labels column. "
    "Encode each kind into a folder of its own, or pass --no-chat and --overwrite."
)


def chat_or_text(record: Any, columns: Sequence[str]) -> str | Unused:
    """Reads a record as `record_text` does, unless it is a chat."""
    row = {"messages": record}
    if isinstance(record, Mapping):
        row = {folded(name): record.get(name) for name in (*columns, "chat_template_kwargs")}
    cells = filled(row)
    # A list of messages is a chat under any name, where it is all that was asked for.
    if len(columns) <= 1:
        cell = next(iter(row.values()))
        if isinstance(cell, list) and cell and all(map(is_message, cell)):
            cells["messages"] = cell
        elif not isinstance(record, Mapping):
            return record_text(record, columns)
    try:
        chat = read_chat(cells)
    except TokextError as error:
        return Unused(_BROKEN, f"{error.message} {_OR_TEXT}")
    if chat:
        return _MARK + json.dumps(chat, ensure_ascii=False, default=str)
    if "instruction" in cells and not row.keys().isdisjoint(ANSWERS):
        return Unused(_BROKEN, f"an instruction has no answer. Mend it. {_OR_TEXT}")
    return record_text(record, columns)


def count_chats(texts: Texts) -> int:
    return int(pc.starts_with(texts, _MARK).true_count)


@dataclass
class Tally:
    """What happened to the documents of a shard, or of a whole run."""

    #: How many were chats, and how many of those the template refused.
    chats: int = 0
    refused: int = 0
    #: The documents in which a control token stayed text, by the first such token of each.
    spelled: Counter[str] = field(default_factory=Counter)
    #: The chats of which the template left something out, by that part.
    omitted: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.chats += other.chats
        self.refused += other.refused
        self.spelled.update(other.spelled)
        self.omitted.update(other.omitted)

    def notes(self) -> Iterator[str]:
        if self.spelled:
            token = self.spelled.most_common(1)[0][0]
            kind, cure = "documents", "--parse-control-tokens"
            if self.chats:
                kind, cure = "chats", f"--allow-control-token {shlex.quote(token)}"
            yield (
                f"In {self.spelled.total():,} of the {kind}, a control token such as {token} stayed plain "
                f"text. To make it one token, pass {cure}."
            )
        for part, count in self.omitted.items():
            yield f"In {count:,} of the chats, the template leaves out {part}."
        if self.refused:
            yield f"The template refused {self.refused:,} of the chats, which were left out."


class ChatEncoder:
    """Labels chats with the code of `ChatCollator`. It loads transformers only when it meets one.

    Messages may hold the `allowed` control tokens. A `conflict` says why the run's settings take no chats.
    """

    def __init__(
        self, vocabulary: Vocabulary, allowed: Sequence[str], conflict: str | None, *, skip_bad: bool
    ) -> None:
        self._vocabulary, self._allowed, self._conflict = vocabulary, allowed, conflict
        self._skip_bad = skip_bad

    @cached_property
    def _labeller(self) -> Labeller:
        from ..folders.classes import exact_tokenizer

        return Labeller(exact_tokenizer(self._vocabulary), self._allowed)

    def __call__(self, texts: Texts, tally: Tally) -> dict[str, pa.Array]:
        """Returns the columns of these chats' rows, and counts in `tally` what the user should know."""
        if self._conflict:
            raise TokextError(
                f"the corpus holds chats, and {self._conflict}. Leave that out, or pass --no-chat to "
                "encode their text with no roles and no labels."
            )
        labeller, rows = self._labeller, []
        for text in texts.to_pylist():
            chat = Chat(*json.loads(text.removeprefix(_MARK)))
            try:
                labelled = labeller.chat(chat)
            except TokextError as error:
                if not self._skip_bad:
                    opening = next(m["content"] for m in chat.messages if m["role"] != "system")
                    place = f"the chat that starts with {str(opening)[:40]!r}"
                    raise TokextError(f"{place}: {error.message} {_OR_TEXT}") from None
                tally.refused += 1
                continue
            rows += labelled.rows
            tally.omitted.update(labelled.omitted)
            tally.spelled.update(labelled.spelled[:1])
        ids, labels = [row.ids for row in rows], [row.labels for row in rows]
        return {"input_ids": rows_from_lists(ids), "labels": rows_from_lists(labels)}

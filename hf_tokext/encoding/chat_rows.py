"""Chats in `encode`: a chat is read into a document, and later encoded into rows with labels."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import pyarrow.compute as pc

from ..chats.answers import Passage
from ..chats.chat import Chat
from ..chats.labels import Labeller
from ..chats.layouts import Barred, Record, read_chat
from ..corpus.records import (
    ANSWERS,
    CHAT_COLUMNS,
    CHOSEN,
    CONVERSATIONS,
    cell,
    folded,
    is_message,
    record_text,
    top_columns,
)
from ..corpus.rows import SKIP_BAD, Unused
from ..errors import Message, Option, TokextError
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import Vocabulary
from .arrays import Rows, Texts, rows_from_buffers
from .chat_engine import ChatEngine
from .fallback import Engine
from .settings import EncodeSettings

#: A chat travels through the pipeline as this prefix plus its JSON, so that it is counted and hashed like
#: plain text.
_MARK = f"\0{BREAK}"
NO_CHAT = Option("chat", False)
_OR_TEXT = (" Or pass ", SKIP_BAD, " to leave it out, or ", NO_CHAT, " to encode plain text.")
_LISTED_COLUMNS = 20

_as_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":"), default=str
).encode


def chat_or_text(record: Any, columns: Sequence[str], *, chosen: bool) -> str | Unused:
    """Reads a record as `record_text` does, unless it is a chat."""
    row = record if isinstance(record, Mapping) and columns else {}
    only = cell(row, columns[0]) if row and len(columns) == 1 else record
    # If only one column is read and it holds a list of messages, that is a chat, whatever its name.
    is_list = isinstance(only, list) and only and all(map(is_message, only))
    if not is_list and not (row and _may_be_chats(tuple(columns))):
        return record_text(record, columns)
    cells = {
        name: row[name] for name in row if (name in columns and not is_list) or folded(name) in CHAT_COLUMNS
    }
    others = [str(name) for name in row if name not in cells and name not in top_columns(columns, [name])]
    cells |= {"messages": only} if is_list else {}
    try:
        chat = read_chat(given := Record(cells), chosen=chosen)
    except Barred:
        return Unused("whose answers are barred from training")
    except TokextError as error:
        return Unused("broken chats", (*error.args, *_OR_TEXT))
    except RecursionError:
        return Unused("broken chats", ("a chat is nested too deeply. Mend it.", *_OR_TEXT))
    if chat is None:
        return record_text(record, columns)
    return _MARK + _as_json([*chat.packed(), given.unused() + others])


@lru_cache
def _may_be_chats(columns: tuple[str, ...]) -> bool:
    names = {*map(folded, columns)}
    return not names.isdisjoint(CONVERSATIONS) or (
        len(names) > 1 and not names.isdisjoint((*ANSWERS, *CHOSEN))
    )


def count_chats(texts: Texts) -> int:
    return int(pc.starts_with(texts, _MARK).true_count)


def refuse_mixture(chats: int, documents: int) -> None:
    if chats not in (0, documents):
        raise TokextError(
            "the corpus holds both chats and plain text, and only chats get a labels column. "
            "Encode each kind into a new folder of its own, or all into a new one with ",
            NO_CHAT,
            ".",
        )


@dataclass
class Tally:
    """What happened to the documents of a shard, or of a whole run."""

    #: How many were chats, and how many of those the template refused.
    chats: int = 0
    refused: int = 0
    #: The number of documents in which a control token stayed plain text, keyed by the first such token in
    #: each.
    spelled: Counter[str] = field(default_factory=Counter)
    #: The number of chats from which a part was left out on purpose, keyed by a description of that part.
    omitted: Counter[str] = field(default_factory=Counter)
    #: The number of chats with a column that was not encoded, keyed by that column's name.
    unused: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.chats += other.chats
        self.refused += other.refused
        self.spelled.update(other.spelled)
        self.omitted.update(other.omitted)
        self.unused.update(other.unused)

    def notes(self, unread: Iterable[str]) -> Iterator[Message]:
        """Yields a note on each thing that was left out. `unread` are the columns that were never read."""
        if self.spelled:
            token = self.spelled.most_common(1)[0][0]
            kind, cure = "documents", Option("parse_control_tokens", True)
            if self.chats:
                kind, cure = "chats", Option("allow_control_tokens", token)
            yield (
                f"In {self.spelled.total():,} of the {kind}, a control token such as {token} stayed plain "
                "text. To make it one token, pass ",
                cure,
                ".",
            )
        for omission, count in self.omitted.items():
            yield (f"In {count:,} of the chats, {omission}.",)
        if self.refused:
            yield (f"The template refused {self.refused:,} of the chats, which were left out.",)
        if self.chats and (unused := list(dict.fromkeys([*unread, *self.unused]))):
            names = ", ".join(repr(name[:40]) for name in unused[:_LISTED_COLUMNS])
            more = f" and {len(unused) - _LISTED_COLUMNS:,} more" if unused[_LISTED_COLUMNS:] else ""
            yield (f"These columns were not used: {names}{more}. To train on one, move it into a message.",)


class ChatEncoder:
    """Labels chats with the code of `ChatCollator`. It loads transformers only when it meets a chat.

    `plain` encodes text that has no control tokens.
    """

    def __init__(
        self, vocabulary: Vocabulary, plain: Engine, settings: EncodeSettings, skip_bad: bool
    ) -> None:
        self._vocabulary, self._plain, self._settings, self._skip_bad = vocabulary, plain, settings, skip_bad

    @cached_property
    def _labeller(self) -> Labeller:
        from ..writing.classes import exact_tokenizer

        allowed = ["*"] if self._settings.parse_control_tokens else self._settings.allow_control_tokens
        return Labeller(exact_tokenizer(self._vocabulary), allowed)

    @cached_property
    def _engine(self) -> ChatEngine:
        return ChatEngine(self._labeller.tokens, self._plain)

    def __call__(self, texts: Texts, place: Callable[[int], str], tally: Tally) -> dict[str, Rows]:
        """Returns the input_ids and labels of these chats, and counts in `tally` what was left out."""
        if conflict := self._settings.conflict_with_chats():
            cure = (
                ". Leave that out, or pass ",
                NO_CHAT,
                " to encode their text with no roles and no labels.",
            )
            raise TokextError("the corpus holds chats, and ", *conflict, *cure)
        labeller, passages = self._labeller, list[Passage]()
        for index, text in enumerate(texts.to_pylist()):
            *packed, unused = json.loads(text.removeprefix(_MARK))
            try:
                rendered = labeller.render(Chat.unpacked(packed))
            except TokextError as error:
                if not self._skip_bad:
                    raise TokextError(f"{place(index)}: ", *error.args, *_OR_TEXT) from None
                tally.refused += 1
                continue
            passages += rendered.passages
            if rendered.omitted or rendered.spelled or unused:
                tally.omitted.update(rendered.omitted)
                tally.spelled.update(rendered.spelled[:1])
                tally.unused.update(unused)
        rows = list(labeller.rows(passages, self._engine))
        return {
            "input_ids": rows_from_buffers([ids for ids, _ in rows]),
            "labels": rows_from_buffers([labels for _, labels in rows]),
        }

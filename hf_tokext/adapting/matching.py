"""Which old row each new token takes, or which old tokens spell it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ..editing.editors import BpeEditor, open_editor
from ..errors import TokextError
from ..formats.bytelevel import to_bytes, to_text
from ..formats.encoder import Encoder
from ..runtime.tokenizer.engines import LAST_BYTE_LETTER, placeholders
from ..vocabulary import SPACE, PieceType, Vocabulary


@dataclass(frozen=True)
class Matching:
    """`sources[i]` is the old id whose row the new id i keeps, or None."""

    sources: tuple[int | None, ...]
    #: For each new id with no source, in order, the old ids that spell it. Empty if none do.
    spellings: dict[int, tuple[int, ...]]
    old_size: int

    @cached_property
    def new_ids(self) -> dict[int, int]:
        """By old id."""
        pairs = reversed(list(enumerate(self.sources)))
        return {old: new for new, old in pairs if old is not None}


def match(old: Vocabulary, new: Vocabulary) -> Matching:
    old_meanings, controls = meanings(old), control_ids(old)
    # A piece wins over the fallback byte that means the same, and then the lower id.
    ranked = sorted(range(len(old)), key=lambda i: (old.entries[i].type is not PieceType.BYTE, -i))
    by_meaning = {old_meanings[index]: index for index in ranked if index not in controls}
    by_role = {
        new.ids[text]: old.ids[old.conventions.roles[role]]
        # Last, so that it wins where one token has several roles: generation must still stop.
        for role, text in sorted(new.conventions.roles.items(), key=lambda item: item[0] == "eos_token")
        if text in new.ids and old.conventions.roles.get(role) in old.ids
    }
    speller, new_controls = _Speller(old, by_meaning), control_ids(new)
    both_wordpiece = old.model.algorithm == new.model.algorithm == "wordpiece"
    sources: list[int | None] = []
    spellings = {}
    for index, meaning in enumerate(meanings(new)):
        source = old.ids.get(new.entries[index].text)
        # Across kinds of vocabulary a spelling can mislead: "é" is a letter in one and a byte in another.
        if source is None or old_meanings[source] != meaning:
            source = by_role.get(index) if index in new_controls else by_meaning.get(meaning)
        sources.append(source)
        if source is None:
            continues = both_wordpiece and new.entries[index].text.startswith("##")
            spellings[index] = speller.continuation(meaning) if continues else speller.spell(meaning)
    return Matching(tuple(sources), spellings, len(old))


def meanings(vocabulary: Vocabulary) -> list[bytes]:
    """The bytes that each id stands for, however its vocabulary spells them."""
    blanks = placeholders(vocabulary.conventions.behaviour.get("max_blank", 0))
    verbatim = {name: text for text, name in blanks.items()} | {t.text: t.text for t in vocabulary.added}
    byte_level, wordpiece = vocabulary.byte_level, vocabulary.model.algorithm == "wordpiece"

    def meaning(text: str, kind: PieceType) -> bytes:
        if kind is PieceType.BYTE:
            return bytes([int(text[1:-1], 16)])
        if text in verbatim:
            return verbatim[text].encode()
        if byte_level and max(text, default="") <= LAST_BYTE_LETTER:
            return to_bytes(text)
        if wordpiece:
            return (text[2:] if text.startswith("##") else f" {text}").encode()
        return text.replace(SPACE, " ").encode()

    return [meaning(text, kind) for text, _, kind in vocabulary.entries]


def control_ids(vocabulary: Vocabulary) -> set[int]:
    kinds = (PieceType.CONTROL, PieceType.UNKNOWN)
    words = {token.id for token in vocabulary.added if not token.special}
    typed = {index for index, piece in enumerate(vocabulary.entries) if piece.type in kinds}
    return (typed | {token.id for token in vocabulary.added}) - words


def truncated(vocabulary: Vocabulary, count: int) -> Vocabulary:
    """Only the tokens that a model has rows for, where its tokenizer has outgrown it."""
    if len(vocabulary) <= count:
        return vocabulary
    merges = (pair for pair in vocabulary.model.merges if vocabulary.ids.get("".join(pair), 0) < count)
    model = vocabulary.model.with_merges(merges)
    added = tuple(token for token in vocabulary.added if token.id < count)
    roles = {
        role: text
        for role, text in vocabulary.conventions.roles.items()
        if vocabulary.ids.get(text, count) < count
    }
    return Vocabulary(vocabulary.pieces[:count], model, added, replace(vocabulary.conventions, roles=roles))


class _Speller:
    """Cuts a piece as the old model would inside a text: with no space added, and even within a character."""

    def __init__(self, old: Vocabulary, by_meaning: dict[bytes, int]) -> None:
        self._old = old
        self._by_meaning = by_meaning

    @cached_property
    def _cut(self) -> Callable[[str], list[str]] | None:
        try:
            model = open_editor(self._old, "adapt")
        except TokextError:
            return None
        return model.cut if isinstance(model, BpeEditor) else model.parts

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._old)

    def continuation(self, meaning: bytes) -> tuple[int, ...]:
        """As WordPiece cuts the rest of a word: the longest piece first. Its encoder would begin a word."""
        ids: list[int] = []
        while ends := [end for end in range(1, len(meaning) + 1) if meaning[:end] in self._by_meaning]:
            ids.append(self._by_meaning[meaning[: ends[-1]]])
            meaning = meaning[ends[-1] :]
        return tuple(ids)

    def spell(self, meaning: bytes) -> tuple[int, ...]:
        old = self._old
        if meaning in self._by_meaning:
            return (self._by_meaning[meaning],)
        if self._cut is None or not meaning:
            return tuple(self._encoder.encode([meaning.decode(errors="ignore")])[0])
        if old.byte_level:
            return tuple(old.ids[part] for part in self._cut(to_text(meaning)) if part in old.ids)
        ids = []
        for part in self._cut(meaning.decode(errors="surrogateescape").replace(" ", SPACE)):
            raw = part.replace(SPACE, " ").encode(errors="surrogateescape")
            units = [raw] if raw in self._by_meaning else [bytes([byte]) for byte in raw]
            ids += [self._by_meaning[unit] for unit in units if unit in self._by_meaning]
        return tuple(ids)

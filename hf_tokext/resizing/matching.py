"""Maps each new token to its old id, or to the old tokens that spell it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..alignment import align, control_ids, meanings
from ..errors import TokextError
from ..formats.encoder import Encoder
from ..learning.editors import BpeEditor, open_editor
from ..vocabulary import SPACE, PieceType, Vocabulary, to_text


@dataclass(frozen=True)
class Matching:
    """Maps new ids to old ones: `sources[i]` is the old id whose row the new id i keeps, or None."""

    sources: tuple[int | None, ...]
    #: For each new id with no source, in order, the old ids that spell it. Empty if none do, as for a
    #: control token.
    spellings: dict[int, tuple[int, ...]]
    old_size: int

    @property
    def counts(self) -> tuple[int, int, int]:
        """How many tokens are kept, new and dropped."""
        return len(self.sources) - len(self.spellings), len(self.spellings), self.old_size - len(self.new_ids)

    @cached_property
    def new_ids(self) -> dict[int, int]:
        """Maps the old id of each kept token to its new id."""
        pairs = reversed(list(enumerate(self.sources)))
        return {old: new for new, old in pairs if old is not None}


def match(old: Vocabulary, new: Vocabulary, renamed: Mapping[str, str] = {}) -> Matching:
    """Matches tokens by the bytes they stand for. `renamed` gives each renamed control token's old name."""
    old_meanings, controls, new_controls = meanings(old), control_ids(old), control_ids(new)
    # If several old tokens stand for the same bytes, prefer a piece to a fallback byte, and then the lower
    # id.
    ranked = sorted(range(len(old)), key=lambda i: (old.entries[i].type is not PieceType.BYTE, -i))
    by_meaning = {old_meanings[index]: index for index in ranked if index not in controls}
    inherited = _match_controls(old, new, new_controls, renamed)
    speller = _Speller(old, by_meaning)
    both_wordpiece = old.model.is_wordpiece and new.model.is_wordpiece
    sources: list[int | None] = []
    spellings: dict[int, tuple[int, ...]] = {}
    for index, meaning in enumerate(meanings(new)):
        source = old.ids.get(new.entries[index].text)
        # Equal spellings may differ in meaning: "é" is a letter in SentencePiece, and a byte in a byte-level
        # BPE.
        if index in new_controls:
            source = inherited.get(index)
        elif source is None or old_meanings[source] != meaning:
            source = by_meaning.get(meaning)
        sources.append(source)
        if source is None and index in new_controls:
            spellings[index] = ()
        elif source is None:
            continues = both_wordpiece and new.entries[index].text.startswith(new.model.continuing_prefix)
            spellings[index] = speller.continuation(meaning) if continues else speller.spell(meaning)
    return Matching(tuple(sources), spellings, len(old))


def _match_controls(
    old: Vocabulary, new: Vocabulary, controls: set[int], renamed: Mapping[str, str]
) -> dict[int, int]:
    """Returns the old id of each control token that has one: by a rename, its name or its role."""
    alignment, old_roles = align(old, new), old.conventions.roles
    # eos comes first where one old token had several roles, since generation must still stop.
    roles = sorted(new.conventions.roles.items(), key=lambda item: item[0] != "eos_token")
    candidates = [
        *((new.ids.get(name), old.ids.get(was)) for name, was in renamed.items() if name not in old.ids),
        *((index, old.ids.get(new.entries[index].text)) for index in controls),
        *((index, index) for index in alignment.renamed),
        *((new.ids[text], old.ids.get(old_roles.get(role, ""))) for role, text in roles),
    ]
    found: dict[int, int] = {}
    taken = set()
    for index, source in candidates:
        if index in controls and source is not None and index not in found and source not in taken:
            found[index] = source
            taken.add(source)
    return found


class _Speller:
    """Splits a new piece into old tokens, as inside a text: with no leading space, even mid-character."""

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
        """Splits text as the rest of a WordPiece word, by longest match, which its encoder cannot do."""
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

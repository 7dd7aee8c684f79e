"""What a fit is about: the model, and its new tokens, sorted into terms and learned pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..alignment import control_ids, meaning_of
from ..comparing.speaker import Tokens
from ..resizing.layout import Layout, Scope
from ..resizing.matching import Matching
from ..resizing.weight_files import WeightFiles
from ..vocabulary import TERM_PIECES, Vocabulary
from .settings import Settings


@dataclass(frozen=True)
class NewTokens:
    #: Maps the id of each new token to the old ids that spell it.
    spellings: dict[int, tuple[int, ...]]
    terms: list[str]
    #: The ids of the terms, and of the intermediate merges that build them. All others are learned pieces.
    of_terms: set[int]
    matching: Matching

    @cached_property
    def pieces(self) -> list[int]:
        return [index for index in self.spellings if index not in self.of_terms]

    @cached_property
    def firsts(self) -> list[int]:
        """The old ids of the kept tokens with which new ones begin."""
        return sorted({parts[0] for parts in self.spellings.values()} & self.matching.new_ids.keys())

    @cached_property
    def columns(self) -> list[int]:
        """The new ids for which the student has rows of its own: `firsts`, and the new tokens."""
        return [*(self.matching.new_ids[index] for index in self.firsts), *self.spellings]

    def spell(self, ids: Sequence[int]) -> list[tuple[int, ...]]:
        """Returns the old ids that stand for each of these new ones."""
        return [self.spellings.get(index) or (self.matching.sources[index] or 0,) for index in ids]

    def in_old_tokens(self, ids: Sequence[int]) -> list[int]:
        """Returns the new ids of the old tokens that spell these."""
        return [self.matching.new_ids.get(part, 0) for parts in self.spell(ids) for part in parts]


@dataclass(frozen=True)
class Job:
    checkpoint: WeightFiles
    layout: Layout
    new: NewTokens
    #: The tokenizers of the base and of the result.
    tokens: tuple[Tokens, Tokens]
    scope: Scope
    settings: Settings

    @property
    def matching(self) -> Matching:
        return self.new.matching

    @property
    def tied(self) -> bool:
        """Whether the result is tied."""
        return self.layout.tied and self.scope is not Scope.MODEL

    @property
    def yielding(self) -> list[bool]:
        """For each of `new.firsts`, whether its row is trained, so that learned pieces can replace it.

        English needs the rows of ASCII tokens, such as the space, so those are trained only for ASCII pieces.
        """
        old, new = (each.meanings for each in self.tokens)
        pairs = ((self.new.spellings[index][0], index) for index in self.new.pieces)
        found = {first for first, index in pairs if new[index].isascii() or not old[first].isascii()}
        return [first in found and self.scope is not Scope.ROWS for first in self.new.firsts]


def find_new_tokens(new: Vocabulary, matching: Matching) -> NewTokens:
    controls, meaning = control_ids(new), meaning_of(new)
    spellings = {index: parts or (0,) for index, parts in matching.spellings.items() if index not in controls}
    listed = {token.id for token in new.added} | {
        new.ids.get(text) for text in new.conventions.config.get(TERM_PIECES, ())
    }
    texts = {index: meaning(index).decode(errors="ignore").strip() for index in spellings if index in listed}
    texts = {index: text for index, text in texts.items() if text}
    terms = sorted({*texts.values()})
    # Terms come before learned pieces, so a later token that a term happens to contain is no step.
    last = max(texts, default=-1)
    joined = "".join(f" {term}\0" for term in terms).encode()
    of_terms = {index for index in spellings if index in texts or (index < last and meaning(index) in joined)}
    # A term is written in old tokens, so one whose old tokens are gone must be learned as a piece is.
    of_terms = {
        index
        for index in of_terms
        if matching.spellings[index] and {*spellings[index]} <= matching.new_ids.keys()
    }
    return NewTokens(spellings, terms, of_terms, matching)

"""`--words`: terms that must each become one token."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator

import regex

from ..errors import TokextError
from ..vocabulary import SPACE, Vocabulary
from .boundaries import has_phrases
from .editors import BpeEditor, Editor
from .intermediate_pieces import reach
from .rules import Refusal, Rules, reserved_texts
from .symbols import open_symbols

#: A longer term, in characters, is a sentence in the wrong file.
MAX_TERM = 100
# Substrings up to this length are compared, to find steps that several terms share.
_SHARED = 12
_BATCH = 5_000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")

#: One word, as the base's tokens.
Form = list[str]


def add_terms(
    model: Editor, rules: Rules, terms: list[str], *, alone: bool = False
) -> tuple[dict[str, str], list[int]]:
    """Adds the terms, with the intermediate pieces that BPE needs to reach them.

    Returns the reason for each refused term, and the indexes of the intermediate pieces in `model.new`.

    With a corpus, it prefers intermediate pieces that many terms share, which leaves room for other pieces.
    For terms `alone` it prefers the longest, which other text is least likely to contain.
    """
    _check(terms, reserved_texts(model.base))
    forms = dict(zip(terms, _forms(model.base, terms, alone), strict=True))
    order = _longest_first(rules) if alone else _shared_first(rules, forms)
    whole_words = alone and isinstance(model, BpeEditor) and model.whole_words and not has_phrases(model.base)
    refused = {}
    for term, found in forms.items():
        before = len(model.new)
        # Such a base looks up each word before it merges, so a term between spaces needs no step at all.
        stepless = whole_words and not _is_unspaced(term)
        refusals = (reach(model, rules, form, order, named=True, stepless=stepless) for form in found)
        if refusal := next(filter(None, refusals), None) if found else Refusal.WORDS:
            model.undo(before)
            refused[term] = refusal.value
    whole = {"".join(form) for term, found in forms.items() if term not in refused for form in found}
    return refused, [place for place, piece in enumerate(model.new) if piece not in whole]


def split_terms(base: Vocabulary, terms: list[str]) -> set[str]:
    """The terms that are several words to the base."""
    return {term for term, found in zip(terms, _forms(base, terms, alone=True), strict=True) if not found}


def _longest_first(rules: Rules) -> Callable[[str], tuple[float, ...]]:
    def key(step: str) -> tuple[float, ...]:
        text = rules.surface(step)
        return text.isascii(), -len(text.encode(errors="surrogateescape"))

    return key


def _shared_first(rules: Rules, forms: dict[str, list[Form]]) -> Callable[[str], tuple[float, ...]]:
    texts = ("".join(form) for found in forms.values() for form in found[:1])
    shared = Counter(
        text[start:end]
        for text in texts
        for start in range(len(text))
        for end in range(start + 2, min(start + _SHARED, len(text)) + 1)
    )
    return lambda step: (rules.straddles_character(step), -shared[step], len(step))


def _check(terms: list[str], reserved: list[str]) -> None:
    find_reserved = re.compile("|".join(map(re.escape, reserved)) or "(?!)").search
    for term in terms:
        if len(term) > MAX_TERM:
            raise TokextError(
                f"--words: {term[:20]}... has over {MAX_TERM} characters. Put one term on each line."
            )
        if token := find_reserved(term):
            raise TokextError(
                f"--words: {term} collides with the base's control token {token[0]}. Take it off the list."
            )


def _is_unspaced(term: str) -> bool:
    return bool(_UNSPACED.search(term)) or unicodedata.category(term[0]) == "So"


def _forms(base: Vocabulary, terms: list[str], alone: bool) -> Iterator[list[Form]]:
    """For each term, its base tokens inside a sentence and on its own. Empty for a term of several words."""
    symbols, phrases = open_symbols(base), has_phrases(base)
    for start in range(0, len(terms), _BATCH):
        batch = terms[start : start + _BATCH]
        both = zip(batch, symbols.tokens(batch), symbols.tokens([f" {term}" for term in batch]), strict=True)
        for term, bare, spaced in both:
            if len(bare) != 1:
                yield []
            elif bare[0][0].startswith(SPACE):
                # The model puts a space before each text, which a term lacks in an unspaced script.
                first, *rest = bare[0]
                yield [[*first[1:], *rest], *bare] if _is_unspaced(term) and (first[1:] or rest) else bare
            elif phrases and len(spaced) > 1 and spaced[1:] != bare and not _is_unspaced(term):
                # After a space, its first word is one that joins no phrase.
                yield []
            elif len(spaced) != 1 or spaced == bare:
                yield bare
            elif not _is_unspaced(term):
                yield [*spaced, *bare]
            else:
                # A byte-level base may merge the space with the term's first byte.
                yield [*bare, *spaced] if alone and len(spaced[0][0]) > 1 else bare

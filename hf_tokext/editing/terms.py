"""`--words`: terms that must each become one token."""

import unicodedata
from collections import Counter

import regex

from ..errors import TokextError
from ..vocabulary import SPACE
from .editors import Editor
from .intermediate_pieces import reach
from .rules import Refusal, Rules, reserved_texts
from .symbols import Symbols

#: A longer term, in characters, is a sentence in the wrong file.
MAX_TERM = 100
# Substrings up to this length are compared, to find steps that several terms share.
_SHARED = 12
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")


def add_terms(model: Editor, rules: Rules, terms: list[str]) -> dict[str, str]:
    """Returns the terms that could not be added, each with its reason."""
    _check(terms, reserved_texts(model.base))
    symbols = Symbols(model.base)
    forms = {term: _forms(symbols, term) for term in terms}
    shared = Counter(
        text[start:end]
        for texts in forms.values()
        for text in texts[:1]
        for start in range(len(text))
        for end in range(start + 2, min(start + _SHARED, len(text)) + 1)
    )
    refused = {}
    for term, texts in forms.items():
        before = len(model.new)
        refusals = (reach(model, rules, text, shared.__getitem__, named=True) for text in texts)
        if refusal := next(filter(None, refusals), None) if texts else Refusal.WORDS:
            model.undo(before)
            refused[term] = refusal.value
    return refused


def _check(terms: list[str], reserved: list[str]) -> None:
    for term in terms:
        if len(term) > MAX_TERM:
            raise TokextError(
                f"--words: {term[:20]}... has over {MAX_TERM} characters. Put one term on each line."
            )
        for token in reserved:
            if token in term:
                raise TokextError(
                    f"--words: {term} collides with the base's control token {token}. Take it off the list."
                )


def _forms(symbols: Symbols, term: str) -> list[str]:
    """The term as the model sees it inside a sentence and on its own; nothing, if it is several words."""
    alone = symbols.words(term)
    if len(alone) != 1:
        return []
    if _UNSPACED.match(term) or unicodedata.category(term[0]) == "So":
        return [alone[0].removeprefix(SPACE), *alone]
    spaced = alone if alone[0].startswith(SPACE) else symbols.words(f" {term}")
    return [*spaced, *alone] if len(spaced) == 1 else alone

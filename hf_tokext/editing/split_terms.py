"""Advice for the terms that were refused because the base splits them into several words."""

from collections.abc import Iterator, Mapping

from ..errors import TokextError
from .boundaries import Boundaries, Widening, splits_at_spaces, widen
from .rules import Refusal
from .terms import split_terms


def split_term_notes(widening: Widening, refused: Mapping[str, str], *, keep_ascii: bool) -> tuple[str, ...]:
    """Names the narrowest flags under which each term is one word, which it finds by trying them."""
    terms = [term for term, reason in refused.items() if reason == Refusal.WORDS.value]
    if not terms:
        return ()
    if widening.base.model.algorithm == "wordpiece":
        return ("BERT's kind of tokenizer makes a word of each Han character and each punctuation mark.",)
    if widening.base.byte_level:
        return tuple(_pattern_notes(widening, terms, keep_ascii))
    if widening.within_words and not splits_at_spaces(widening.base):
        return ("Without --boundaries words, a term may hold spaces.",)
    return ()


def _pattern_notes(widening: Widening, terms: list[str], keep_ascii: bool) -> Iterator[str]:
    trials: list[tuple[Boundaries, bool, str]] = []
    if widening.boundaries == "base":
        trials.append(("words", keep_ascii, "--boundaries words"))
    if widening.boundaries != "phrases":
        trials.append(("phrases", keep_ascii, "--boundaries phrases"))
    if keep_ascii:
        trials.append(("phrases", False, "--boundaries phrases --protect none"))
    for boundaries, keep, flags in trials:
        try:
            wider = widen(widening.base, boundaries, keep_ascii=keep)
        except TokextError:
            return
        if wider.within_words or (boundaries == "words" and not wider.changed):
            continue
        split = split_terms(wider.vocabulary, terms)
        if joined := [term for term in terms if term not in split and not (keep and term.isascii())]:
            yield f"With {flags}, these can be one token: {_some(joined)}."
        cured = set(joined)
        if not (terms := [term for term in terms if term not in cured]):
            return
    if digits := [term for term in terms if any(map(str.isnumeric, term))]:
        yield f"The base's split at digits stays under every --boundaries: {_some(digits)}."
    if others := [term for term in terms if not any(map(str.isnumeric, term))]:
        yield f"These stay split under every --boundaries, so that old pieces still form: {_some(others)}."


def _some(terms: list[str], limit: int = 3) -> str:
    named = ", ".join(map(repr, terms[:limit]))
    return named if len(terms) <= limit else f"{named} and {len(terms) - limit:,} more"

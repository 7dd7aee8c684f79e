"""`--words`: terms that each become one token, as added tokens where the base allows that, or else by merges.

docs/terms.md gives the reasons for each choice.
"""

import random
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import regex
import tokenizers

from ..corpus import MAX_DOCUMENT_BYTES, Corpus
from ..corpus.terms import Terms
from ..errors import TokextError
from ..files.reading import CONFIGS
from ..formats.encoder import Encoder, flat
from ..learning.editors import BpeEditor, Editor, from_marked, open_extender
from ..runtime.tokenizer.engines import LAST_BYTE_LETTER
from ..vocabulary import SPACE, AddedToken, PieceType, Vocabulary
from .boundaries import has_phrases
from .merge import reach
from .rules import Refusal, Rules, reserved_texts
from .symbols import Symbols, open_symbols

#: The key of tokenizer_config.json that lists the ordinary pieces which are terms, so that prune keeps them.
TERM_PIECES = "term_pieces"
#: A term of fewer characters is likely to occur inside unrelated words.
_SHORT = 5
#: tokenizers finds added tokens in two passes. A term of this many bytes goes into the first, so that it wins
#: over a shorter one that overlaps it from the left, as it does in llama.cpp.
_FIRST_PASS_BYTES = 10
#: Substrings up to this length are compared, to find steps that several terms share.
_SHARED = 12
_BATCH, _TRIALS = 5_000, 2_000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_MARK = regex.compile(r"\p{M}")
_CONTROL_LIKE = re.compile(r"<[|｜].*[|｜]>|</?[A-Za-z][\w-]*>|\[/?g?[A-Z][A-Z_]{2,}\d*\]")
_BROKEN_CHARACTER = re.compile(r"\\x[89a-f][0-9a-f]")
_USE_EDIT = "looks like a control token; hf-tokext edit adds one, with --special-token or --token"

#: One word, as the base's tokens.
Form = list[str]


@dataclass(frozen=True)
class AddedTerms:
    """A `vocabulary` with the terms, the reason for each `refused` term, and the `steps` toward one."""

    base: Vocabulary
    vocabulary: Vocabulary
    refused: Mapping[str, str]
    steps: tuple[str, ...]
    #: The ids of each term that is left to the model's merges, and so can lose a character to a neighbour.
    merged: Mapping[str, set[int]]
    remarks: tuple[str, ...]

    def require_new(self) -> None:
        """Raises if the terms added nothing to the base."""
        if len(self.vocabulary) > len(self.base):
            return
        for term, reason in self.refused.items():
            count = len(self.refused)
            raise TokextError(
                f"--words: nothing to add. {count:,} cannot be one token; the first, {term!r}, {reason}."
            )
        raise TokextError("--words: nothing to add, since every term is one token already.")

    def notes(self, new: Vocabulary, texts: list[str]) -> tuple[str, ...]:
        """Lines for the summary, with how often `new` keeps the merged terms whole in `texts`."""
        if not self.merged:
            return self.remarks
        words = [token for token in self.vocabulary.added if not token.special]
        words += [AddedToken(0, term, False, single_word=not _is_unspaced(term)) for term in self.merged]
        where, found = "in the text", _occurrences(words, texts)
        if self.merged.keys().isdisjoint(found):
            texts = _trial_sentences(list(self.merged))
            where, found = "in sample sentences (--eval measures your own text)", _occurrences(words, texts)
        uses = Counter(flat(Encoder(new, controls=False).encode(texts)).tolist())
        whole = sum(min(found[term], sum(uses[index] for index in ids)) for term, ids in self.merged.items())
        total = sum(found[term] for term in self.merged)
        return (
            *self.remarks,
            f"{len(self.merged):,} of the terms are ordinary pieces, which a neighbour can break up. "
            f"{whole / max(total, 1):.1%} of their {total:,} occurrences {where} are one token.",
        )


def with_terms(
    base: Vocabulary, terms: Terms, rules: Rules, protected: Sequence[Corpus], *, alone: bool
) -> AddedTerms:
    """Appends the terms to `base`.

    Args:
        base, terms: Where to add them, and what.
        rules, protected: Which pieces are allowed, and the corpora that must keep their ids.
        alone: Whether no pieces will be learned from a corpus afterwards.
    """
    if not terms:
        return AddedTerms(base, base, {}, (), {}, ())
    # A piece that is copied from a list of the vocabulary has its spaces marked.
    listed = list(dict.fromkeys(term.replace(SPACE, " ").strip() or term for term in terms))
    _refuse_control_tokens(base, listed)
    refused = {term: _USE_EDIT for term in listed if _CONTROL_LIKE.fullmatch(term)}
    refused |= {term: "holds part of a character" for term in listed if _BROKEN_CHARACTER.search(term)}
    symbols = open_symbols(base)
    listed = [term for term in listed if term not in refused]
    forms = dict(zip(listed, _forms(base, symbols, listed, alone), strict=True))
    planner = _Planner(base, symbols)
    tokens = {term: found for term in listed if (found := planner.added_tokens(term, forms[term]))}
    forms = {term: found for term, found in forms.items() if term not in tokens}
    refused |= _take_protected(tokens, rules, protected)

    new, steps, merged = base, [], {}
    if forms:
        model = open_extender(base, "extend")
        refused |= _merge(model, rules, forms, alone)
        new = model.vocabulary() if model.new else base
        merged = {term: _ids(new, found) for term, found in forms.items() if term not in refused}
        whole = set().union(*merged.values())
        steps = [new.readable(index) for index in range(len(base), len(new)) if index not in whole]
        pieces = {
            *base.conventions.config.get(TERM_PIECES, ()),
            *(new.entries[index].text for index in whole),
        }
        config = {**new.conventions.config, TERM_PIECES: sorted(pieces)}
        new = replace(new, conventions=replace(new.conventions, config=config)) if pieces else new
    new = _with_added(new, [token for found in tokens.values() for token in found])
    remarks = terms.notes
    if known := [term for term in tokens if base.byte_level and term in planner.known]:
        remarks += (
            f"{len(known):,} of the terms, such as {known[0]!r}, were pieces of the base, which did not form "
            "them everywhere. They have new ids, and adapt gives those the old rows.",
        )
    if guarded := [term for term, found in tokens.items() if found[0].single_word]:
        remarks += (
            f"{len(guarded):,} of the terms, such as {guarded[0]!r}, could be part of a longer word, so they "
            "are one token only where no letter, digit or Chinese character touches them.",
        )
    return AddedTerms(base, new, refused, tuple(steps), merged, remarks)


def _is_unspaced(term: str) -> bool:
    return bool(_UNSPACED.search(term)) or unicodedata.category(term[0]) == "So"


def _refuse_control_tokens(base: Vocabulary, terms: list[str]) -> None:
    words = {token.text for token in base.added if not token.special}
    controls = [text for text in reserved_texts(base) if text not in words]
    find = re.compile("|".join(map(re.escape, controls)) or "(?!)").search
    for term in terms:
        if token := find(term):
            raise TokextError(
                f"--words: {term} collides with the base's control token {token[0]}. Take it off the list. "
                "To change control tokens, use hf-tokext edit."
            )


class _Planner:
    """Decides which terms become added tokens, which are cut out of a text before the model sees it."""

    def __init__(self, base: Vocabulary, symbols: Symbols) -> None:
        self._base, self._is_wordpiece = base, base.model.is_wordpiece
        # Where a text gets a leading space or is trimmed, so would the text on each side of an added token.
        is_verbatim = base.model.is_bpe and not base.model.collapses_spaces
        self._can_add = self._is_wordpiece or (is_verbatim and symbols.tokens(["a"]) == [[["a"]]])

    @cached_property
    def _pieces(self) -> list[str]:
        """The texts of the base's ordinary pieces, sorted. One that starts a word has a space before it."""
        base = self._base
        texts = (base.readable(at) for at, piece in enumerate(base.pieces) if piece.type is PieceType.NORMAL)
        return sorted(f" {text}" if self._is_wordpiece else text.replace(SPACE, " ") for text in texts)

    @cached_property
    def known(self) -> set[str]:
        return set(self._pieces)

    @cached_property
    def _all_pieces(self) -> str:
        return "\n".join(self._pieces)

    def added_tokens(self, term: str, forms: list[Form]) -> list[AddedToken]:
        """Returns a term's added tokens, without ids, or None if the model's own pieces must form it."""
        if not self._can_add or (forms and self._is_wordpiece):
            return []
        if self._base.byte_level and not term.isascii() and " " not in term and max(term) <= LAST_BYTE_LETTER:
            # The decoder would read the é of "fiancée" as the byte that it stands for in a piece.
            return []
        if _is_unspaced(term):
            if len(term) == 1 and term in self.known:
                return []
            whole_word = False
        elif forms and " " not in term:
            # Merges never cut through a token of the base, as the added token "art" would through "party".
            if len(term) < _SHORT or (len(forms[0]) <= 3 and term in self._all_pieces):
                return []
            # A vowel sign that follows must not be cut from the term's last letter.
            whole_word = bool(_MARK.search(term))
        else:
            whole_word = self._starts_longer_words(term)
        # With a space before it, a term takes that space along, unless it must be checked to be a whole word.
        spaced = term[0].isalpha() and not (_UNSPACED.match(term) or whole_word or self._is_wordpiece)
        second_pass = self._base.byte_level and len(term.encode()) < _FIRST_PASS_BYTES
        texts = [f" {term}", term] if spaced else [term]
        return [AddedToken(0, text, False, second_pass, single_word=whole_word) for text in texts]

    def _starts_longer_words(self, term: str) -> bool:
        """Says whether a term that the base splits is likely to be the start of a longer word."""
        if len(term) < _SHORT or _LETTERS.fullmatch(term):
            return term[-1].isalnum() or bool(_LETTERS.match(term[-1]))
        last = " " + term.rpartition(" ")[2]
        last = last.lower() if self._is_wordpiece else last
        after = bisect_right(self._pieces, last)
        is_start = any(piece.startswith(last) for piece in self._pieces[after : after + 1])
        return last[1:].isalpha() and (is_start or len(last[1:]) < _SHORT)


def _with_added(base: Vocabulary, tokens: list[AddedToken]) -> Vocabulary:
    added, size = {token.text: token for token in base.added}, len(base)
    for token in tokens:
        if token.text not in added:
            index = base.ids.get(token.text, size)
            size += index == size
            added[token.text] = base.model.declared_token(token._replace(id=index), None) or token
    return replace(base, added=tuple(sorted(added.values()))) if tokens else base


def _occurrences(tokens: Iterable[AddedToken], texts: list[str]) -> Counter[str]:
    """Counts how often tokenizers would cut each token out of `texts`, with or without a space."""
    finder = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
    finder.add_tokens([tokenizers.AddedToken(**token.entry()) for token in tokens])
    found = finder.encode_batch_fast(texts, add_special_tokens=False)
    return Counter(finder.id_to_token(index).lstrip() for each in found for index in each.ids if index)


def _take_protected(
    tokens: dict[str, list[AddedToken]], rules: Rules, corpora: Sequence[Corpus]
) -> dict[str, str]:
    """Removes from `tokens` the terms that would change protected text, and returns the reason for each."""
    refused = {term: Refusal.ASCII.value for term in tokens if rules.protects_ascii and term.isascii()}
    for corpus in corpora if tokens else ():
        for batch in corpus.batches(max_bytes=MAX_DOCUMENT_BYTES):
            # A term that is refused may have hidden a shorter one.
            while found := _occurrences((t for term in tokens.keys() - refused for t in tokens[term]), batch):
                refused |= dict.fromkeys(found, Refusal.PROTECTED.value)
    for term in refused:
        del tokens[term]
    return refused


def _trial_sentences(terms: list[str]) -> list[str]:
    """Passages of the shipped samples, each with a term at a random place."""
    rng, sentences = random.Random(0), []
    chinese, english = ((CONFIGS / "samples" / name).read_text("utf-8") for name in ("zh.txt", "en.txt"))
    words = english.split()
    for term in rng.choices(terms, k=min(_TRIALS, 50 * len(terms))):
        units, glue = (chinese, "") if _is_unspaced(term) else (words, " ")
        at = rng.randrange(4, len(units))
        sentences.append(glue.join([*units[at - 4 : at], term, *units[at : at + 4]]))
    return sentences


def _merge(model: Editor, rules: Rules, forms: dict[str, list[Form]], alone: bool) -> dict[str, str]:
    """Adds terms as pieces, with the steps that BPE needs. Returns the reason for each that is refused.

    With a corpus, it prefers steps that many terms share, which leaves room for other pieces.
    For terms `alone` it prefers the longest, which other text is least likely to contain.
    """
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
    return refused


def _ids(vocabulary: Vocabulary, forms: list[Form]) -> set[int]:
    texts = ["".join(form) for form in forms]
    if vocabulary.model.is_wordpiece:
        texts = [from_marked(text, vocabulary.model.continuing_prefix) for text in texts]
    return {vocabulary.ids[text] for text in texts}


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


def _forms(base: Vocabulary, symbols: Symbols, terms: list[str], alone: bool) -> Iterator[list[Form]]:
    """Finds each term's base tokens inside a sentence and alone. A term of several words gets none."""
    phrases = has_phrases(base)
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

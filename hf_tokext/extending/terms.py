"""Makes each term of `--words` one token: an added token where the base allows that, or else a piece.

docs/terms.md gives the reasons for each choice.
"""

import random
import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import regex

from ..alignment import meaning_of
from ..errors import Option, TokextError
from ..files.reading import CONFIGS
from ..formats.encoder import Encoder
from ..learning.boundaries import has_phrases
from ..learning.editors import BpeEditor, Editor, from_marked, open_extender
from ..learning.rules import ProtectedText, Refusal, Rules, control_texts
from ..learning.symbols import Symbols, open_symbols
from ..runtime.tokenizer.engines import LAST_BYTE_LETTER
from ..runtime.tokenizer.splitting import TokenFinder
from ..text import any_of
from ..vocabulary import SPACE, TERM_PIECES, AddedToken, PieceType, Vocabulary
from .reaching import StepOrder, reach

#: A term of fewer characters is likely to occur inside unrelated words.
_SHORT = 5
#: An added token is refused if its last word is a prefix of more than this many of the base's pieces.
#: "vitamin c", for example, would also match inside "vitamin complex".
_MOST_LONGER_WORDS = 20
#: tokenizers matches non-normalized added tokens before normalized ones. A term of at least this many bytes
#: is made non-normalized, so that it beats a shorter term that overlaps it from the left, as in llama.cpp.
_FIRST_PASS_BYTES = 10
#: Substrings up to this length are counted, to find intermediate merges that several terms can share.
_SHARED = 12
_BATCH, _TRIALS = 5_000, 2_000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_MARK = regex.compile(r"\p{M}")
_CONTROL_LIKE = re.compile(r"<[|｜].*[|｜]>|</?[A-Za-z][\w-]*>|\[/?g?[A-Z][A-Z_]{2,}\d*\]")
_BROKEN_CHARACTER = re.compile(r"\\x[89a-f][0-9a-f]")

#: The base's tokens for one spelling of a term, such as with or without a space before it.
Form = list[str]


@dataclass(frozen=True)
class AddedTerms:
    """The `vocabulary` with the terms, why each `refused` term failed, and the intermediate pieces."""

    vocabulary: Vocabulary
    refused: Mapping[str, Refusal]
    steps: tuple[str, ...]
    #: The ids of each term that became an ordinary piece. In running text, an old merge can still break it
    #: up.
    merged: Mapping[str, set[int]]

    def notes(self, new: Vocabulary, texts: list[str]) -> tuple[str, ...]:
        """Returns a note on how often `new` splits the `merged` terms in `texts`, if it ever does."""
        if not self.merged:
            return ()
        where, (broken, total) = "in the text", self._broken(new, texts)
        if not total:
            where = "in sample sentences (--eval measures your own text)"
            broken, total = self._broken(new, _trial_sentences(list(self.merged)))
        if not broken:
            return ()
        return (
            f"{len(self.merged):,} of the terms are ordinary pieces, and a neighbour breaks up "
            f"{broken / total:.1%} of their {total:,} occurrences {where}. Where that matters, list the term "
            "together with its neighbour too.",
        )

    def _broken(self, new: Vocabulary, texts: list[str]) -> tuple[int, int]:
        """Counts the occurrences of merged terms that have a token boundary inside, and all occurrences.

        The terms are sought in the decoded tokens, so that the offsets hold after normalisation.
        """
        meaning = meaning_of(new)
        sought = {token.text: token for token in self.vocabulary.added if not token.special}
        for term, ids in self.merged.items():
            spelling = meaning(min(ids)).decode(errors="surrogateescape").strip() or term
            sought[spelling] = AddedToken(-1, spelling, False, single_word=not _is_unspaced(term))
        find, broken, total = TokenFinder(sought).find, 0, 0
        for ids_of_text in Encoder(new, added_tokens="words").encode(texts):
            parts = list(map(meaning, ids_of_text))
            cuts, text = set(accumulate(map(len, parts))), b"".join(parts).decode(errors="surrogateescape")
            offsets = [0, *accumulate(len(each.encode(errors="surrogateescape")) for each in text)]
            for start, end in ((start, end) for start, end, token in find(text) if token.id < 0):
                broken += not cuts.isdisjoint(range(offsets[start] + 1, offsets[end]))
                total += 1
        return broken, total


def with_terms(base: Vocabulary, terms: list[str], rules: Rules, *, alone: bool) -> AddedTerms:
    """Appends the terms to `base`. `alone` says that no pieces will be learned from a corpus afterwards."""
    if not terms and not alone:
        return AddedTerms(base, {}, (), {})
    # A term that was copied from a vocabulary listing has ▁ for its spaces.
    terms = list(dict.fromkeys(term.replace(SPACE, " ").strip() or term for term in terms))
    _refuse_control_tokens(base, terms)
    refused = {term: Refusal.CONTROL_LIKE for term in terms if _CONTROL_LIKE.fullmatch(term)}
    refused |= {term: Refusal.BROKEN for term in terms if _BROKEN_CHARACTER.search(term)}
    terms = [term for term in terms if term not in refused]
    symbols = open_symbols(base)
    forms = dict(zip(terms, _forms(base, symbols, terms), strict=True))
    planner = _Planner(base, symbols)
    tokens = {term: found for term in terms if (found := planner.added_tokens(term, forms[term]))}
    forms = {term: found for term, found in forms.items() if term not in tokens}
    refused |= {term: Refusal.CUTS_WORDS for term in tokens if planner.cuts_words(tokens[term][0])}
    refused |= _protected({term: tokens[term] for term in tokens if term not in refused}, rules.protect)

    new, steps, merged = base, [], {}
    if forms:
        model = open_extender(base, "extend")
        refused |= _merge(model, rules, forms, alone)
        new = model.vocabulary() if model.new else base
        merged = {term: _ids(new, found) for term, found in forms.items() if term not in refused}
        whole = set().union(*merged.values())
        steps = [new.readable(index) for index in range(len(base), len(new)) if index not in whole]
        new = with_term_pieces(new, (new.entries[index].text for index in whole))
    new = with_added(new, [token for term in tokens if term not in refused for token in tokens[term]])
    if alone and len(new) == len(base):
        for term, reason in refused.items():
            first = f": nothing to add. {len(refused):,} cannot be one token; the first, {term!r}, "
            raise TokextError(Option("words"), first, *reason.value, ".")
        raise TokextError(Option("words"), ": nothing to add, since every term is one token already.")
    return AddedTerms(new, refused, tuple(steps), merged)


def with_term_pieces(vocabulary: Vocabulary, texts: Iterable[str]) -> Vocabulary:
    """Lists these pieces as terms in the tokenizer's config, so that `prune` keeps them."""
    conventions = vocabulary.conventions
    listed = sorted({*conventions.config.get(TERM_PIECES, ()), *texts} & vocabulary.ids.keys())
    config = {**conventions.config, TERM_PIECES: listed}
    return replace(vocabulary, conventions=replace(conventions, config=config)) if listed else vocabulary


def _is_unspaced(term: str) -> bool:
    """Says whether the term is an emoji, or in a script that has no spaces between words."""
    return bool(_UNSPACED.search(term)) or unicodedata.category(term[0]) == "So"


def _refuse_control_tokens(base: Vocabulary, terms: list[str]) -> None:
    controls = any_of(control_texts(base))
    for term in terms:
        if token := controls.search(term):
            raise TokextError(
                Option("words"),
                f": {term} collides with the base's control token {token[0]}. Take it off the list. "
                "To change control tokens, use hf-tokext edit.",
            )


class _Planner:
    """Decides which terms become added tokens, which are matched in the text before BPE runs."""

    def __init__(self, base: Vocabulary, symbols: Symbols) -> None:
        self._base, self._is_wordpiece = base, base.model.is_wordpiece
        # A model that adds a leading space or strips spaces would do so on each side of an added token too.
        is_verbatim = base.model.is_bpe and not base.model.collapses_spaces
        self._can_add = self._is_wordpiece or (is_verbatim and symbols.tokens(["a"]) == [[["a"]]])

    @cached_property
    def _pieces(self) -> list[str]:
        """The texts of the base's ordinary pieces, sorted. One that starts a word has a space before it."""
        base = self._base
        texts = (base.readable(at) for at, piece in enumerate(base.pieces) if piece.type is PieceType.NORMAL)
        return sorted(f" {text}" if self._is_wordpiece else text.replace(SPACE, " ") for text in texts)

    @cached_property
    def _all_pieces(self) -> str:
        return "\n".join(self._pieces)

    def added_tokens(self, term: str, forms: list[Form]) -> list[AddedToken]:
        """Returns a term's added tokens, without ids, or none if the model's own pieces must form it."""
        if not self._can_add or (forms and self._is_wordpiece):
            return []
        if self._base.byte_level and not term.isascii() and " " not in term and max(term) <= LAST_BYTE_LETTER:
            # A byte-level decoder would read the é of an added token such as "fiancée" as a raw byte.
            return []
        if forms and self._suits_merges(term, forms[0]):
            return []
        lowercases = any(step.get("lowercase") for step in self._base.model.steps("normalizer"))
        if lowercases and term.lower() != term.upper():
            # It must match whole words only, or WordPiece would treat the rest of a word as a new word.
            return [AddedToken(0, term.lower(), False, normalized=True, single_word=True)]
        # A second token includes the space before the term, which would otherwise be a token of its own.
        spaced = term[0].isalpha() and not (_UNSPACED.match(term) or self._is_wordpiece)
        second_pass = self._base.byte_level and len(term.encode()) < _FIRST_PASS_BYTES
        return [
            AddedToken(0, text, False, second_pass) for text in ([f" {term}", term] if spaced else [term])
        ]

    def _suits_merges(self, term: str, tokens: Form) -> bool:
        """Says whether a term should be an ordinary piece: it is one already, or occurs in longer words.

        An added token "art" would split "party". A new merge never splits a token of the base.
        """
        if len(tokens) == 1 or ((len(tokens) <= 3 or _is_unspaced(term)) and term in self._all_pieces):
            return True
        # An added token would also separate the term's last letter from a vowel sign that follows it.
        return not _is_unspaced(term) and " " not in term and (len(term) < _SHORT or bool(_MARK.search(term)))

    def cuts_words(self, token: AddedToken) -> bool:
        """Says whether a phrase would cut everyday words, as "vitamin c" would "vitamin complex".

        Matching only whole words would prevent that, but llama.cpp cannot, and would then give other ids.
        """
        _, space, last = token.text.strip().rpartition(" ")
        if token.single_word or not (space and last.isalpha() and last.islower()) or _is_unspaced(last):
            return False
        first, end = (bisect_left(self._pieces, f" {last}{rest}") for rest in ("\0", "\U0010ffff"))
        return end - first > _MOST_LONGER_WORDS


def with_added(base: Vocabulary, tokens: list[AddedToken]) -> Vocabulary:
    """Appends added tokens. One that is spelled like a piece takes that piece's id."""
    added, size = {token.text: token for token in base.added}, len(base)
    for token in tokens:
        if token.text not in added:
            index = base.ids.get(token.text, size)
            size += index == size
            added[token.text] = base.model.declared_token(token._replace(id=index), None) or token
    return replace(base, added=tuple(sorted(added.values()))) if tokens else base


def _protected(tokens: dict[str, list[AddedToken]], protect: ProtectedText) -> dict[str, Refusal]:
    """Returns the terms whose added tokens would change protected text, with the reason for each."""
    refused = {term: Refusal.ASCII for term in tokens if protect.ascii and term.isascii()}
    owners = {token.text: term for term, found in tokens.items() for token in found}
    sought = {token.text: token for term in tokens.keys() - refused for token in tokens[term]}
    is_folded, finder = any(token.single_word for token in sought.values()), TokenFinder(sought)
    for batch in protect.batches() if tokens else ():
        texts = [text.lower() for text in batch] if is_folded else batch
        # The finder takes the longest match, so search again for shorter terms once that one is refused.
        while found := {owners[token.text] for text in texts for *_, token in finder.find(text)}:
            refused |= dict.fromkeys(found, Refusal.PROTECTED)
            sought = {text: token for text, token in sought.items() if owners[text] not in found}
            finder = TokenFinder(sought)
    return refused


def _trial_sentences(terms: list[str]) -> list[str]:
    """Returns passages of the shipped samples, each with a term at a random place."""
    rng, sentences = random.Random(0), []
    chinese, english = ((CONFIGS / "samples" / name).read_text("utf-8") for name in ("zh.txt", "en.txt"))
    words = english.split()
    for term in rng.choices(terms, k=min(_TRIALS, 50 * len(terms))):
        units, glue = (chinese, "") if _is_unspaced(term) else (words, " ")
        at = rng.randrange(4, len(units))
        sentences.append(glue.join([*units[at - 4 : at], term, *units[at : at + 4]]))
    return sentences


def _merge(model: Editor, rules: Rules, forms: dict[str, list[Form]], alone: bool) -> dict[str, Refusal]:
    """Adds terms as pieces, with the steps that BPE needs. Returns the reason for each that is refused.

    With a corpus, it prefers intermediate pieces that many terms share, which leaves more ids for learned
    pieces. With terms `alone`, it prefers the longest, which other text is least likely to contain.
    """
    order = _longest_first(rules) if alone else _shared_first(rules, forms)
    whole_words = alone and isinstance(model, BpeEditor) and model.whole_words and not has_phrases(model.base)
    refused = {}
    for term, found in forms.items():
        before = len(model.new)
        # With ignore_merges a base looks up each word before it merges, so a term that stands between spaces
        # needs no intermediate pieces.
        stepless = whole_words and not _is_unspaced(term)
        refusals = (reach(model, rules, form, order, named=True, stepless=stepless) for form in found)
        if refusal := next(filter(None, refusals), None) if found else Refusal.WORDS:
            model.undo(before)
            refused[term] = refusal
    return refused


def _ids(vocabulary: Vocabulary, forms: list[Form]) -> set[int]:
    texts = ["".join(form) for form in forms]
    if vocabulary.model.is_wordpiece:
        texts = [from_marked(text, vocabulary.model.continuing_prefix) for text in texts]
    return {vocabulary.ids[text] for text in texts}


def _longest_first(rules: Rules) -> StepOrder:
    def key(step: str) -> tuple[float, ...]:
        text = rules.surface(step)
        return text.isascii(), -len(text.encode(errors="surrogateescape"))

    return key


def _shared_first(rules: Rules, forms: dict[str, list[Form]]) -> StepOrder:
    texts = ("".join(form) for found in forms.values() for form in found[:1])
    shared = Counter(
        text[start:end]
        for text in texts
        for start in range(len(text))
        for end in range(start + 2, min(start + _SHARED, len(text)) + 1)
    )
    return lambda step: (rules.straddles_character(step), -shared[step], len(step))


def _forms(base: Vocabulary, symbols: Symbols, terms: list[str]) -> Iterator[list[Form]]:
    """Yields each term's tokens, with and without a leading space, or none if it is pre-split into words."""
    phrases = has_phrases(base)
    for start in range(0, len(terms), _BATCH):
        batch = terms[start : start + _BATCH]
        both = zip(batch, symbols.tokens(batch), symbols.tokens([f" {term}" for term in batch]), strict=True)
        for term, bare, spaced in both:
            if len(bare) != 1:
                yield []
            elif bare[0][0].startswith(SPACE):
                # Drop the model's dummy prefix if the term is in a script without spaces.
                first, *rest = bare[0]
                yield [[*first[1:], *rest]] if _is_unspaced(term) and (first[1:] or rest) else bare
            elif phrases and len(spaced) > 1 and spaced[1:] != bare and not _is_unspaced(term):
                # After a space, the phrase pattern keeps the term's first word apart, so the term cannot be
                # one piece.
                yield []
            elif len(spaced) != 1 or spaced == bare or _is_unspaced(term):
                yield bare
            else:
                yield [*spaced, *bare]

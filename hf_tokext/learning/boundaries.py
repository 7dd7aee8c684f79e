"""Implements `--boundaries`, which widens a byte-level tokenizer's split pattern to allow longer pieces.

Written folders hold these patterns, and later runs recognise them by their exact text. Do not change them.
"""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from ..errors import Option, TokextError
from ..formats.llama_cpp import find_pre_tokenizer, ignores_merges
from ..vocabulary import Vocabulary, is_text, to_bytes
from .editors import BpeEditor

Boundaries = Literal["base", "words", "phrases"]

_LETTERS = r"\p{L}+"
_LETTERS_MARKS_AND_JOINERS = r"\p{L}[\p{L}\p{M}\u200c\u200d]*"

_VISIBLE = r"[^\s\p{N}]"
_VISIBLE_NON_ASCII = r"[^\s\p{N}\x00-\x7f]"
_SIGN = r"[^\s\p{L}\p{N}]"
_NEXT_WORD = r"\S| (?!\s)"
#: The word boundaries that a multi-word piece may cross next to a non-ASCII character. Pure ASCII text is
#: split as before.
_JOINS_OUTSIDE_ASCII = (
    rf"(?<={_VISIBLE_NON_ASCII})(?={_NEXT_WORD}|[\r\n])"
    rf"|(?<={_VISIBLE_NON_ASCII}{_SIGN})(?= (?!\s))"
    rf"|(?<={_VISIBLE})(?= ?{_SIGN}?{_VISIBLE_NON_ASCII})"
)
#: The word boundaries that a multi-word piece may cross in any text. They are only those that no existing
#: piece spans, so the existing merges still give the same tokens. Boundaries inside runs of spaces, at
#: changes of case and after a run of punctuation do not qualify.
_JOINS_ANYWHERE = (
    rf"(?<={_VISIBLE})(?= (?!\s))"
    rf"|(?<=\p{{L}})(?={_SIGN}|[\r\n])"
    rf"|(?<=\p{{L}}{_SIGN})(?=\p{{L}})"
    # A phrase may cross a line break, except one after a letter, since chat prompts end in "assistant\n".
    r"|(?<=\P{L}\n)(?=\p{L})"
    rf"|{_JOINS_OUTSIDE_ASCII}"
)
#: Matches a split pattern that only isolates some scripts, as DeepSeek's does with Han and kana.
_SCRIPT_STEP = re.compile(r"\[(?:[^\x00-\x7f]-?)+\]\+")
#: The pattern for `--boundaries phrases` lists words that must stay apart. More than this many would make it
#: slow.
MAX_WORDS = 10_000
#: The characters to escape in a pattern. re.escape also escapes spaces, which some regex engines reject.
_SPECIAL = re.compile(r"[\\.^$|?*+()\[\]{}]")


@dataclass(frozen=True)
class Widening:
    """The result of `--boundaries`: `vocabulary` is `base` with its new split pattern, if it needs one.

    `within_words` is set if no split pattern keeps pieces inside words, so that `Rules` has to enforce that.
    `notes` are lines for the summary.
    """

    base: Vocabulary
    vocabulary: Vocabulary
    boundaries: Boundaries = "base"
    within_words: bool = False
    notes: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        return self.vocabulary is not self.base


def widen(
    base: Vocabulary, boundaries: Boundaries, *, keep_ascii: bool, keep_whole_words: bool = True
) -> Widening:
    """Widens the base's split pattern. With `keep_ascii`, it splits ASCII text exactly as before.

    With `keep_whole_words`, words that the base has as pieces only through `ignore_merges` are kept apart
    from their neighbours, so that they stay one token. Finding those words takes seconds.
    """
    if boundaries == "base":
        return Widening(base, base)
    if not base.byte_level:
        return _without_pattern(base, boundaries)
    patterns = word_patterns(base)
    if len(patterns) != 1:
        raise TokextError(
            Option("boundaries", boundaries),
            ": the base's pre-tokenizer cannot be widened. That needs one pattern that finds words, and no "
            "add_prefix_space. Leave this option out.",
        )
    if boundaries == "phrases":
        new = _replaced(base, patterns[0], _phrases(base, patterns[0], keep_ascii, keep_whole_words))
    elif has_phrases(base):
        return Widening(base, base, boundaries, within_words=True)
    else:
        new = _words(base, patterns[0])
    return Widening(base, new, boundaries, notes=(_note(base, new, boundaries),))


def has_phrases(vocabulary: Vocabulary) -> bool:
    """Says whether the vocabulary's split pattern was made by `--boundaries phrases`."""
    return any(map(_phrase_parts, word_patterns(vocabulary)))


def word_patterns(vocabulary: Vocabulary) -> list[str]:
    """Returns the split patterns that match words, as opposed to only digits or one script."""
    return [pattern for pattern in _patterns(vocabulary) if r"\p{L" in pattern]


def _patterns(vocabulary: Vocabulary) -> list[str]:
    found: list[str] = []

    def collect(pattern: str) -> str:
        found.append(pattern)
        return pattern

    vocabulary.model.with_split_patterns(collect)
    return found


def _replaced(base: Vocabulary, old: str, new: str) -> Vocabulary:
    """Replaces one split pattern. A phrase pattern also replaces those that isolate a script."""

    def change(pattern: str) -> str | None:
        if _SCRIPT_STEP.fullmatch(pattern) and _phrase_parts(new):
            return None
        return new if pattern == old else pattern

    return base if new == old else replace(base, model=base.model.with_split_patterns(change))


def _words(base: Vocabulary, pattern: str) -> Vocabulary:
    # Qwen3.5's pattern is Qwen3's with this change. The change still splits at zero-width joiners, so use it
    # only if llama.cpp knows the resulting pattern.
    marks = pattern.replace(_LETTERS, r"[\p{L}\p{M}]+").replace(_SIGN, r"[^\s\p{L}\p{M}\p{N}]")
    if _LETTERS in pattern and find_pre_tokenizer(named := _replaced(base, pattern, marks)):
        return named
    return _replaced(base, pattern, pattern.replace(_LETTERS, _LETTERS_MARKS_AND_JOINERS))


def _phrase_pattern(word: str, alone: str, joins: str) -> str:
    """Returns a pattern that matches a `word`, and further words for as long as `joins` matches between them.

    The pattern therefore only removes the base's word boundaries, and never adds one. A word that ends in a
    digit is never appended, and a word that `alone` matches joins neither neighbour. The limit of 999 words
    keeps tiktoken's backtracking stack small.
    """
    joinable = f"(?!{alone})(?>{word})" if alone else f"(?>{word})"
    phrase = rf"{joinable}(?:(?:{joins}){joinable}(?<!\p{{N}})){{0,999}}"
    return f"{phrase}|{word}" if alone else phrase


def _phrase_parts(pattern: str) -> tuple[str, str] | None:
    """Returns the `word` and `alone` from which `_phrase_pattern` made this pattern, if it did."""
    for joins in (_JOINS_ANYWHERE, _JOINS_OUTSIDE_ASCII):
        guard, _, word = pattern.partition(f")(?:(?:{joins})")[0].partition("(?>")
        alone = guard.removeprefix("(?!").removesuffix(")")
        if pattern == _phrase_pattern(word, alone, joins):
            return word, alone
    return None


def _phrases(base: Vocabulary, pattern: str, keep_ascii: bool, keep_whole_words: bool) -> str:
    if parts := _phrase_parts(pattern):
        return pattern if keep_ascii else _phrase_pattern(*parts, _JOINS_ANYWHERE)
    word = pattern.replace(_LETTERS, _LETTERS_MARKS_AND_JOINERS)
    for script in filter(_SCRIPT_STEP.fullmatch, _patterns(base)):
        # DeepSeek's separate pattern for Han and kana is about to be removed. It kept a run of spaces in one
        # piece before those scripts, so the word pattern must now do that.
        word = word.replace(r"\s+(?!\S)", rf"\s+(?={script[:-1]})|\s+(?!\S)")
    alone = _whole_word_pattern(base) if keep_whole_words else ""
    return _phrase_pattern(word, alone, _JOINS_OUTSIDE_ASCII if keep_ascii else _JOINS_ANYWHERE)


def _note(base: Vocabulary, new: Vocabulary, boundaries: Boundaries) -> str:
    if new is base:
        does = "keeps combining marks inside words" if boundaries == "words" else "joins words into phrases"
        note = f"--boundaries {boundaries} changes nothing: the base's pattern already {does}."
        if boundaries == "words" and _LETTERS_MARKS_AND_JOINERS not in word_patterns(base)[0]:
            note += " It starts a new word at a joiner, which --boundaries phrases crosses."
        return note
    if named := find_pre_tokenizer(new):
        return (
            f"The split pattern is now the one that llama.cpp knows as {named.name}. "
            "It keeps combining marks inside words, but starts a new word at a joiner."
        )
    return "The split pattern is new, and llama.cpp has no name for it: the result will not run there."


def _without_pattern(base: Vocabulary, boundaries: Boundaries) -> Widening:
    """Handles a base that is not byte-level, and so has no split pattern to widen."""
    splitters = ("Metaspace", "Whitespace", "WhitespaceSplit", "BertPreTokenizer")
    steps = base.model.steps("pre_tokenizer")
    if boundaries == "words":
        reason = "WordPiece keeps its pieces within words already" if base.model.is_wordpiece else ""
    elif any(step["type"] in splitters and step.get("split", True) for step in steps):
        reason = "this kind of tokenizer always splits at spaces"
    else:
        reason = "the base has no split pattern, so its pieces can cross spaces and punctuation already"
    notes = (f"--boundaries {boundaries} changes nothing: {reason}.",) if reason else ()
    return Widening(base, base, boundaries, boundaries == "words", notes)


def _whole_word_pattern(base: Vocabulary) -> str:
    """Returns a pattern for the pieces that the base finds only as whole words, as Llama 3 does.

    No merge produces those pieces, so inside a phrase they would take several tokens.
    """
    if not ignores_merges(base):
        return ""
    model = BpeEditor(base)
    unmerged = (to_bytes(piece) for piece in model.scores if len(model.cut(piece)) > 1)
    words = [raw.decode() for raw in unmerged if is_text(raw)]
    if len(words) > MAX_WORDS:
        raise TokextError(
            Option("boundaries", "phrases"),
            f": {len(words):,} pieces of the base, such as {words[-1]!r}, form only as whole words, and a "
            f"phrase pattern can keep at most {MAX_WORDS:,}. If you added them with ",
            Option("words"),
            ", add them to the original base again, with a corpus and these boundaries.",
        )
    return rf"{_trie(sorted(words))}(?!\p{{L}})" if words else ""


def _trie(words: list[str]) -> str:
    """Nests sorted words as alternatives, so that a backtracking engine reads a common prefix once."""
    branches = [
        _SPECIAL.sub(r"\\\g<0>", first) + _trie([word[1:] for word in group])
        for first, group in groupby(filter(None, words), lambda word: word[0])
    ]
    if not branches:
        return ""
    if not words[0]:
        return f"(?:{'|'.join(branches)})?"
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"

"""`--boundaries`: where a new piece must end. For a byte-level base, that is its split pattern.

Folders hold the patterns that are built here, and a later run recognises them by their text.
"""

import re
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, get_args

from ..errors import TokextError
from ..formats.llama_cpp import find_pre_tokenizer, ignores_merges
from ..vocabulary import Vocabulary, is_text, to_bytes
from .editors import BpeEditor

Boundaries = Literal["base", "words", "phrases"]

_LETTERS = r"\p{L}+"
_LETTERS_MARKS_AND_JOINERS = r"\p{L}[\p{L}\p{M}\u200c\u200d]*"

# The places where a phrase goes on from one of the base's words to the next.
_VISIBLE = r"[^\s\p{N}]"
_VISIBLE_NON_ASCII = r"[^\s\p{N}\x00-\x7f]"
_SIGN = r"[^\s\p{L}\p{N}]"
_NEXT_WORD = r"\S| (?!\s)"
#: Each of these has a character outside ASCII nearby, so ASCII text is split as before.
_JOINS_OUTSIDE_ASCII = (
    rf"(?<={_VISIBLE_NON_ASCII})(?={_NEXT_WORD}|[\r\n])"
    rf"|(?<={_VISIBLE_NON_ASCII}{_SIGN})(?= (?!\s))"
    rf"|(?<={_VISIBLE})(?= ?{_SIGN}?{_VISIBLE_NON_ASCII})"
)
#: No piece of a base spans one of these places, so its merges give the same tokens as before. Runs of
#: spaces, changes of case and the end of a run of punctuation are left out, because old pieces do span those.
_JOINS_ANYWHERE = (
    rf"(?<={_VISIBLE})(?= (?!\s))"
    rf"|(?<=\p{{L}})(?={_SIGN}|[\r\n])"
    rf"|(?<=\p{{L}}{_SIGN})(?=\p{{L}})"
    # After a line break, but not that of "assistant\n", with which a chat prompt ends.
    r"|(?<=\P{L}\n)(?=\p{L})"
    rf"|{_JOINS_OUTSIDE_ASCII}"
)
# A step that only isolates some scripts, as DeepSeek's does with Han and kana.
_SCRIPT_STEP = re.compile(r"\[(?:[^\x00-\x7f]-?)+\]\+")
#: A longer list of whole words would make the pattern slow to load and to run.
MAX_WORDS = 10_000
# re.escape also escapes spaces and other characters, which not every engine accepts.
_SPECIAL = re.compile(r"[\\.^$|?*+()\[\]{}]")


@dataclass(frozen=True)
class Widening:
    """The result of `--boundaries`: `vocabulary` is `base` with its new split pattern, if it needs one.

    `within_words` is set if no split pattern keeps pieces inside words, so that `Rules` has to enforce that.
    `notes` are for the user.
    """

    base: Vocabulary
    vocabulary: Vocabulary
    boundaries: Boundaries = "base"
    within_words: bool = False
    notes: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        return self.vocabulary is not self.base


def check_boundaries(boundaries: str) -> None:
    if boundaries not in get_args(Boundaries):
        raise TokextError(f"--boundaries {boundaries}: choose base, words or phrases.")


def widen(
    base: Vocabulary, boundaries: Boundaries, *, keep_ascii: bool, keep_whole_words: bool = True
) -> Widening:
    """Widens the base's split pattern. With `keep_ascii`, it splits ASCII text exactly as before.

    `keep_whole_words` keeps out of phrases the words that no merge reaches. Finding them takes seconds.
    """
    check_boundaries(boundaries)
    if boundaries == "base":
        return Widening(base, base)
    if not base.byte_level:
        return _without_pattern(base, boundaries)
    patterns = word_patterns(base)
    if len(patterns) != 1:
        raise TokextError(
            f"--boundaries {boundaries}: the base's pre-tokenizer cannot be widened. That needs one pattern "
            "that finds words, and no add_prefix_space. Leave out --boundaries."
        )
    if boundaries == "phrases":
        phrases = _phrases(base, patterns[0], keep_ascii, keep_whole_words)
        new = _changed(base, patterns[0], phrases, keep_scripts_apart=False)
    else:
        new = base if has_phrases(base) else _words(base, patterns[0])
    within_words = has_phrases(base) and boundaries == "words"
    notes = () if within_words else _notes(base, new, boundaries)
    return Widening(base, new, boundaries, within_words, notes)


def has_phrases(vocabulary: Vocabulary) -> bool:
    """Says whether its pattern was made by `--boundaries phrases`."""
    return any(map(_phrase_parts, word_patterns(vocabulary)))


def word_patterns(vocabulary: Vocabulary) -> list[str]:
    """Returns those of its split patterns that find words, and not digits or one script."""
    return [pattern for pattern in _patterns(vocabulary) if r"\p{L" in pattern]


def _patterns(vocabulary: Vocabulary) -> list[str]:
    found: list[str] = []

    def collect(pattern: str) -> str:
        found.append(pattern)
        return pattern

    vocabulary.model.with_split_patterns(collect)
    return found


def _changed(base: Vocabulary, old: str, new: str, *, keep_scripts_apart: bool = True) -> Vocabulary:
    def change(pattern: str) -> str | None:
        if pattern == old:
            return new
        return pattern if keep_scripts_apart or not _SCRIPT_STEP.fullmatch(pattern) else None

    return base if new == old else replace(base, model=base.model.with_split_patterns(change))


def _words(base: Vocabulary, pattern: str) -> Vocabulary:
    # This is how Qwen3.5 changed Qwen3's pattern. It leaves out the joiners, but llama.cpp may know it.
    marks = pattern.replace(_LETTERS, r"[\p{L}\p{M}]+").replace(_SIGN, r"[^\s\p{L}\p{M}\p{N}]")
    if _LETTERS in pattern and find_pre_tokenizer(named := _changed(base, pattern, marks)):
        return named
    return _changed(base, pattern, pattern.replace(_LETTERS, _LETTERS_MARKS_AND_JOINERS))


def _phrase_pattern(word: str, alone: str, joins: str) -> str:
    """Returns a pattern that matches a `word`, and further words for as long as `joins` matches between them.

    So it removes boundaries of the base, and never adds one. A word that ends in a digit is never appended,
    and one that `alone` matches joins neither neighbour. The limit of 999 words keeps tiktoken's
    backtracking stack small.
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
        # That step goes. It kept a run of spaces whole before its scripts, as this now does.
        word = word.replace(r"\s+(?!\S)", rf"\s+(?={script[:-1]})|\s+(?!\S)")
    alone = whole_word_pattern(base) if keep_whole_words else ""
    return _phrase_pattern(word, alone, _JOINS_OUTSIDE_ASCII if keep_ascii else _JOINS_ANYWHERE)


def _notes(base: Vocabulary, new: Vocabulary, boundaries: Boundaries) -> tuple[str, ...]:
    if new is base:
        does = "keeps combining marks inside words" if boundaries == "words" else "joins words into phrases"
        note = f"--boundaries {boundaries} changes nothing: the base's pattern already {does}."
        if boundaries == "words" and _LETTERS_MARKS_AND_JOINERS not in word_patterns(base)[0]:
            note += " It starts a new word at a joiner, which --boundaries phrases crosses."
        return (note,)
    if named := find_pre_tokenizer(new):
        return (
            f"The split pattern is now the one that llama.cpp knows as {named.name}. "
            "It keeps combining marks inside words, but starts a new word at a joiner.",
        )
    return ("The split pattern is new, and llama.cpp has no name for it: the result will not run there.",)


def _without_pattern(base: Vocabulary, boundaries: Boundaries) -> Widening:
    notes: tuple[str, ...] = ()
    if boundaries == "phrases" and splits_at_spaces(base):
        notes = ("--boundaries phrases changes nothing: this kind of tokenizer always splits at spaces.",)
    elif boundaries == "phrases":
        notes = (
            "--boundaries phrases changes nothing: the base has no split pattern, "
            "so its pieces can cross spaces and punctuation already.",
        )
    elif base.model.is_wordpiece:
        notes = ("--boundaries words changes nothing: WordPiece keeps its pieces within words already.",)
    return Widening(base, base, boundaries, boundaries == "words", notes)


def splits_at_spaces(vocabulary: Vocabulary) -> bool:
    """Says whether a pre-tokenizer that is no regular expression starts a new word at every space."""
    splitters = ("Metaspace", "Whitespace", "WhitespaceSplit", "BertPreTokenizer")
    found = vocabulary.model.steps("pre_tokenizer")
    return any(step["type"] in splitters and step.get("split", True) for step in found)


def whole_word_pattern(base: Vocabulary) -> str:
    """Returns a pattern for the pieces that the base finds only as whole words, as Llama 3 does.

    No merge reaches them, so inside a phrase they would take several tokens.
    """
    if not ignores_merges(base):
        return ""
    model = BpeEditor(base)
    unmerged = (to_bytes(piece) for piece in model.scores if len(model.cut(piece)) > 1)
    words = [raw.decode() for raw in unmerged if is_text(raw)]
    if len(words) > MAX_WORDS:
        raise TokextError(
            f"--boundaries phrases: {len(words):,} pieces of the base, such as {words[-1]!r}, form only as "
            f"whole words, and a phrase pattern can keep at most {MAX_WORDS:,}. If --words added them, add "
            "them to the original base again with --boundaries phrases."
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

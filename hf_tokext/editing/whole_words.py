"""Pieces that a base such as Llama 3 finds only by looking up a whole word, and never by its merges.

Inside a phrase such a word would take several tokens, so the phrase pattern lists them and leaves them alone.
"""

import re
from itertools import groupby

from ..errors import TokextError
from ..formats.bytelevel import is_text, to_bytes
from ..formats.llama_cpp import ignores_merges
from ..vocabulary import Vocabulary
from .editors import BpeEditor

#: A longer list would make the pattern slow to load and to run.
MAX_WORDS = 10_000
# re.escape also escapes spaces and other characters, which not every engine accepts.
_SPECIAL = re.compile(r"[\\.^$|?*+()\[\]{}]")


def whole_word_pattern(base: Vocabulary) -> str:
    """A pattern that matches those words, or "" if the base has none."""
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
    """Sorted words as nested alternatives, so that a backtracking engine reads a common prefix once."""
    branches = [
        _SPECIAL.sub(r"\\\g<0>", first) + _trie([word[1:] for word in group])
        for first, group in groupby(filter(None, words), lambda word: word[0])
    ]
    if not branches:
        return ""
    if not words[0]:
        return f"(?:{'|'.join(branches)})?"
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"

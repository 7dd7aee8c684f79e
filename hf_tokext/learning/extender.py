"""Learns pieces from a corpus and appends them to a base. `extend`, `grow` and `tune` all do this here."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice, takewhile

import numpy as np

from ..progress import Progress, silent
from ..vocabulary import Vocabulary
from .counting import SymbolCounts, as_material, count
from .editors import BpeEditor, open_extender
from .learner import Material, PieceClass, learn
from .rules import Rules
from .symbols import Symbols, open_symbols

#: A piece's embedding counts as trainable if the piece saves this many tokens in the corpus, with repeats
#: discounted.
TRAINABLE = 25
#: A piece is worth the compute of its output row if it saves this share of all tokens. In a model of GPT-2's
#: shape with a vocabulary of 100,000, one more row adds about that share to the cost of every token.
_PAYING_SHARE = 1 / 200_000
#: An extension that saves less than this share of the tokens is not worth the training that the model needs.
_WORTHWHILE_SAVING = 0.1


class Extender:
    """Continues the merges of `base` under `rules`. `editor.new` lists the pieces appended so far."""

    def __init__(self, base: Vocabulary, rules: Rules, progress: Progress = silent) -> None:
        self.editor = open_extender(base, "extend")
        #: The base with its added tokens moved into the model's pieces, as they will be in the result.
        self.base = self.editor.vocabulary()
        self.symbols = open_symbols(self.base)
        self.rules, self.progress = rules, progress

    def learn(self, counts: SymbolCounts, most: int, *, min_score: float = 0) -> int:
        """Appends up to `most` pieces that each save `min_score` tokens or more, and returns how many."""
        material = as_material(counts, self.symbols, self.rules.evidence)
        return len(list(islice(self._append(material, self.progress, most, min_score), most)))

    def learn_worthwhile(self, counts: SymbolCounts) -> int:
        """Returns how many pieces are worth adding. It appends twice as many, for a comparison of sizes."""
        least = max(TRAINABLE, np.count_nonzero(counts.symbols >= 0) * _PAYING_SHARE)
        scores = self._append(as_material(counts, self.symbols, self.rules.evidence), self.progress)
        worthwhile = sum(1 for _ in takewhile(lambda score: score >= least, scores))
        # The first piece that scored too low has been appended too.
        list(islice(scores, max(worthwhile - 1, 0)))
        return worthwhile

    def vocabularies(self, sizes: Iterable[int]) -> dict[int, Vocabulary]:
        """Returns the vocabulary with the first N new pieces, for each N of `sizes`. Call it only once."""
        found = {}
        for size in sorted({*sizes}, reverse=True):
            self.editor.undo(size)
            found[size] = self.editor.vocabulary()
        return found

    def trial(self, symbols: Symbols, training: list[str], held_out: list[str], most: int) -> int:
        """Counts the tokens of `held_out` after learning `most` BPE pieces afresh from `training`.

        `symbols` may split words by another pattern than the base's. The pieces learned so far are discarded.
        """
        assert isinstance(self.editor, BpeEditor)
        self.editor.undo(0)
        # `evidence` is copied, so that the trial does not overwrite its count of the text removed from the
        # real corpus.
        material = as_material(count(symbols, training), symbols, copy(self.rules.evidence))
        list(islice(self._append(material, silent), most))
        # Merging in Python is far quicker than loading a large vocabulary into an engine.
        words = Counter(tuple(word) for words in symbols.tokens(held_out) for word in words)
        return sum(uses * len(self.editor.cut(word)) for word, uses in words.items())

    def _append(
        self, material: Material, progress: Progress, total: int | None = None, min_score: float = 0
    ) -> Iterator[float]:
        """Appends one piece at each step, and yields its score."""
        editor, rules = self.editor, self.rules
        progress("Learning", 0, total)
        for piece in learn(
            material,
            lambda text: PieceClass.FORBIDDEN if text in editor else rules.piece_class(text),
            lambda text: rules.evidence.contexts(rules.surface(text)),
            min_score=min_score,
        ):
            # A new merge can make an unreachable old piece reachable. The learner does not model that, so the
            # editor rejects the few later pieces that could then never form.
            if editor.append(piece.text):
                if len(editor.new) % 100 == 0:
                    progress("Learning", len(editor.new), total)
                yield piece.score


def worth_note(saving: float) -> tuple[str, ...]:
    """Returns a note if an extension that saves this share of the tokens is not worth making."""
    if saving >= _WORTHWHILE_SAVING:
        return ()
    return (
        f"Extending is not worth it here: it saves {saving:.1%} of the tokens, and the model must be trained "
        f"on the new rows. Under {_WORTHWHILE_SAVING:.0%}, keep the base: it knows such text already, "
        "unless the corpus is too small to tell.",
    )

"""BPE, Unigram and WordPiece in plain Python, to add one piece at a time and see how text is then split.

WordPiece is respelled so that joining two pieces simply joins their texts. BERT marks a piece that continues
a word, as in "play" and "##ing". Here the start of a word is marked instead, by a space: " play" and "ing".
"""

import math
import random
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..errors import TokextError
from ..vocabulary import PARKED, Pair, Piece, PieceType, Vocabulary, to_marked


def from_marked(text: str, prefix: str) -> str:
    return text[1:] if text.startswith(" ") else prefix + text


def marked_ids(vocabulary: Vocabulary) -> dict[str, int]:
    """Returns the id of each ordinary WordPiece piece, by its text as `to_marked` respells it."""
    prefix = vocabulary.model.continuing_prefix
    pieces = enumerate(vocabulary.pieces)
    return {to_marked(piece.text, prefix): index for index, piece in pieces if piece.type is PieceType.NORMAL}


#: A new Unigram piece's log probability exceeds that of its best segmentation by MARGIN, plus a share of
#: SPREAD that differs for each piece. With one margin for all, new pieces AB and BC would tie in ABC.
MARGIN, SPREAD = 2.0, 2.0
#: A listed term gets a wider margin, since it must also beat pieces that overlap it and a neighbouring word.
TERM_MARGIN = 8.0
_REPETITION = re.compile(r"(.+)\1+", re.DOTALL)


class _Editor:
    """Adds pieces to a base. `scores` holds the ordinary pieces, and `new` the added ones in order."""

    def __init__(self, base: Vocabulary, scores: dict[str, float]) -> None:
        self.base = base
        self.scores = scores
        self.new: list[str] = []

    def __contains__(self, text: str) -> bool:
        return text in self.scores or text in self.base.ids

    def undo(self, count: int) -> None:
        """Keeps only the first `count` new pieces."""
        while len(self.new) > count:
            del self.scores[self.new.pop()]


class BpeEditor(_Editor):
    """Adds BPE merges. They rank after the old ones, so the old pieces are formed as before."""

    def __init__(self, base: Vocabulary) -> None:
        scores, self._first = base.model.merge_scores(base)
        super().__init__(base, scores)
        # SentencePiece and tiktoken merge any neighbours that spell a piece; tokenizer.json lists pairs.
        self._listed = (
            {pair: -rank for rank, pair in enumerate(base.model.merges)} if base.model.is_json else None
        )
        #: Whether the model looks up a whole word before it merges, which tokenizers calls ignore_merges.
        self.whole_words = "ignore_merges" in base.model.needed_flags()
        self._merges: dict[str, Pair] = {}

    def _score(self, pair: tuple[str, str]) -> float:
        text = pair[0] + pair[1]
        if self._listed is None or self._merges.get(text) == pair:
            return self.scores.get(text, -math.inf)
        return self._listed.get(pair, -math.inf)

    def _states(self, text: Sequence[str], floor: float) -> Iterator[list[str]]:
        """Runs BPE with the merges that score above `floor`, and yields the tokens at each step."""
        parts = list(text)
        scores = list(map(self._score, pairwise(parts)))
        while True:
            yield parts
            if (best := max(scores, default=floor)) <= floor:
                return
            at = scores.index(best)
            parts = [*parts[:at], parts[at] + parts[at + 1], *parts[at + 2 :]]
            start = max(at - 1, 0)
            scores[start : at + 2] = map(self._score, pairwise(parts[start : at + 2]))

    def cut(self, text: Sequence[str]) -> list[str]:
        """Tokenizes a text or a list of tokens with the merges that would rank before a new merge."""
        *_, last = self._states(text, PARKED)
        return last

    def parts(self, piece: str) -> list[str]:
        """Returns the tokens from which BPE last merges a piece. More than two mean it is unreachable."""
        *_, last = (state for state in self._states(piece, -math.inf) if len(state) > 1)
        return last

    def reaches(self, text: str) -> bool:
        """Says whether the text is encoded as one token."""
        return text in self.scores and (self.whole_words or len(self.cut(text)) == 1)

    def append(self, text: str) -> bool:
        """Adds a piece, unless it exists already or one more merge would not produce it."""
        if text in self:
            return False
        if len(text) == 1:
            self.append_word(text)
            return True
        parts = self.cut(text)
        return len(parts) == 2 and self.join(*parts)

    def join(self, left: str, right: str) -> bool:
        """Adds the merge of two adjacent tokens from `cut`, unless the merged piece already exists."""
        if (text := left + right) in self or left not in self.scores or right not in self.scores:
            return False
        self.append_word(text)
        self._merges[text] = (left, right)
        return True

    def append_word(self, text: str) -> None:
        """Adds a piece with no merge: a character or, with `whole_words`, a word."""
        self._merges.pop(text, None)
        self.scores[text] = self._first - len(self.new)
        self.new.append(text)

    def vocabulary(self) -> Vocabulary:
        scored = self.base.model.ranks_by_score
        pieces = [Piece(text, self.scores[text] if scored else 0.0) for text in self.new]
        return self.base.with_pieces(
            pieces, [self._merges[text] for text in self.new if text in self._merges]
        )


class UnigramEditor(_Editor):
    """Adds Unigram pieces.

    A new piece scores slightly above its best segmentation into other pieces. It therefore replaces that
    segmentation, and rarely changes any other.
    """

    def __init__(self, base: Vocabulary) -> None:
        super().__init__(base, base.ordinary_scores())
        self._lowest, self._highest = min(self.scores.values()), max(self.scores.values())
        self._named: set[str] = set()

    def _best(self, text: str) -> tuple[float, list[str]]:
        """Returns the score and the pieces of the likeliest segmentation into two pieces or more."""
        best: list[tuple[float, list[str]]] = [(0.0, [])]
        for end in range(1, len(text) + 1):
            # SentencePiece scores an unknown character 10 below its lowest piece.
            paths = [(best[-1][0] + self.scores.get(text[end - 1], self._lowest - 10), end - 1)]
            for start in range(end == len(text), end - 1):
                if text[start:end] in self.scores:
                    paths.append((best[start][0] + self.scores[text[start:end]], start))
            score, start = max(paths)
            best.append((score, [*best[start][1], text[start:end]]))
        return best[-1]

    def parts(self, piece: str) -> list[str]:
        return self._best(piece)[1]

    def reaches(self, text: str) -> bool:
        if text not in self.scores:
            return False
        return len(text) == 1 or text not in self.base.ids or self.scores[text] > self._best(text)[0]

    def append(self, text: str, *, named: bool = False) -> bool:
        """Adds a piece, unless it exists already, or is a repetition that the user has not `named`.

        In AAA, the splits AA+A and A+AA always tie, and versions of SentencePiece break ties differently.
        """
        if text in self or (not named and _REPETITION.fullmatch(text)):
            return False
        if named:
            self._named.add(text)
        self.scores[text] = self._lowest
        self.new.append(text)
        return True

    def vocabulary(self) -> Vocabulary:
        # Short pieces are scored first, since a long piece must beat the segmentations that use them. Scores
        # stay in the base's range, because SentencePiece derives the unknown piece's score from its minimum
        # and that of user-defined pieces from its maximum.
        spread = min(SPREAD, self._highest - self._lowest)
        for text in sorted(self.new, key=len):
            margin = TERM_MARGIN if text in self._named else MARGIN
            least = min(max(self._best(text)[0] + margin, self._lowest), self._highest - spread)
            self.scores[text] = least + spread * random.Random(text).random()
        return self.base.with_pieces(Piece(text, self.scores[text]) for text in self.new)


class WordPieceEditor(_Editor):
    """Adds WordPiece pieces, spelled by `to_marked`. The longest match wins, so they need no score."""

    def __init__(self, base: Vocabulary) -> None:
        super().__init__(base, dict.fromkeys(marked_ids(base), 0.0))
        self._prefix = base.model.continuing_prefix

    def __contains__(self, text: str) -> bool:
        return text in self.scores or from_marked(text, self._prefix) in self.base.ids

    def reaches(self, text: str) -> bool:
        return text in self.scores

    def append(self, text: str, *, named: bool = False) -> bool:
        if text in self:
            return False
        self.scores[text] = 0.0
        self.new.append(text)
        return True

    def vocabulary(self) -> Vocabulary:
        return self.base.with_pieces(Piece(from_marked(text, self._prefix)) for text in self.new)


Editor = BpeEditor | UnigramEditor | WordPieceEditor


def uneditable_kind(base: Vocabulary) -> str | None:
    """Describes the base's kind of model, if it is none of plain BPE, Unigram and WordPiece."""
    model = base.model
    if not model.is_bpe:
        return None if model.algorithm in ("unigram", "wordpiece") else f"a {model.algorithm} model"
    settings = model.pipeline.get("model", {})
    marked = settings.get("continuing_subword_prefix") or settings.get("end_of_word_suffix")
    return f"BPE that marks its pieces with {marked}" if marked else None


def require_editable(base: Vocabulary, command: str, *, wordpiece: bool = True) -> None:
    """Raises unless pieces can be added to this kind of model. `wordpiece=False` also refuses WordPiece."""
    kind = "a wordpiece model" if base.model.is_wordpiece and not wordpiece else uneditable_kind(base)
    if kind:
        kinds = "plain BPE, Unigram or WordPiece" if wordpiece else "plain BPE or Unigram"
        raise TokextError(
            f"The base is {kind}, and {command} needs {kinds}. Make a new tokenizer with hf-tokext train."
        )


def open_extender(base: Vocabulary, command: str) -> Editor:
    require_editable(base, command)
    return WordPieceEditor(base) if base.model.is_wordpiece else open_editor(base, command)


def open_editor(base: Vocabulary, command: str) -> BpeEditor | UnigramEditor:
    require_editable(base, command, wordpiece=False)
    return BpeEditor(base) if base.model.is_bpe else UnigramEditor(base)

"""Appends pieces by name, with the steps that BPE needs on the way. `merge` names those of another model."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from ..corpus import CorpusLike
from ..errors import TokextError
from ..folders.locate import Source, source_name
from ..folders.read import read_vocabulary
from ..folders.staging import Folder
from ..folders.write import TokenizerOutput
from ..formats.fingerprint import fingerprint
from ..formats.sentencepiece import SentencePieceModel
from ..learning.editors import BpeEditor, Editor, open_editor
from ..summaries import FolderResult, added_line, examples, note_lines
from ..vocabulary import Piece, PieceType, Vocabulary
from .rules import ProtectedText, Refusal, Rules, reserved_texts

#: A key that sorts the possible steps, best first.
StepOrder = Callable[[str], tuple[float, ...]]


def reach(
    model: Editor,
    rules: Rules,
    tokens: Sequence[str],
    order: StepOrder,
    *,
    named: bool = False,
    stepless: bool = False,
) -> Refusal | None:
    """Make a text one token, or change nothing and say why.

    Args:
        model, rules: Where to add it, and what is allowed.
        tokens: The text itself, or its tokens in the base, which saves merging them again.
        order: Which steps to try first.
        named: Whether the user listed this very text, which then may be a repetition in a Unigram model too.
        stepless: Whether to add it with no merge, for a model that looks up whole words.
    """
    text = "".join(tokens)
    if model.reaches(text):
        return None
    if refusal := rules.refusal(text):
        return refusal
    if text in model:
        return Refusal.UNREACHABLE
    if not isinstance(model, BpeEditor):
        return None if model.append(text, named=named) else Refusal.REPETITION
    if stepless:
        model.append_word(text)
        return None
    before = len(model.new)
    if refusal := _merge_up(model, rules, list(tokens), order):
        model.undo(before)
    return refusal


def _merge_up(model: BpeEditor, rules: Rules, parts: list[str], order: StepOrder) -> Refusal | None:
    for character in "".join(parts):
        if character not in model.scores and character not in model:
            if refusal := rules.refusal(character):
                return refusal
            model.append(character)
    while len(parts := model.cut(parts)) > 1:
        pairs = list(pairwise(parts))
        if len(pairs) > 1:
            pairs.sort(key=lambda pair: order(pair[0] + pair[1]))
        if not any(not rules.refusal(left + right) and model.join(left, right) for left, right in pairs):
            return next(filter(None, (rules.refusal("".join(pair)) for pair in pairs)), Refusal.UNREACHABLE)
    return None


_PRESENT = "is in the base already"
_SPECIAL = "is a control token or a byte of the donor"

Skipped = dict[str, list[str]]


@dataclass(frozen=True)
class Merge(FolderResult):
    """The `folder` that `merge` wrote, and its new `pieces` from id `first_id`.

    `bridges` are those among them that the donor lacks, but that BPE needs on the way to the donor's pieces.
    `skipped` lists the donor's pieces that were left out, by reason. `notes` are cautions for the user.
    """

    folder: Folder
    first_id: int
    pieces: tuple[str, ...]
    bridges: tuple[str, ...]
    skipped: Mapping[str, list[str]]
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        yield added_line(self.first_id, self.pieces)
        if self.bridges:
            yield f"  {len(self.bridges):,} of them are needed to reach the donor's: {examples(self.bridges)}"
        for reason, pieces in self.skipped.items():
            yield f"Skipped {len(pieces):,}, as each {reason}: {examples(pieces)}"
        yield from note_lines(self.notes)
        yield from str(self.folder).splitlines()


def merge(
    base: Source,
    donor: Source,
    output: str | os.PathLike[str],
    *,
    classic: bool = False,
    protect: CorpusLike | None = None,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
) -> Merge:
    """Append one SentencePiece model's pieces to another's, so that each new piece is reachable.

    Args:
        base: The tokenizer to start from: a folder, a model file or a Hub id.
        donor: The tokenizer whose pieces are appended.
        output: The folder to write.
        classic: Follow the usual recipe instead: every piece that the base lacks, at score 0, unprotected.
        protect: The text that keeps its ids: "ascii" (the default), "none" or a corpus.
        family: A name from tokenizer_configs/families, where the files do not tell which it is.
        auto_class: Which of our classes AutoTokenizer returns. By default, the fastest exact choice.
        overwrite: Whether a tokenizer that is in `output` may be replaced.

    Example:
        >>> new_pieces = hf_tokext.merge("base", "other", "out").pieces
    """
    if classic and protect is not None:
        raise TokextError(
            "--classic is the usual recipe exactly, and protects nothing. Leave out it or --protect."
        )
    protected = ProtectedText.parse("ascii" if protect is None else protect)
    with TokenizerOutput(
        output, "merge", overwrite=overwrite, sources=[base, donor], inputs=protected.corpora
    ) as target:
        old, given = read_vocabulary(base, family=family), read_vocabulary(donor)
        for source, vocabulary in ((base, old), (donor, given)):
            if not isinstance(vocabulary.model, SentencePieceModel):
                raise TokextError(
                    f"{source_name(source)}: not a SentencePiece model, and merge joins two of those. "
                    "Use hf-tokext extend."
                )
        _refuse_collisions(old, given, donor)

        if classic:
            new, skipped = merge_classic(old, given)
            settings = {}
        else:
            rules = Rules(old, protected, join_digits=True)
            new, skipped = merge_safely(old, given, rules)
            settings = rules.settings
        pieces = tuple(piece.text for piece in new.entries[len(old) :])
        if not pieces:
            reasons = "; ".join(
                f"{len(texts):,} skipped, as each {reason}" for reason, texts in skipped.items()
            )
            raise TokextError(
                f"{source_name(donor)}: adds nothing to the base ({reasons}). Choose another donor."
            )

        folder = target.write(
            new,
            base=old,
            settings={"classic": classic, "donor": fingerprint(given)} | settings,
            auto_class=auto_class,
        )
    bridges = tuple(text for text in pieces if text not in given.ids)
    note = "the classic recipe can change the ids of English text. Without --classic they stay."
    return Merge(folder, len(old), pieces, bridges, skipped, (note,) if classic else ())


def merge_classic(base: Vocabulary, donor: Vocabulary) -> tuple[Vocabulary, Skipped]:
    new = [Piece(piece.text) for piece in donor.pieces if piece.text not in base.ids]
    return base.with_pieces(new), {_PRESENT: [piece.text for piece in donor.pieces if piece.text in base.ids]}


def merge_safely(base: Vocabulary, donor: Vocabulary, rules: Rules) -> tuple[Vocabulary, Skipped]:
    model = open_editor(base, "merge")
    scores = {piece.text: piece.score for piece in donor.pieces}
    skipped: Skipped = {}
    for text, _, kind in sorted(donor.pieces, key=lambda piece: -piece.score):
        if text in base.ids:
            skipped.setdefault(_PRESENT, []).append(text)
        elif kind not in (PieceType.NORMAL, PieceType.USER_DEFINED):
            skipped.setdefault(_SPECIAL, []).append(text)
        elif refusal := reach(model, rules, text, lambda step: (-scores.get(step, -math.inf), len(step))):
            skipped.setdefault(refusal.value, []).append(text)
    return model.vocabulary(), skipped


def _refuse_collisions(base: Vocabulary, donor: Vocabulary, source: Source) -> None:
    controls = set(reserved_texts(base)) - {token.text for token in base.added if not token.special}
    for piece in donor.pieces:
        if piece.type == PieceType.NORMAL and piece.text in controls:
            raise TokextError(
                f"{source_name(source)}: its piece {piece.text} collides with a control token of the base. "
                "Train the donor without that text, or use hf-tokext extend."
            )

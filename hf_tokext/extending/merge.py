"""`merge`: joins two tokenizers of one kind, so that the first keeps its ids."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import regex

from ..corpus import CorpusLike
from ..errors import TokextError
from ..formats.fingerprint import fingerprint
from ..formats.llama_cpp import split_patterns
from ..formats.sentencepiece import SentencePieceModel
from ..learning.boundaries import Widening, has_phrases, widen, word_patterns
from ..learning.editors import open_extender, to_marked
from ..learning.rules import ProtectedText, Refusal, Rules, reserved_texts
from ..reading.locate import Source, source_name
from ..reading.read import read_vocabulary
from ..summaries import FolderResult, added_line, examples, note_lines
from ..vocabulary import TERM_PIECES, Piece, PieceType, Vocabulary, to_bytes, to_text
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .reaching import reach
from .terms import with_added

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
    """Add the pieces of one SentencePiece model to another. No old id moves.

    The donor's pieces, terms and added tokens are appended so that text can reach each of them.

    Args:
        donor: The tokenizer whose pieces are appended.
        classic: Follow the usual recipe instead: every piece that the base lacks, at score 0, unprotected.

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
        kinds = [_kind(old), _kind(given)]
        if kinds[0] != kinds[1] or (
            classic and not all(isinstance(each.model, SentencePieceModel) for each in (old, given))
        ):
            wanted = "two SentencePiece models with --classic" if classic else "two tokenizers of one kind"
            raise TokextError(
                f"{source_name(donor)}: it is {kinds[1]} and the base is {kinds[0]}, and merge joins "
                f"{wanted}. Learn pieces from the donor's text with hf-tokext extend."
            )
        _refuse_collisions(old, given, donor)

        if classic:
            new, skipped = merge_classic(old, given)
            settings = {}
            notes = ["the classic recipe can change the ids of English text. Without --classic they stay."]
        else:
            widening = _widening(old, given)
            rules = Rules(old, protected, join_digits=True, widening=widening)
            # As in extend, a term was named on purpose, and only a --protect that is given holds against it.
            for_terms = rules if protect is not None else Rules(old, "none", join_digits=True)
            new, skipped = merge_safely(widening.vocabulary, given, rules, for_terms)
            settings, notes = rules.settings, [*widening.notes, *_conflicts(old, given)]
        ids = range(len(old), len(new))
        pieces = tuple(map(new.readable, ids))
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
    bridges = tuple(new.readable(index) for index in ids if new.entries[index].text not in given.ids)
    return Merge(folder, len(old), pieces, bridges, skipped, tuple(notes))


def merge_classic(base: Vocabulary, donor: Vocabulary) -> tuple[Vocabulary, Skipped]:
    new = [Piece(piece.text) for piece in donor.pieces if piece.text not in base.ids]
    return base.with_pieces(new), {_PRESENT: [piece.text for piece in donor.pieces if piece.text in base.ids]}


def merge_safely(
    base: Vocabulary, donor: Vocabulary, rules: Rules, for_terms: Rules
) -> tuple[Vocabulary, Skipped]:
    """Appends the donor's pieces in the order of its merges, and then its added tokens."""
    model = open_extender(base, "merge")
    ranks = {piece.text: (-piece.score, index) for index, piece in enumerate(donor.pieces)}
    added, terms = (
        {token.text: token for token in donor.added},
        {*donor.conventions.config.get(TERM_PIECES, ())},
    )
    crosses_words = _crosses_words(base, donor)
    skipped: Skipped = {}
    for text, _, kind in sorted(donor.pieces, key=lambda piece: ranks[piece.text]):
        spelled = to_marked(text, donor.model.continuing_prefix) if donor.model.is_wordpiece else text
        reason: str | None = None
        if text in base.ids:
            reason = _PRESENT
        elif text in added:
            continue
        elif kind not in (PieceType.NORMAL, PieceType.USER_DEFINED):
            reason = _SPECIAL
        elif crosses_words(text):
            reason = Refusal.WORDS.value
        elif refusal := reach(
            model,
            for_terms if text in terms else rules,
            spelled,
            lambda step: (*ranks.get(step, (math.inf, 0)), len(step)),
        ):
            reason = refusal.value
        if reason:
            skipped.setdefault(reason, []).append(donor.readable(donor.ids[text]))
    new = model.vocabulary() if model.new else base
    if listed := {*base.conventions.config.get(TERM_PIECES, ()), *terms} & new.ids.keys():
        config = {**new.conventions.config, TERM_PIECES: sorted(listed)}
        new = replace(new, conventions=replace(new.conventions, config=config))
    tokens = []
    for token in (token for token in donor.added if token.text not in base.ids):
        refusal = (
            None
            if token.special
            else for_terms.refusal(to_text(token.text.encode()) if base.byte_level else token.text)
        )
        if refusal in (Refusal.ASCII, Refusal.PROTECTED):
            skipped.setdefault(refusal.value, []).append(token.text)
        else:
            tokens.append(token)
    return with_added(new, tokens), skipped


def _kind(vocabulary: Vocabulary) -> str:
    if vocabulary.model.is_wordpiece:
        return "WordPiece"
    return "byte-level BPE" if vocabulary.byte_level else "a model of characters, as SentencePiece's are"


def _widening(base: Vocabulary, donor: Vocabulary) -> Widening:
    """Widens the base's split pattern as the donor's was, if it was, since its pieces need that."""
    wanted = word_patterns(donor)
    if base.byte_level and wanted != word_patterns(base) and not has_phrases(base):
        with suppress(TokextError):
            widening = widen(base, "phrases" if has_phrases(donor) else "words", keep_ascii=True)
            if has_phrases(donor) or word_patterns(widening.vocabulary) == wanted:
                return widening
    return Widening(base, base)


def _crosses_words(base: Vocabulary, donor: Vocabulary) -> Callable[[str], bool]:
    """Returns a test of whether the base's split patterns cut a piece that the donor's leave whole."""
    ours, theirs = (
        [regex.compile(pattern) for pattern in split_patterns(each) or ()] for each in (base, donor)
    )

    def is_cut(patterns: list[regex.Pattern], text: str) -> bool:
        return any(found[0] != text for pattern in patterns for found in pattern.finditer(text) if found[0])

    def crosses(piece: str) -> bool:
        text = to_bytes(piece).decode(errors="ignore")
        return is_cut(ours, text) and not is_cut(theirs, text)

    return crosses if base.byte_level and ours != theirs else lambda piece: False


def _conflicts(base: Vocabulary, donor: Vocabulary) -> Iterator[str]:
    """Names the donor's roles and chat template, where the base has others, which it keeps."""
    ours, theirs = base.conventions, donor.conventions
    roles = [
        f"{role.removesuffix('_token')} is {ours.roles[role]} and not {text}"
        for role, text in theirs.roles.items()
        if ours.roles.get(role, text) != text
    ]
    if roles:
        yield f"The base's roles are kept: {', '.join(roles)}. To change one, run hf-tokext edit."
    if theirs.config.get("chat_template") not in (None, ours.config.get("chat_template")):
        yield "The donor has another chat template, which was not taken. To take it, run hf-tokext edit."


def _refuse_collisions(base: Vocabulary, donor: Vocabulary, source: Source) -> None:
    controls = set(reserved_texts(base)) - {token.text for token in base.added if not token.special}
    own = {token.text for token in donor.added}
    for piece in donor.pieces:
        if piece.type == PieceType.NORMAL and piece.text in controls - own:
            raise TokextError(
                f"{source_name(source)}: its piece {piece.text} collides with a control token of the base. "
                "Train the donor without that text, or use hf-tokext extend."
            )

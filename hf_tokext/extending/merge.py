"""`merge`, which appends the pieces of a second tokenizer, the donor, to a base."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import regex

from ..corpus import CorpusLike
from ..errors import Option, TokextError
from ..formats.fingerprint import fingerprint
from ..formats.llama_cpp import split_patterns
from ..formats.sentencepiece import SentencePieceModel
from ..learning.boundaries import Widening, has_phrases, widen, word_patterns
from ..learning.editors import open_extender
from ..learning.rules import ProtectedText, Refusal, Rules, control_texts
from ..reading.locate import Source, source_name
from ..reading.read import read_vocabulary
from ..summaries import FolderResult, added_line, examples, note_lines
from ..vocabulary import TERM_PIECES, Piece, PieceType, Vocabulary, to_bytes, to_marked, to_text
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput
from .reaching import reach
from .terms import with_added, with_term_pieces

#: The donor's pieces that were left out, by reason.
Skipped = dict[Refusal, list[str]]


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
    """Add the pieces of one tokenizer to another of the same kind. No old id moves.

    The donor's pieces, terms and added tokens are appended so that text can reach each of them.

    Args:
        donor: The tokenizer whose pieces are appended.
        classic: Follow Chinese-LLaMA's recipe, which appends every missing piece with score 0 and can change
            the ids of English text.

    Example:
        >>> new_pieces = hf_tokext.merge("base", "other", "out").pieces
    """
    if classic and protect is not None:
        raise TokextError(
            Option("classic", True),
            " protects nothing, like the usual recipe. Leave out ",
            Option("protect"),
            ".",
        )
    protected = ProtectedText.parse("ascii" if protect is None else protect)
    with TokenizerOutput(
        output, "merge", overwrite=overwrite, sources=[base, donor], inputs=protected.corpora
    ) as target:
        old, given = read_vocabulary(base, family=family), read_vocabulary(donor)
        _require_mergeable(old, given, source_name(donor), classic)
        if classic:
            new, skipped = merge_classic(old, given)
            settings = {}
            notes = ["the classic recipe can change the ids of English text. Without --classic they stay."]
        else:
            widening = _widening(old, given)
            rules = Rules(widening, protected, join_digits=True)
            # As in `extend`, the donor's listed terms may change ASCII text's ids, unless the user passes
            # `protect`.
            unprotected = Rules(Widening(old, old), ProtectedText(ascii=False), join_digits=True)
            for_terms = unprotected if protect is None else rules
            new, skipped = merge_safely(widening.vocabulary, given, rules, for_terms)
            settings, notes = rules.settings, [*widening.notes, *_conflicts(old, given)]
        ids = range(len(old), len(new))
        pieces = tuple(map(new.readable, ids))
        if not pieces:
            reasons = (
                part
                for reason, texts in skipped.items()
                for part in (f"{len(texts):,} skipped, as each ", *reason.value, ". ")
            )
            raise TokextError(
                f"{source_name(donor)}: adds nothing to the base. ", *reasons, "Choose another donor."
            )

        folder = target.write(
            new,
            base=old,
            settings={"classic": classic, "donor": fingerprint(given)} | settings,
            auto_class=auto_class,
        )
    bridges = tuple(new.readable(index) for index in ids if new.entries[index].text not in given.ids)
    by_reason = {str(reason): texts for reason, texts in skipped.items()}
    return Merge(folder, len(old), pieces, bridges, by_reason, tuple(notes))


def _require_mergeable(base: Vocabulary, donor: Vocabulary, name: str, classic: bool) -> None:
    are_sentencepiece = all(isinstance(each.model, SentencePieceModel) for each in (base, donor))
    if _kind(base) != _kind(donor) or (classic and not are_sentencepiece):
        wanted = "SentencePiece models in the classic recipe" if classic else "tokenizers of one kind"
        raise TokextError(
            f"{name}: it is {_kind(donor)} and the base is {_kind(base)}, and merge joins two {wanted}. "
            "Learn pieces from the donor's text with hf-tokext extend."
        )
    controls = set(control_texts(base)) - {token.text for token in donor.added}
    if colliding := next(filter(controls.__contains__, donor.ordinary_scores()), None):
        raise TokextError(
            f"{name}: its piece {colliding} collides with a control token of the base. "
            "Train the donor without that text, or use hf-tokext extend."
        )


def merge_classic(base: Vocabulary, donor: Vocabulary) -> tuple[Vocabulary, Skipped]:
    new = base.with_pieces(Piece(piece.text) for piece in donor.pieces if piece.text not in base.ids)
    return new, {Refusal.PRESENT: [piece.text for piece in donor.pieces if piece.text in base.ids]}


def merge_safely(
    base: Vocabulary, donor: Vocabulary, rules: Rules, for_terms: Rules
) -> tuple[Vocabulary, Skipped]:
    """Appends the donor's pieces in the order of its merges, and then its added tokens."""
    model, crosses_words = open_extender(base, "merge"), _crosses_words(base, donor)
    ranks = {piece.text: (-piece.score, index) for index, piece in enumerate(donor.pieces)}
    added, terms = {token.text for token in donor.added}, {*donor.conventions.config.get(TERM_PIECES, ())}

    def donors_first(step: str) -> tuple[float, ...]:
        return *ranks.get(step, (math.inf, 0)), len(step)

    skipped: Skipped = {}
    for text, _, kind in sorted(donor.pieces, key=lambda piece: ranks[piece.text]):
        if text in base.ids:
            refusal: Refusal | None = Refusal.PRESENT
        elif text in added:
            continue
        elif kind not in (PieceType.NORMAL, PieceType.USER_DEFINED):
            refusal = Refusal.SPECIAL
        elif crosses_words(text):
            refusal = Refusal.WORDS
        else:
            spelled = to_marked(text, donor.model.continuing_prefix) if donor.model.is_wordpiece else text
            refusal = reach(model, for_terms if text in terms else rules, spelled, donors_first)
        if refusal:
            skipped.setdefault(refusal, []).append(donor.readable(donor.ids[text]))
    tokens = []
    for token in (token for token in donor.added if token.text not in base.ids):
        refusal = for_terms.refusal(to_text(token.text.encode()) if base.byte_level else token.text)
        if not token.special and refusal in (Refusal.ASCII, Refusal.PROTECTED):
            skipped.setdefault(refusal, []).append(token.text)
        else:
            tokens.append(token)
    return with_added(with_term_pieces(model.vocabulary() if model.new else base, terms), tokens), skipped


def _kind(vocabulary: Vocabulary) -> str:
    if vocabulary.model.is_wordpiece:
        return "WordPiece"
    return "byte-level BPE" if vocabulary.byte_level else "a model of characters, as SentencePiece's are"


def _widening(base: Vocabulary, donor: Vocabulary) -> Widening:
    """If `--boundaries` widened the donor's split pattern, widens the base's too, as the pieces need."""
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
    """Yields notes on the donor's special-token roles and chat template, if the base keeps other ones."""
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

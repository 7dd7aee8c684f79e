"""Compares the ids of two vocabularies by the text that each id stands for."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from .runtime.tokenizer.engines import LAST_BYTE_LETTER, placeholders, to_bytes
from .vocabulary import SPACE, PieceType, Vocabulary, to_marked

#: Matches the usual spellings of structural tokens, such as <think> or [INST].
_MARKER = re.compile(r"<.+>|\[.+\]")
#: BERT and Gemma keep their reserved tokens among the ordinary pieces.
_RESERVED = ("[unused", "<unused")
#: The key of tokenizer_config.json under which `edit --rename` records each token's first name. That file is
#: used because `save_pretrained` preserves its keys.
RENAMED = "renamed_tokens"


@dataclass(frozen=True)
class Alignment:
    """How the tokens of a second vocabulary differ from those of a first.

    `moved` holds (old id, new id) for each token whose id changed. `added` holds the ids of tokens that only
    the second vocabulary has, and `lost` those of tokens that only the first has. `renamed` holds the ids of
    the tokens that `edit --rename` renamed.
    """

    moved: tuple[tuple[int, int], ...]
    added: tuple[int, ...]
    lost: tuple[int, ...]
    renamed: tuple[int, ...]

    @property
    def keeps_ids(self) -> bool:
        """Whether every id of the first vocabulary means the same in the second."""
        return not self.moved and not self.lost


def align(first: Vocabulary, second: Vocabulary) -> Alignment:
    """Finds which tokens of `first` moved, were lost or were renamed in `second`, and which are new."""
    kinds = {
        (each.byte_level, each.model.is_wordpiece, each.model.continuing_prefix) for each in (first, second)
    }
    # Spellings cannot be compared across kinds of vocabulary: "é" is a letter in SentencePiece and the byte
    # 0xE9 in a byte-level BPE.
    spell = meanings if len(kinds) > 1 else _texts
    old, new = first_names(first), first_names(second)
    ids = {*(first.ids[text] for text in old), *(second.ids[text] for text in new)}
    names = {
        i: (first.entries[i].text, second.entries[i].text) for i in ids if i < min(len(first), len(second))
    }
    renamed = {i for i, (a, b) in names.items() if {a, old.get(a, a)} & {b, new.get(b, b)}}
    return align_tokens(spell(first), spell(second), renamed)


def first_names(vocabulary: Vocabulary) -> Mapping[str, str]:
    """Maps the present name of each token that `edit --rename` changed to its original name."""
    names = vocabulary.conventions.config.get(RENAMED) or {}
    return {text: first for text, first in names.items() if text in vocabulary.ids}


def align_tokens(
    first: Sequence[Hashable], second: Sequence[Hashable], renamed: Collection[int] = ()
) -> Alignment:
    """Aligns two lists of tokens. At an id in `renamed`, different names count as the same token."""
    same = {index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] == pair[1]}
    old, new = ({token: i for i, token in enumerate(each) if i not in same} for each in (first, second))
    lost = {index for index, token in enumerate(first) if index not in same and token not in new}
    added = {index for index, token in enumerate(second) if index not in same and token not in old}
    renamed = (lost & added).intersection(renamed)
    moved = sorted((index, new[token]) for token, index in old.items() if token in new)
    return Alignment(
        tuple(moved), *(tuple(sorted(ids)) for ids in (added - renamed, lost - renamed, renamed))
    )


def describe_change(first: Vocabulary, second: Vocabulary, alignment: Alignment) -> str:
    """Says how many ids of `first` mean something else in `second`, with an example."""
    changed = sorted([*alignment.lost, *(index for index, _ in alignment.moved)])
    index = changed[0]
    now = f"becomes {second.readable(index)!r}" if index < len(second) else "is gone"
    return (
        f"{len(changed):,} of {len(first):,} ids change their meaning: "
        f"id {index} is {first.readable(index)!r}, and {now}"
    )


def _texts(vocabulary: Vocabulary) -> list[str]:
    return [piece.text for piece in vocabulary.entries]


def meanings(vocabulary: Vocabulary) -> list[bytes]:
    return list(map(meaning_of(vocabulary), range(len(vocabulary))))


def meaning_of(vocabulary: Vocabulary) -> Callable[[int], bytes]:
    """Returns a function from an id to the bytes that it stands for, however its vocabulary spells them."""
    verbatim = _blanks(vocabulary) | {token.text: token.text for token in vocabulary.added}
    byte_level, wordpiece = vocabulary.byte_level, vocabulary.model.is_wordpiece
    prefix = vocabulary.model.continuing_prefix

    @cache
    def meaning(index: int) -> bytes:
        text, _, kind = vocabulary.entries[index]
        if kind is PieceType.BYTE:
            return bytes([int(text[1:-1], 16)])
        if text in verbatim:
            return verbatim[text].encode()
        if byte_level and max(text, default="") <= LAST_BYTE_LETTER:
            return to_bytes(text)
        if wordpiece:
            return to_marked(text, prefix).encode()
        return text.replace(SPACE, " ").encode()

    return meaning


def _blanks(vocabulary: Vocabulary) -> dict[str, str]:
    """Returns the whitespace that each of ChatGLM-6B's placeholders stands for."""
    names = placeholders(vocabulary.conventions.behaviour.get("max_blank", 0))
    return {name: text for text, name in names.items()}


def control_ids(vocabulary: Vocabulary) -> set[int]:
    """Returns the ids of the special tokens, reserved tokens and markers such as <think>."""
    added, blanks = {token.id: token.special for token in vocabulary.added}, _blanks(vocabulary)
    typed = {
        index: kind is not PieceType.USER_DEFINED
        for index, (text, _, kind) in enumerate(vocabulary.entries)
        if (kind is not PieceType.NORMAL and kind is not PieceType.BYTE) or text.startswith(_RESERVED)
    }
    return {
        index
        for index, is_special in (typed | added).items()
        if is_special or (_MARKER.fullmatch(text := vocabulary.entries[index].text) and text not in blanks)
    }


def truncated(vocabulary: Vocabulary, count: int) -> Vocabulary:
    """Returns the vocabulary's first `count` tokens."""
    if len(vocabulary) <= count:
        return vocabulary
    merges = (pair for pair in vocabulary.model.merges if vocabulary.ids.get("".join(pair), 0) < count)
    model = vocabulary.model.with_merges(merges)
    added = tuple(token for token in vocabulary.added if token.id < count)
    roles = {
        role: text
        for role, text in vocabulary.conventions.roles.items()
        if vocabulary.ids.get(text, count) < count
    }
    return Vocabulary(vocabulary.pieces[:count], model, added, replace(vocabulary.conventions, roles=roles))

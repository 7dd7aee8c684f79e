"""Joins the tokens that a config declares to a model's pieces, and refuses those that contradict it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ..errors import TokextError
from ..vocabulary import AddedToken, Piece, PieceType, Vocabulary

_CURE = "Use the config files that belong to this vocabulary, or pass the model file alone."
# Such as [UNUSED_TOKEN_146], <unused0> and [control_8].
_RESERVED = re.compile(r"[\[<].*(unused|reserved|control|special).*\d+\|?[\]>]", re.IGNORECASE)


def with_tokens(vocabulary: Vocabulary, declared: Iterable[AddedToken]) -> Vocabulary:
    """Adds the declared tokens. A later declaration of an id replaces the flags of an earlier one."""
    pieces = list(vocabulary.pieces)
    added = {token.id: token for token in vocabulary.added}
    for token in declared:
        if token.id < 0 or not token.text:
            raise TokextError(f"the added token {token.text!r} at id {token.id} is not valid. {_CURE}")
        if token.id < len(pieces) and not pieces[token.id].text:
            pieces[token.id] = pieces[token.id]._replace(text=token.text)
        elif token.id < len(pieces) and _renames(vocabulary, token, pieces[token.id]):
            kind = PieceType.CONTROL if token.special else PieceType.USER_DEFINED
            pieces[token.id] = pieces[token.id]._replace(text=token.text, type=kind)
            added.pop(token.id, None)
        held = pieces[token.id].text if token.id < len(pieces) else added.get(token.id, token).text
        if held != token.text:
            raise TokextError(f"the config puts {token.text!r} at id {token.id}, which is {held!r}. {_CURE}")
        piece = pieces[token.id] if token.id < len(pieces) else None
        if matched := vocabulary.model.declared_token(token, piece):
            added[token.id] = matched
    result = replace(vocabulary, pieces=tuple(pieces), added=tuple(sorted(added.values())))
    if result == vocabulary:
        result = vocabulary  # Keep the original object, whose lookup tables are cached.
    for token in result.added:
        before = vocabulary.ids.get(token.text, token.id) if token.id >= len(pieces) else token.id
        if other := {before, result.ids[token.text]} - {token.id}:
            raise TokextError(
                f"the config puts {token.text!r} at id {token.id}, but the model's {len(pieces):,} pieces "
                f"make it {min(other)}. {_CURE}"
            )
    return result


def _renames(vocabulary: Vocabulary, token: AddedToken, piece: Piece) -> bool:
    """Says whether the token renames a reserved piece, as chat models do for their control tokens."""
    is_reserved = piece.type in (PieceType.USER_DEFINED, PieceType.CONTROL, PieceType.UNUSED)
    return (
        token.text != piece.text
        and is_reserved
        and not vocabulary.model.is_json
        and _RESERVED.fullmatch(piece.text) is not None
        and token.text not in vocabulary.ids
    )


def with_controls(vocabulary: Vocabulary, texts: Iterable[str], named_by: str) -> Vocabulary:
    """Marks existing tokens as special. `named_by` is the source to name if one of them is missing."""
    added = {token.text: token for token in vocabulary.added}
    for text in texts:
        if text not in vocabulary.ids:
            raise TokextError(f"{named_by} names the token {text!r}, which the vocabulary lacks. {_CURE}")
        token = added.get(text, AddedToken(vocabulary.ids[text], text))
        added[text] = token if token.special else token._replace(special=True, normalized=False)
    tokens = tuple(sorted(added.values()))
    return vocabulary if tokens == vocabulary.added else replace(vocabulary, added=tokens)

"""A SentencePiece model as the parts of a tokenizer.json."""

import re
from base64 import b64encode
from typing import Any

from ..runtime.tokenizer.engines import placeholders
from ..runtime.tokenizer.json_parts import sparing_words, with_prefix_scheme
from ..vocabulary import SPACE, AddedToken, PieceType, Vocabulary
from .exactness import TIES
from .tokenizer_json import bpe_model, replace_step, split_step, with_old_keys

# Unigram in tokenizers matches every piece in text. At this score, spelling a control piece out always wins.
_NEVER = -10_000.0


def sentencepiece_parts(vocabulary: Vocabulary, charsmap: bytes) -> dict[str, Any]:
    model = vocabulary.model
    symbols = _user_symbols(vocabulary) if model.algorithm == "bpe" else []
    pieces, behaviour = vocabulary.pieces, vocabulary.conventions.behaviour
    whitespace = placeholders(behaviour.get("max_blank", 0))
    marking = [replace_step(text, name) for text, name in whitespace.items()]
    folding = []
    if charsmap:
        folding.append({"type": "Precompiled", "precompiled_charsmap": b64encode(charsmap).decode()})
    if model.collapses_spaces:
        folding += [replace_step("  +", " ", "Regex"), replace_step(r"\A | \z", "", "Regex")]
    prefix = [{"type": "Prepend", "prepend": SPACE}] if model.dummy_prefix else []
    # Where it can, the prefix goes first: a lone newline then keeps it, and only a typed <n> loses it.
    ordered = [*marking, *folding, *prefix] if folding else [*prefix, *marking]
    normalizer = {"type": "Sequence", "normalizers": [*ordered, replace_step(" ", SPACE)]}
    if model.dummy_prefix:
        normalizer = sparing_words(normalizer, [token.text for token in symbols], alone=True)
        normalizer = sparing_words(
            normalizer, [token.text for token in vocabulary.added if not token.special]
        )

    decoders = [replace_step(r"\A<image_\d+>\z", "", "Regex")] if behaviour.get("image_tokens") else []
    decoders += [replace_step(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if model.dummy_prefix or model.collapses_spaces:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    decoders += [replace_step(name, text) for text, name in whitespace.items()]

    unknown = next(index for index, piece in enumerate(pieces) if piece.type is PieceType.UNKNOWN)
    splitter = None
    if model.algorithm == "bpe":
        flags = {"unk_token": pieces[unknown].text, "fuse_unk": True, "byte_fallback": model.byte_fallback}
        # No order gives SentencePiece's ids on ties, so take the one that the source has as a fast class.
        tied = model.why_inexact(vocabulary) == TIES
        core = bpe_model(pieces[: model.json_size(vocabulary)], longest_first=tied, **flags)
    else:
        matched = {PieceType.NORMAL, PieceType.USER_DEFINED}
        scores = [(text, score if kind in matched else _NEVER) for text, score, kind in pieces]
        core = {"type": "Unigram", "unk_id": unknown, "vocab": scores, "byte_fallback": model.byte_fallback}
        splitter = _unknown_splitter(vocabulary)
    decoder = {"type": "Sequence", "decoders": decoders}
    parts = {
        "normalizer": normalizer,
        "pre_tokenizer": splitter,
        "decoder": decoder,
        "model": core,
        "added_tokens": symbols,
    }
    if "prefix_scheme" in behaviour:
        parts = with_prefix_scheme(parts, behaviour["prefix_scheme"])
        parts["pre_tokenizer"] = with_old_keys(parts["pre_tokenizer"])
    return parts


def _unknown_splitter(vocabulary: Vocabulary) -> dict[str, Any] | None:
    """A step that splits off the characters which occur in no ordinary piece, or None if there are none.

    Such a character is unknown and scores below _NEVER, so Unigram would match a control piece that holds it.
    """
    pieces = vocabulary.pieces
    letters = set("".join(text for text, _, kind in pieces if kind is not PieceType.NORMAL))
    unknown = sorted(letters - set("".join(text for text, _, kind in pieces if kind is PieceType.NORMAL)))
    symbols = sorted((token.text for token in _user_symbols(vocabulary)), key=len, reverse=True)
    return split_step("|".join(map(re.escape, [*symbols, *unknown]))) if unknown else None


def _user_symbols(vocabulary: Vocabulary) -> list[AddedToken]:
    """BPE in tokenizers has no user-defined symbols; an added token that is matched late acts as one."""
    listed = {token.id for token in vocabulary.added}
    return [
        AddedToken(index, piece.text, special=False, normalized=True)
        for index, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.USER_DEFINED and index not in listed
    ]

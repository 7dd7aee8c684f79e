"""Hashes a vocabulary, so that a saved state, count file or manifest can tell which one it was made with.

Users' files store these hashes, so a hash function here must never change. Add a new version instead.
"""

import json
from base64 import b64encode
from hashlib import sha256
from typing import Any, cast

from ..vocabulary import PieceType, Vocabulary, to_bytes
from .sentencepiece import ModelProto, SentencePieceModel
from .tokenizer_json import collector_paused, with_old_keys


@collector_paused()
def fingerprint(vocabulary: Vocabulary, *stored: str | None) -> str:
    """Hashes a vocabulary's model and added tokens, whichever files they came from.

    If one of the `stored` hashes is this vocabulary's hash under an older version of the function, that hash
    is returned, so that old files still match.
    """
    current = sha256(json.dumps(_canonical_form(vocabulary), sort_keys=True).encode()).hexdigest()
    if any(stored) and current not in stored and (first := _version_1(vocabulary)) and first in stored:
        return first
    return current


def _canonical_form(vocabulary: Vocabulary) -> dict[str, Any]:
    """Returns what version 2 hashes: plain values that do not depend on how any file is laid out."""
    return {
        "version": 2,
        "algorithm": vocabulary.model.algorithm,
        "added": _added(vocabulary),
        "pieces": [piece.text for piece in vocabulary.pieces],
        **vocabulary.model.canonical_form(vocabulary),
    }


def _version_1(vocabulary: Vocabulary) -> str | None:
    """Hashes the model file as release 0.1.0 wrote it, using frozen copies of that release's writers."""
    write = {
        "words": Vocabulary.model_bytes,
        "tiktoken": _version_1_ranks,
        "sentencepiece": _version_1_sentencepiece,
        "tokenizers": _version_1_json,
    }.get(vocabulary.model.engine)
    return sha256(write(vocabulary) + json.dumps(_added(vocabulary)).encode()).hexdigest() if write else None


def _version_1_ranks(vocabulary: Vocabulary) -> bytes:
    ranks = ((i, text) for i, (text, _, kind) in enumerate(vocabulary.pieces) if kind is PieceType.NORMAL)
    return b"".join(b"%s %d\n" % (b64encode(to_bytes(text)), rank) for rank, text in ranks)


def _version_1_sentencepiece(vocabulary: Vocabulary) -> bytes:
    proto = ModelProto.FromString(cast(SentencePieceModel, vocabulary.model).header)
    pieces = vocabulary.pieces[vocabulary.conventions.behaviour.get("image_tokens", 0) :]
    for text, score, kind in pieces:
        proto.pieces.add(piece=text, score=score, type=None if kind is PieceType.NORMAL else int(kind))
    spec, texts = proto.trainer_spec, [piece.text for piece in pieces]
    for role in ("unk", "bos", "eos", "pad"):
        old, text = getattr(spec, f"{role}_id"), getattr(spec, f"{role}_piece")
        if old >= 0 and texts[old : old + 1] != [text]:
            setattr(spec, f"{role}_id", texts.index(text) if text in texts else old)
    return bytes(proto.SerializeToString())


def _version_1_json(vocabulary: Vocabulary) -> bytes:
    model = vocabulary.model
    core = dict(model.pipeline["model"])
    if model.is_unigram:
        core["vocab"] = [piece[:2] for piece in vocabulary.pieces]
    else:
        core["vocab"] = {piece.text: index for index, piece in enumerate(vocabulary.pieces)}
    if model.is_bpe:
        spaced = any(" " in left + right for left, right in model.merges)
        core["merges"] = model.merges if spaced else list(map(" ".join, model.merges))
    keys = ("id", "content", "special", "normalized", "lstrip", "rstrip", "single_word")
    parts = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [dict(zip(keys, token, strict=True)) for token in sorted(_added(vocabulary))],
        **{name: with_old_keys(model.pipeline[name]) for name in parts},
        "model": core,
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _added(vocabulary: Vocabulary) -> list[list[Any]]:
    return [
        [t.id, t.text, t.special, t.normalized, t.lstrip, t.rstrip, t.single_word] for t in vocabulary.added
    ]

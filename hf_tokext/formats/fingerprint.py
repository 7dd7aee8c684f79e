"""The hash by which states, counts and manifests recognise their vocabulary.

Users keep these hashes, so no version here may ever change. To hash something else, add a version.
"""

import json
from base64 import b64encode
from hashlib import sha256
from typing import Any

import numpy as np

from ..vocabulary import PieceType, PipelineModel, RanksModel, SentencePieceModel, Vocabulary, WordModel
from .bytelevel import to_bytes
from .sentencepiece import ModelProto
from .word_model import words_bytes


def fingerprint(vocabulary: Vocabulary, *stored: str | None) -> str:
    """Equal for vocabularies with the same model and added tokens, whichever files they came from.

    Where one of the `stored` hashes is this vocabulary's in an earlier version, that one is returned.
    """
    current = sha256(json.dumps(_canonical_form(vocabulary), sort_keys=True).encode()).hexdigest()
    if any(stored) and current not in stored and (first := _version_1(vocabulary)) in stored:
        return first
    return current


def _canonical_form(vocabulary: Vocabulary) -> dict[str, Any]:
    """Version 2: plain values that do not depend on how any file is laid out."""
    model, pieces = vocabulary.model, vocabulary.pieces
    form: dict[str, Any] = {"version": 2, "algorithm": model.algorithm, "added": _added(vocabulary)}
    form["pieces"] = [piece.text for piece in pieces]
    if isinstance(model, SentencePieceModel):
        # The model file rounds scores to 32 bits.
        form["scores"] = np.array([piece.score for piece in pieces], np.float32).tolist()
        form["types"] = [int(piece.type) for piece in pieces]
        form["normalizer"] = [model.charsmap.hex(), model.dummy_prefix, model.collapses_spaces]
        form["byte_fallback"] = model.byte_fallback
    elif isinstance(model, RanksModel):
        # Control tokens are no part of a ranks file, and `added` has them.
        form["pieces"] = [[i, piece.text] for i, piece in enumerate(pieces) if piece.type is PieceType.NORMAL]
        form["pattern"] = model.pattern
    elif isinstance(model, PipelineModel):
        form["scores"] = [piece.score for piece in pieces] if model.algorithm == "unigram" else None
        form["merges"], form["pipeline"] = model.merges, _with_metaspace_prefix(dict(model.pipeline))
    else:
        form["segmenter"] = sha256(model.segmenter).hexdigest()
    return form


def _version_1(vocabulary: Vocabulary) -> str:
    """The hash of the model file as release 0.1.0 wrote it. This is a frozen copy of that writer."""
    model, pieces = vocabulary.model, vocabulary.pieces
    if isinstance(model, WordModel):
        data = words_bytes(vocabulary)
    elif isinstance(model, RanksModel):
        ranks = ((rank, text) for rank, (text, _, kind) in enumerate(pieces) if kind is PieceType.NORMAL)
        data = b"".join(b"%s %d\n" % (b64encode(to_bytes(text)), rank) for rank, text in ranks)
    elif isinstance(model, SentencePieceModel):
        proto = ModelProto.FromString(model.header)
        pieces = pieces[vocabulary.conventions.behaviour.get("image_tokens", 0) :]
        for text, score, kind in pieces:
            proto.pieces.add(piece=text, score=score, type=None if kind is PieceType.NORMAL else int(kind))
        spec, texts = proto.trainer_spec, [piece.text for piece in pieces]
        for role in ("unk", "bos", "eos", "pad"):
            old, text = getattr(spec, f"{role}_id"), getattr(spec, f"{role}_piece")
            if old >= 0 and texts[old : old + 1] != [text]:
                setattr(spec, f"{role}_id", texts.index(text) if text in texts else old)
        data = proto.SerializeToString()
    else:
        data = _version_1_json(vocabulary, model)
    return sha256(data + json.dumps(_added(vocabulary)).encode()).hexdigest()


def _version_1_json(vocabulary: Vocabulary, model: PipelineModel) -> bytes:
    core = dict(model.pipeline["model"])
    if model.algorithm == "unigram":
        core["vocab"] = [piece[:2] for piece in vocabulary.pieces]
    else:
        core["vocab"] = {piece.text: index for index, piece in enumerate(vocabulary.pieces)}
    if model.algorithm == "bpe":
        spaced = any(" " in left + right for left, right in model.merges)
        core["merges"] = model.merges if spaced else list(map(" ".join, model.merges))
    keys = ("id", "content", "special", "normalized", "lstrip", "rstrip", "single_word")
    parts = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [dict(zip(keys, token, strict=True)) for token in sorted(_added(vocabulary))],
        **{name: _with_metaspace_prefix(model.pipeline[name]) for name in parts},
        "model": core,
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _added(vocabulary: Vocabulary) -> list[list[Any]]:
    return [
        [t.id, t.text, t.special, t.normalized, t.lstrip, t.rstrip, t.single_word] for t in vocabulary.added
    ]


def _with_metaspace_prefix(part: Any) -> Any:
    """A Metaspace step means the same with and without its older key."""
    if isinstance(part, list):
        return list(map(_with_metaspace_prefix, part))
    if not isinstance(part, dict):
        return part
    if part.get("type") == "Metaspace":
        return {"add_prefix_space": part.get("prepend_scheme") != "never", **part}
    return {key: _with_metaspace_prefix(value) for key, value in part.items()}

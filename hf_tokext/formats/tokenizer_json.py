"""Any Vocabulary as a tokenizer.json of stock parts, in the form that every release of tokenizers reads."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from ..runtime.tokenizer.engines import placeholders
from ..runtime.tokenizer.json_parts import portable_merges, sparing_words, template_processor
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import (
    SPACE,
    AddedToken,
    Piece,
    PieceType,
    PipelineModel,
    RanksModel,
    SentencePieceModel,
    Vocabulary,
)
from .pipeline import steps

# Unigram in tokenizers matches every piece in text. At this score, spelling a control piece out always wins.
_NEVER = -10_000.0


def tokenizer_json(vocabulary: Vocabulary, *, for_our_code: bool = False) -> str:
    model = vocabulary.model
    added = list(vocabulary.added)
    if isinstance(model, PipelineModel):
        parts = _pipeline_parts(vocabulary, model)
    else:
        if isinstance(model, RanksModel):
            parts = _ranks_parts(vocabulary, model)
        else:
            assert isinstance(model, SentencePieceModel)
            symbols = _symbols(vocabulary) if model.algorithm == "bpe" else []
            parts = _sentencepiece_parts(vocabulary, model, [token.text for token in symbols])
            added += symbols
        conventions = vocabulary.conventions
        parts["post_processor"] = template_processor(conventions.single, conventions.pair, vocabulary.ids)
    if for_our_code:
        parts["normalizer"] = {
            "type": "Sequence",
            "normalizers": [_replace(BREAK, ""), *steps(parts["normalizer"])],
        }
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": token.id, **token.entry()} for token in sorted(added)],
        **{
            name: parts[name]
            for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder", "model")
        },
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def json_model_size(vocabulary: Vocabulary) -> int:
    """How many pieces the file's model holds.

    tokenizers 0.13 ignores an added word that is in the model too, so a SentencePiece BPE's last symbols are
    left out of it. As added tokens they get the same ids.
    """
    size = len(vocabulary.pieces)
    if isinstance(vocabulary.model, SentencePieceModel) and vocabulary.model.algorithm == "bpe":
        while vocabulary.pieces[size - 1].type is PieceType.USER_DEFINED:
            size -= 1
    return size


def needed_flags(vocabulary: Vocabulary) -> list[str]:
    """The flags of the file's model that decide ids, and that tokenizers 0.13 ignores."""
    model = vocabulary.model
    if isinstance(model, PipelineModel):
        flag = "byte_fallback" if model.algorithm == "unigram" else "ignore_merges"
        return [flag] * bool(model.pipeline["model"].get(flag))
    if isinstance(model, RanksModel):
        return ["ignore_merges"]
    unigram = model.algorithm == "unigram"
    return ["byte_fallback"] * (isinstance(model, SentencePieceModel) and unigram and model.byte_fallback)


def _replace(pattern: str, content: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _symbols(vocabulary: Vocabulary) -> list[AddedToken]:
    """BPE in tokenizers has no user-defined symbols; an added token that is matched late acts as one."""
    listed = {token.id for token in vocabulary.added}
    return [
        AddedToken(index, piece.text, special=False, normalized=True)
        for index, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.USER_DEFINED and index not in listed
    ]


def _bpe(pieces: Sequence[Piece], **options: Any) -> dict[str, Any]:
    """Both engines join any two neighbours that spell a piece, so every split of it is a merge."""
    normal = [piece for piece in pieces if piece.type is PieceType.NORMAL]
    known = {piece.text for piece in normal}
    splits = [
        (-score, -cut if text.strip(SPACE) == "" else 0, text[:cut], text[cut:])
        for text, score, _ in normal
        for cut in range(1, len(text))
        if text[:cut] in known and text[cut:] in known
    ]
    # Ties stay in id order, but for LLaMA's runs of spaces: SentencePiece grows those from the left.
    splits.sort(key=lambda split: split[:2])
    defaults = dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    return {
        "type": "BPE",
        **defaults,
        **options,
        "vocab": {piece.text: index for index, piece in enumerate(pieces)},
        "merges": portable_merges([split[2:] for split in splits]),
    }


def _sentencepiece_parts(
    vocabulary: Vocabulary, model: SentencePieceModel, symbols: list[str]
) -> dict[str, Any]:
    pieces, behaviour = vocabulary.pieces, vocabulary.conventions.behaviour
    whitespace = placeholders(behaviour.get("max_blank", 0))
    marking = [_replace(text, name) for text, name in whitespace.items()]
    folding = []
    if model.charsmap:
        folding.append({"type": "Precompiled", "precompiled_charsmap": b64encode(model.charsmap).decode()})
    if model.collapses_spaces:
        folding += [_replace("  +", " ", "Regex"), _replace(r"\A | \z", "", "Regex")]
    prefix = [{"type": "Prepend", "prepend": SPACE}] * model.dummy_prefix
    # Where it can, the prefix goes first: a lone newline then keeps it, and only a typed <n> loses it.
    ordered = [*marking, *folding, *prefix] if folding else [*prefix, *marking]
    normalizer = {"type": "Sequence", "normalizers": [*ordered, _replace(" ", SPACE)]}
    if model.dummy_prefix:
        normalizer = sparing_words(normalizer, symbols, alone=True)
        normalizer = sparing_words(
            normalizer, [token.text for token in vocabulary.added if not token.special]
        )

    decoders = [_replace(r"\A<image_\d+>\z", "", "Regex")] * bool(behaviour.get("image_tokens"))
    decoders += [_replace(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if model.dummy_prefix or model.collapses_spaces:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    decoders += [_replace(name, text) for text, name in whitespace.items()]

    unknown = next(index for index, piece in enumerate(pieces) if piece.type is PieceType.UNKNOWN)
    cutter = None
    if model.algorithm == "bpe":
        flags = {"unk_token": pieces[unknown].text, "fuse_unk": True, "byte_fallback": model.byte_fallback}
        core = _bpe(pieces[: json_model_size(vocabulary)], **flags)
    else:
        matched = {PieceType.NORMAL, PieceType.USER_DEFINED}
        scores = [(text, score if kind in matched else _NEVER) for text, score, kind in pieces]
        core = {"type": "Unigram", "unk_id": unknown, "vocab": scores, "byte_fallback": model.byte_fallback}
        cutter = _stranger_cutter(vocabulary)
    decoder = {"type": "Sequence", "decoders": decoders}
    return {"normalizer": normalizer, "pre_tokenizer": cutter, "decoder": decoder, "model": core}


def _stranger_cutter(vocabulary: Vocabulary) -> dict[str, Any] | None:
    """An unknown character scores below _NEVER, so a control piece that holds one would win. Cut it out."""
    pieces = vocabulary.pieces
    letters = set("".join(text for text, _, kind in pieces if kind is not PieceType.NORMAL))
    strangers = sorted(letters - set("".join(text for text, _, kind in pieces if kind is PieceType.NORMAL)))
    symbols = sorted((token.text for token in _symbols(vocabulary)), key=len, reverse=True)
    return _split("|".join(map(re.escape, [*symbols, *strangers]))) if strangers else None


def _ranks_parts(vocabulary: Vocabulary, model: RanksModel) -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [_split(model.pattern), byte_level]},
        "decoder": byte_level,
        # tiktoken takes a word that is a piece as it is, even where merging would not reach it.
        "model": _bpe(vocabulary.pieces, fuse_unk=False, byte_fallback=False, ignore_merges=True),
    }


def _pipeline_parts(vocabulary: Vocabulary, model: PipelineModel) -> dict[str, Any]:
    core = dict(model.pipeline["model"])
    if model.algorithm == "unigram":
        core["vocab"] = [piece[:2] for piece in vocabulary.pieces]
    else:
        core["vocab"] = {piece.text: index for index, piece in enumerate(vocabulary.pieces)}
    if model.algorithm == "bpe":
        core["merges"] = portable_merges(model.merges)
    return {**_with_old_keys(dict(model.pipeline)), "model": core}


def _with_old_keys(part: Any) -> Any:
    """tokenizers 0.13 cannot load a Metaspace step without the key that prepend_scheme replaced."""
    if isinstance(part, list):
        return list(map(_with_old_keys, part))
    if not isinstance(part, dict):
        return part
    if part.get("type") == "Metaspace":
        return {"add_prefix_space": part.get("prepend_scheme") != "never", **part}
    return {key: _with_old_keys(value) for key, value in part.items()}

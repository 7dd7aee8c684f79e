"""SentencePiece's model file, and its translation into the parts of a tokenizer.json."""

import math
import re
from base64 import b64encode
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor

from ..errors import TokextError
from ..runtime.tokenizer.engines import NUL_PIECE, SentencePieceEngine, placeholders
from ..runtime.tokenizer.json_parts import sparing_words, stripping_words, with_prefix_scheme
from ..runtime.tokenizer.settings import plain_templates
from ..runtime.tokenizer.sp_tokenizer import model_proto_class
from ..vocabulary import (
    BYTE_PIECES,
    PARKED,
    SPACE,
    AddedToken,
    Conventions,
    Model,
    Obstacle,
    Piece,
    PieceType,
    Vocabulary,
    runtime_settings,
)
from .tokenizer_json import bpe_model, replace_step, split_step, with_old_keys

ModelProto = model_proto_class()

_ALGORITHMS = {1: "unigram", 2: "bpe"}
_TYPES = {int(kind): kind for kind in PieceType}
# The Unigram model of tokenizers matches control pieces in text, and SentencePiece does not. This score is so
# low that any other segmentation beats them.
_NEVER = -10_000.0


@dataclass(frozen=True, kw_only=True)
class SentencePieceModel(Model):
    """A SentencePiece model. `header` is its file without the pieces, and the other fields come from it."""

    engine = "sentencepiece"
    ranks_by_score = True

    algorithm: str
    header: bytes = field(repr=False)
    charsmap: bytes = field(repr=False)
    dummy_prefix: bool
    collapses_spaces: bool
    byte_fallback: bool
    splits_digits: bool

    def serialise(self, vocabulary: Vocabulary) -> bytes:
        proto = ModelProto.FromString(self.header)
        trainer = proto.trainer_spec
        pieces = vocabulary.pieces[vocabulary.conventions.behaviour.get("image_tokens", 0) :]
        add = proto.pieces.add
        for text, score, kind in pieces:
            # Omit the default piece type, as SentencePiece's trainer does, so that its files round-trip byte
            # for byte.
            name = NUL_PIECE if text == "\0" else text
            add(piece=name, score=score, type=None if kind is PieceType.NORMAL else int(kind))
        # Other engines read these ids from the header, and pruning may have moved them.
        for role in ("unk", "bos", "eos", "pad"):
            old, text = getattr(trainer, f"{role}_id"), getattr(trainer, f"{role}_piece")
            if old >= 0 and (old >= len(pieces) or pieces[old].text != text):
                setattr(trainer, f"{role}_id", next((i for i, p in enumerate(pieces) if p.text == text), old))
        return bytes(proto.SerializeToString())

    def canonical_form(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return {
            # The model file rounds scores to 32 bits.
            "scores": np.array([piece.score for piece in vocabulary.pieces], np.float32).tolist(),
            "types": [int(piece.type) for piece in vocabulary.pieces],
            "normalizer": [self.charsmap.hex(), self.dummy_prefix, self.collapses_spaces],
            "byte_fallback": self.byte_fallback,
        }

    def why_inexact(self, vocabulary: Vocabulary) -> Obstacle | None:
        if self.is_unigram:
            return Obstacle.UNIGRAM
        if self.charsmap or self.collapses_spaces:
            return Obstacle.FOLDING
        normal = [piece for piece in vocabulary.pieces if piece.type is PieceType.NORMAL]
        spelled = {piece.text for piece in normal}
        tied: dict[float, set[str]] = defaultdict(set)
        ties = Counter(piece.score for piece in normal)
        for text, score, _ in normal:
            # Equal scores matter only where two pieces can overlap, so they must share a character. Runs of
            # spaces are exempt, since `bpe_model` orders their merges as SentencePiece does.
            if ties[score] > 1 and len(text) > 1 and text.strip(SPACE):
                if not tied[score].isdisjoint(text):
                    return Obstacle.TIES
                tied[score].update(text)
        if not spelled.issuperset("".join(spelled)):
            return Obstacle.CHARACTERS
        if any(piece.type is PieceType.UNUSED for piece in vocabulary.pieces):
            return Obstacle.UNUSED
        symbols = [piece.text for piece in vocabulary.pieces if piece.type is PieceType.USER_DEFINED]
        if self.dummy_prefix and not all(text.startswith("<") and text.endswith(">") for text in symbols):
            return Obstacle.LONE_SYMBOL
        inside = vocabulary.pieces[: self.json_size(vocabulary)]
        if any(piece.type is PieceType.USER_DEFINED for piece in inside) or any(
            token.id < len(inside) and not token.special for token in vocabulary.added
        ):
            return Obstacle.INNER_WORDS
        if vocabulary.conventions.behaviour.get("prefix_scheme") == "first":
            return Obstacle.PREFIX
        return None

    def open_engine(self, vocabulary: Vocabulary) -> Any:
        return SentencePieceEngine(self.serialise(vocabulary), runtime_settings(vocabulary))

    def json_parts(self, vocabulary: Vocabulary) -> dict[str, Any]:
        symbols = _user_symbols(vocabulary) if self.is_bpe else []
        pieces, behaviour = vocabulary.pieces, vocabulary.conventions.behaviour
        whitespace = placeholders(behaviour.get("max_blank", 0))
        marking = [replace_step(text, name) for text, name in whitespace.items()]
        folding = []
        if self.charsmap:
            folding.append({"type": "Precompiled", "precompiled_charsmap": b64encode(self.charsmap).decode()})
        if self.collapses_spaces:
            folding += [replace_step("  +", " ", "Regex"), replace_step(r"\A | \z", "", "Regex")]
        prefix = [{"type": "Prepend", "prepend": SPACE}] if self.dummy_prefix else []
        # The dummy prefix is added before whitespace becomes placeholders, so that a text of one newline
        # keeps its prefix. Normalisation could strip the prefix, and so must come before it.
        ordered = [*marking, *folding, *prefix] if folding else [*prefix, *marking]
        normalizer = {"type": "Sequence", "normalizers": [*ordered, replace_step(" ", SPACE)]}
        if self.dummy_prefix:
            normalizer = sparing_words(normalizer, [token.text for token in symbols], alone=True)
            normalizer = sparing_words(
                normalizer, [token.text for token in vocabulary.added if not token.special]
            )

        decoders = [replace_step(r"\A<image_\d+>\z", "", "Regex")] if behaviour.get("image_tokens") else []
        decoders += [replace_step(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
        if self.dummy_prefix or self.collapses_spaces:
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        decoders += [replace_step(name, text) for text, name in whitespace.items()]

        unknown = next(index for index, piece in enumerate(pieces) if piece.type is PieceType.UNKNOWN)
        splitter = None
        if self.is_bpe:
            flags = {"unk_token": pieces[unknown].text, "fuse_unk": True, "byte_fallback": self.byte_fallback}
            # No merge order reproduces SentencePiece on tied scores, so use the order of transformers' own
            # converter, which the source's fast class has.
            tied = self.why_inexact(vocabulary) is Obstacle.TIES
            core = bpe_model(pieces[: self.json_size(vocabulary)], longest_first=tied, **flags)
        else:
            matched = {PieceType.NORMAL, PieceType.USER_DEFINED}
            scores = [(text, score if kind in matched else _NEVER) for text, score, kind in pieces]
            core = {
                "type": "Unigram",
                "unk_id": unknown,
                "vocab": scores,
                "byte_fallback": self.byte_fallback,
            }
            splitter = _unknown_splitter(vocabulary)
        decoder = {"type": "Sequence", "decoders": decoders}
        parts: dict[str, Any] = {
            "normalizer": normalizer,
            "pre_tokenizer": splitter,
            "decoder": decoder,
            "model": core,
            "added_tokens": symbols,
        }
        if "prefix_scheme" in behaviour:
            parts = with_prefix_scheme(parts, behaviour["prefix_scheme"])
            parts["pre_tokenizer"] = with_old_keys(parts["pre_tokenizer"])
        parts["normalizer"] = stripping_words(parts["normalizer"], vocabulary.added)
        return parts

    def json_size(self, vocabulary: Vocabulary) -> int:
        # tokenizers 0.13 ignores an added token that is also in the model's vocabulary. So user-defined
        # symbols at the end of a BPE model are written only as added tokens, which gives them the same ids.
        size = len(vocabulary.pieces)
        while self.is_bpe and vocabulary.pieces[size - 1].type is PieceType.USER_DEFINED:
            size -= 1
        return size

    def needed_flags(self) -> list[str]:
        return ["byte_fallback"] if self.is_unigram and self.byte_fallback else []

    def unreachable(self, vocabulary: Vocabulary, texts: dict[int, str]) -> list[int]:
        settings = replace(runtime_settings(vocabulary), max_blank=0)
        engine = SentencePieceEngine(self.serialise(vocabulary), settings)
        rows = engine.encode([text.replace(SPACE, " ") for text in texts.values()], verbatim=True)
        return [index for index, ids in zip(texts, rows, strict=True) if ids != [index]]

    def merge_scores(self, vocabulary: Vocabulary) -> tuple[dict[str, float], float]:
        scores = vocabulary.ordinary_scores()
        return scores, math.floor(min(score for score in scores.values() if score > PARKED)) - 1.0

    def without_dummy_prefix(self) -> Model:
        header = ModelProto.FromString(self.header)
        header.normalizer_spec.add_dummy_prefix = False
        return _describe(header)

    def with_byte_fallback(self, vocabulary: Vocabulary) -> Vocabulary:
        if self.byte_fallback:
            return vocabulary
        header = ModelProto.FromString(self.header)
        header.trainer_spec.byte_fallback = True
        return replace(vocabulary.with_pieces(BYTE_PIECES), model=_describe(header))


def parse_sentencepiece(data: bytes) -> Vocabulary:
    """Reads a model file with LLaMA's conventions: its own special tokens, and bos before each text."""
    try:
        proto = ModelProto.FromString(data)
        # The settings come after the pieces in the file, so without them it was truncated.
        if not proto.HasField("normalizer_spec"):
            raise DecodeError
        # Recent releases of sentencepiece refuse a NUL piece, such as InternLM2's, so it has a stand-in.
        nul = [piece for piece in proto.pieces if piece.piece in ("\0", NUL_PIECE)]
        for piece in nul:
            piece.piece = NUL_PIECE
        SentencePieceProcessor(model_proto=proto.SerializeToString() if nul else data)
        for piece in nul:
            piece.piece = "\0"
    except (DecodeError, RuntimeError, ValueError):
        raise TokextError(
            "not a whole SentencePiece model or tiktoken file. If it was cut short, download it again."
        ) from None
    trainer = proto.trainer_spec
    if trainer.model_type not in _ALGORITHMS or trainer.treat_whitespace_as_suffix:
        raise TokextError("only BPE and Unigram models that mark the start of a word are supported.")
    pieces = tuple([Piece(piece.piece, piece.score, _TYPES[piece.type]) for piece in proto.pieces])
    special = (PieceType.CONTROL, PieceType.UNKNOWN)
    added = tuple(
        AddedToken(index, piece.text) for index, piece in enumerate(pieces) if piece.type in special
    )
    names = {f"{role}_token": getattr(trainer, f"{role}_piece") for role in ("bos", "eos", "unk", "pad")}
    roles = {role: text for role, text in names.items() if any(token.text == text for token in added)}
    single, pair = plain_templates(roles.get("bos_token"), None)
    del proto.pieces[:]
    return Vocabulary(pieces, _describe(proto), added, Conventions(None, roles, tuple(single), tuple(pair)))


def _describe(header: Any) -> SentencePieceModel:
    return SentencePieceModel(
        algorithm=_ALGORITHMS[header.trainer_spec.model_type],
        header=header.SerializeToString(),
        charsmap=header.normalizer_spec.precompiled_charsmap,
        dummy_prefix=header.normalizer_spec.add_dummy_prefix,
        collapses_spaces=header.normalizer_spec.remove_extra_whitespaces,
        byte_fallback=header.trainer_spec.byte_fallback,
        splits_digits=header.trainer_spec.split_digits,
    )


def _unknown_splitter(vocabulary: Vocabulary) -> dict[str, Any] | None:
    """Returns a pre-tokenizer step that isolates the characters which occur in no ordinary piece.

    Unigram scores such an unknown character even lower than _NEVER, and so would prefer a control piece that
    contains it.
    """
    pieces = vocabulary.pieces
    letters = set("".join(text for text, _, kind in pieces if kind is not PieceType.NORMAL))
    unknown = sorted(letters - set("".join(text for text, _, kind in pieces if kind is PieceType.NORMAL)))
    symbols = sorted((token.text for token in _user_symbols(vocabulary)), key=len, reverse=True)
    return split_step("|".join(map(re.escape, [*symbols, *unknown]))) if unknown else None


def _user_symbols(vocabulary: Vocabulary) -> list[AddedToken]:
    """Returns the user-defined symbols as normalized added tokens, the nearest thing in tokenizers."""
    listed = {token.id for token in vocabulary.added}
    return [
        AddedToken(index, piece.text, special=False, normalized=True)
        for index, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.USER_DEFINED and index not in listed
    ]

"""SentencePiece's model file."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor

from ..errors import TokextError
from ..runtime.tokenizer.engines import NUL_PIECE, SentencePieceEngine
from ..runtime.tokenizer.settings import plain_templates
from ..runtime.tokenizer.sp_tokenizer import model_proto_class
from ..vocabulary import (
    BYTE_PIECES,
    PARKED,
    SPACE,
    AddedToken,
    Conventions,
    Model,
    Piece,
    PieceType,
    Vocabulary,
)
from .exactness import OLD_TOKENIZERS, TIES
from .sentencepiece_json import sentencepiece_parts
from .serialise import runtime_settings

ModelProto = model_proto_class()

_ALGORITHMS = {1: "unigram", 2: "bpe"}
_TYPES = {int(kind): kind for kind in PieceType}


@dataclass(frozen=True, kw_only=True)
class SentencePieceModel(Model):
    """`header` is the file without its pieces, and is written back. The other fields describe it."""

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
            # As the trainer does, leave the default type out, so that its files come back byte for byte.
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

    def why_inexact(self, vocabulary: Vocabulary) -> str | None:
        if self.algorithm == "unigram":
            return (
                "tokenizers sums Unigram scores more precisely than SentencePiece, "
                "and near-ties fall differently"
            )
        if self.charsmap or self.collapses_spaces:
            return "tokenizers folds some characters and spaces differently from SentencePiece"
        normal = [piece for piece in vocabulary.pieces if piece.type is PieceType.NORMAL]
        spelled = {piece.text for piece in normal}
        tied: dict[float, set[str]] = defaultdict(set)
        ties = Counter(piece.score for piece in normal)
        for text, score, _ in normal:
            # A merge list handles tied runs of spaces, and pieces that share no character never compete.
            if ties[score] > 1 and len(text) > 1 and text.strip(SPACE):
                if not tied[score].isdisjoint(text):
                    return TIES
                tied[score].update(text)
        if not spelled.issuperset("".join(spelled)):
            return "some pieces hold a character that is no piece itself, which tokenizers cannot merge"
        if any(piece.type is PieceType.UNUSED for piece in vocabulary.pieces):
            return "SentencePiece merges through unused pieces and splits them again, which tokenizers cannot"
        symbols = [piece.text for piece in vocabulary.pieces if piece.type is PieceType.USER_DEFINED]
        if self.dummy_prefix and not all(_is_tag(text) for text in symbols):
            return "a text that is just one user-defined symbol loses its leading space in tokenizers"
        inside = vocabulary.pieces[: self.json_size(vocabulary)]
        if any(piece.type is PieceType.USER_DEFINED for piece in inside) or any(
            token.id < len(inside) and not token.special for token in vocabulary.added
        ):
            return f"{OLD_TOKENIZERS} ignores an added word or symbol that other pieces follow"
        if vocabulary.conventions.behaviour.get("prefix_scheme") == "first":
            return f"{OLD_TOKENIZERS} puts a space after every control token"
        return None

    def open_engine(self, vocabulary: Vocabulary, one_thread: bool) -> Any:
        engine = SentencePieceEngine(self.serialise(vocabulary), runtime_settings(vocabulary))
        engine.one_thread = one_thread
        return engine

    def json_parts(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return sentencepiece_parts(vocabulary, self.charsmap)

    def json_size(self, vocabulary: Vocabulary) -> int:
        # tokenizers 0.13 ignores an added word that is in the model too, so BPE's last user-defined symbols
        # are left out of it. As added tokens they get the same ids.
        size = len(vocabulary.pieces)
        while self.algorithm == "bpe" and vocabulary.pieces[size - 1].type is PieceType.USER_DEFINED:
            size -= 1
        return size

    def needed_flags(self) -> list[str]:
        return ["byte_fallback"] if self.algorithm == "unigram" and self.byte_fallback else []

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


def _is_tag(text: str) -> bool:
    return text.startswith("<") and text.endswith(">")


def parse_sentencepiece(data: bytes) -> Vocabulary:
    """With LLaMA's conventions: the model's own special tokens, and its bos before each text."""
    try:
        proto = ModelProto.FromString(data)
        # The specs follow the pieces, so a file that was cut between two pieces still parses.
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

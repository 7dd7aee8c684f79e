"""SentencePiece's model file."""

from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import SentencePieceProcessor

from ..errors import TokextError
from ..runtime.tokenizer.settings import plain_templates
from ..runtime.tokenizer.sp_tokenizer import model_proto_class
from ..vocabulary import AddedToken, Conventions, Piece, PieceType, SentencePieceModel, Vocabulary

ModelProto = model_proto_class()

_ALGORITHMS = {1: "unigram", 2: "bpe"}
_TYPES = {int(kind): kind for kind in PieceType}


def parse_sentencepiece(data: bytes) -> Vocabulary:
    """With LLaMA's conventions: the model's own special tokens, and its bos before each text."""
    try:
        proto = ModelProto.FromString(data)
        # The specs follow the pieces, so a file that was cut between two pieces still parses.
        if not proto.HasField("normalizer_spec"):
            raise DecodeError
        SentencePieceProcessor(model_proto=data)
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


def with_byte_fallback(vocabulary: Vocabulary) -> Vocabulary:
    assert isinstance(vocabulary.model, SentencePieceModel)
    header = ModelProto.FromString(vocabulary.model.header)
    header.trainer_spec.byte_fallback = True
    pieces = (Piece(f"<0x{byte:02X}>", 0.0, PieceType.BYTE) for byte in range(256))
    return replace(vocabulary.with_pieces(pieces), model=_describe(header))


def sentencepiece_bytes(vocabulary: Vocabulary) -> bytes:
    assert isinstance(vocabulary.model, SentencePieceModel)
    proto = ModelProto.FromString(vocabulary.model.header)
    trainer = proto.trainer_spec
    pieces = vocabulary.pieces[vocabulary.conventions.behaviour.get("image_tokens", 0) :]
    add = proto.pieces.add
    for text, score, kind in pieces:
        # As the trainer does, leave the default type out, so that its files come back byte for byte.
        add(piece=text, score=score, type=None if kind is PieceType.NORMAL else int(kind))
    # Other engines read these ids from the header, and pruning may have moved them.
    for role in ("unk", "bos", "eos", "pad"):
        old, text = getattr(trainer, f"{role}_id"), getattr(trainer, f"{role}_piece")
        if old >= 0 and (old >= len(pieces) or pieces[old].text != text):
            setattr(trainer, f"{role}_id", next((i for i, p in enumerate(pieces) if p.text == text), old))
    return bytes(proto.SerializeToString())

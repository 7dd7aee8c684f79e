"""tiktoken's ranks file: a line for each piece, its bytes in base64 and then its rank."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from ..errors import TokextError
from ..runtime.tokenizer.engines import TiktokenEngine
from ..vocabulary import Model, Obstacle, Piece, PieceType, Vocabulary
from .bytelevel import is_text, to_bytes, to_text
from .serialise import runtime_settings
from .tokenizer_json import bpe_model, split_step

#: Stands where the ranks skip an id, until a control token claims it.
GAP = Piece("", 0.0, PieceType.CONTROL)
_MAX_GAPS = 100_000


@dataclass(frozen=True)
class RanksModel(Model):
    """tiktoken's byte-level BPE: a piece's id is its rank, and `pattern` splits the text into words first."""

    engine = "tiktoken"
    algorithm = "bpe"
    byte_level = True

    pattern: str

    def serialise(self, vocabulary: Vocabulary) -> bytes:
        return b"".join(
            b"%s %d\n" % (b64encode(to_bytes(piece.text)), rank)
            for rank, piece in enumerate(vocabulary.pieces)
            if piece.type is PieceType.NORMAL
        )

    def canonical_form(self, vocabulary: Vocabulary) -> dict[str, Any]:
        # Control tokens are no part of a ranks file, and the fingerprint has them as added tokens.
        ranks = [[i, text] for i, (text, _, kind) in enumerate(vocabulary.pieces) if kind is PieceType.NORMAL]
        return {"pieces": ranks, "pattern": self.pattern}

    def why_inexact(self, vocabulary: Vocabulary) -> Obstacle:
        return Obstacle.WHOLE_WORDS

    def open_engine(self, vocabulary: Vocabulary, one_thread: bool) -> Any:
        engine = TiktokenEngine(self.serialise(vocabulary), runtime_settings(vocabulary))
        engine.one_thread = one_thread
        return engine

    def json_parts(self, vocabulary: Vocabulary) -> dict[str, Any]:
        step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {
            "normalizer": {"type": "NFC"} if vocabulary.conventions.behaviour.get("nfc") else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split_step(self.pattern), step]},
            "decoder": step,
            # tiktoken takes a word that is a piece as it is, even where merging would not reach it.
            "model": bpe_model(vocabulary.pieces, fuse_unk=False, byte_fallback=False, ignore_merges=True),
        }

    def needed_flags(self) -> list[str]:
        return ["ignore_merges"]

    def unreachable(self, vocabulary: Vocabulary, texts: dict[int, str]) -> list[int]:
        # tiktoken looks up whole words before merging, so only pieces with a partial character need merges.
        known = vocabulary.ids
        return [
            index
            for index, text in texts.items()
            if not is_text(to_bytes(text))
            and not any(text[:cut] in known and text[cut:] in known for cut in range(1, len(text)))
        ]

    def merge_scores(self, vocabulary: Vocabulary) -> tuple[dict[str, float], float]:
        scores = {text: -float(vocabulary.ids[text]) for text in vocabulary.ordinary_scores()}
        return scores, -float(len(vocabulary))

    def with_pattern(self, pattern: str) -> Model:
        return RanksModel(pattern)


def is_ranks(data: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]+=* \d+\s", data[:200]) is not None


def parse_ranks(data: bytes) -> Vocabulary:
    """The file holds no split pattern; a family or a config supplies it."""
    by_rank: dict[int, Piece] = {}
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            spelled, rank = line.split()
            if int(rank) in by_rank or not 0 <= int(rank) <= number + _MAX_GAPS:
                raise ValueError
            by_rank[int(rank)] = Piece(to_text(b64decode(spelled, validate=True)))
        except ValueError:
            raise TokextError(
                f"line {number} is not a piece and its rank. Download the file again."
            ) from None
    texts = {piece.text for piece in by_rank.values()}
    if len(texts) < len(by_rank) or any(to_text(bytes([byte])) not in texts for byte in range(256)):
        raise TokextError("the ranks repeat a piece or lack a single byte. Download the file again.")
    return Vocabulary(tuple(by_rank.get(rank, GAP) for rank in range(max(by_rank) + 1)), RanksModel(""))

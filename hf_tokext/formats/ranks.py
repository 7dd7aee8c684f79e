"""tiktoken's ranks file: a line for each piece, its bytes in base64 and then its rank."""

import re
from base64 import b64decode, b64encode

from ..errors import TokextError
from ..vocabulary import Piece, PieceType, RanksModel, Vocabulary
from .bytelevel import to_bytes, to_text

#: Stands where the ranks skip an id, until a control token claims it.
GAP = Piece("", 0.0, PieceType.CONTROL)
_MAX_GAPS = 100_000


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


def ranks_bytes(vocabulary: Vocabulary) -> bytes:
    return b"".join(
        b"%s %d\n" % (b64encode(to_bytes(piece.text)), rank)
        for rank, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.NORMAL
    )

"""tiktoken's ranks, in its own file of base64 lines or in Mistral's tekken.json."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from ..errors import TokextError
from ..runtime.tokenizer.engines import TiktokenEngine
from ..vocabulary import (
    AddedToken,
    Conventions,
    Model,
    Obstacle,
    Piece,
    PieceType,
    Vocabulary,
    is_text,
    runtime_settings,
    to_bytes,
    to_text,
)
from .pipeline import as_pipeline
from .tokenizer_json import bpe_model, split_step

#: The placeholder for an id that the ranks skip, until a control token is given that id.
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
        # A ranks file holds no control tokens. The fingerprint covers them as added tokens instead.
        ranks = [[i, text] for i, (text, _, kind) in enumerate(vocabulary.pieces) if kind is PieceType.NORMAL]
        return {"pieces": ranks, "pattern": self.pattern}

    def why_inexact(self, vocabulary: Vocabulary) -> Obstacle:
        return Obstacle.WHOLE_WORDS

    def open_engine(self, vocabulary: Vocabulary) -> Any:
        return TiktokenEngine(self.serialise(vocabulary), runtime_settings(vocabulary))

    def json_parts(self, vocabulary: Vocabulary) -> dict[str, Any]:
        step = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {
            "normalizer": {"type": "NFC"} if vocabulary.conventions.behaviour.get("nfc") else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split_step(self.pattern), step]},
            "decoder": step,
            # tiktoken looks a whole word up before it merges, which is what ignore_merges does.
            "model": bpe_model(vocabulary.pieces, fuse_unk=False, byte_fallback=False, ignore_merges=True),
        }

    def needed_flags(self) -> list[str]:
        return ["ignore_merges"]

    def unreachable(self, vocabulary: Vocabulary, texts: dict[int, str]) -> list[int]:
        # tiktoken looks up a whole word before it merges, so any piece that is valid text can be reached.
        # A piece that holds part of a character can be reached only by merging two other pieces.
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


def _ranked_pieces(data: bytes, first: int = 0) -> dict[int, Piece]:
    by_rank: dict[int, Piece] = {}
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            spelled, rank = line.split()
            if int(rank) in by_rank or not 0 <= int(rank) <= first + number + _MAX_GAPS:
                raise ValueError
            by_rank[int(rank)] = Piece(to_text(b64decode(spelled, validate=True)))
        except ValueError:
            raise TokextError(
                f"line {number} is not a piece and its rank. Download the file again."
            ) from None
    return by_rank


def parse_ranks(data: bytes) -> Vocabulary:
    """Reads tiktoken's ranks. The file holds no split pattern, so a family or a config supplies it."""
    by_rank = _ranked_pieces(data)
    texts = {piece.text for piece in by_rank.values()}
    if len(texts) < len(by_rank) or any(to_text(bytes([byte])) not in texts for byte in range(256)):
        raise TokextError("the ranks repeat a piece or lack a single byte. Download the file again.")
    return Vocabulary(tuple(by_rank.get(rank, GAP) for rank in range(max(by_rank) + 1)), RanksModel(""))


def with_extra_ranks(vocabulary: Vocabulary, data: bytes) -> Vocabulary:
    """Appends the ranks of Qwen's extra_vocab_file. Like Qwen's class, it skips pieces and ids that exist."""
    size = len(vocabulary)
    found = sorted(_ranked_pieces(data, size).items())
    extra = {rank: piece for rank, piece in found if rank >= size and piece.text not in vocabulary.ids}
    if [*extra] != [*range(size, size + len(extra))] or len({*extra.values()}) < len(extra):
        raise TokextError(f"its new ranks must run from {size} on, with no gap and no piece twice. Mend it.")
    return vocabulary.with_pieces(extra.values())


TEKKEN_FILE = "tekken.json"
# The control tokens of a tekken.json up to version 7, which does not list them itself.
_EARLY_CONTROLS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_ROLES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_MAX_CONTROLS = 100_000
_NOTE = (
    f"{TEKKEN_FILE} holds no chat template and no image or audio settings for transformers. "
    "For those, use the model's tokenizer_config.json beside it, or mistral-common."
)


def is_tekken(document: dict[str, Any]) -> bool:
    return isinstance(document.get("config"), dict) and "default_num_special_tokens" in document["config"]


def parse_tekken(document: dict[str, Any]) -> Vocabulary:
    config = document["config"]
    count, size = config["default_num_special_tokens"], config["default_vocab_size"]
    listed = {token["rank"]: token["token_str"] for token in document.get("special_tokens") or ()}
    names = listed or dict(enumerate(_EARLY_CONTROLS.split()))
    # The file holds more ranks than the model uses.
    ranks = document["vocab"][: size - count]
    if not len(names) <= count <= _MAX_CONTROLS or [e["rank"] for e in ranks] != [*range(size - count)]:
        raise TokextError("its tokens do not fit the sizes in its config. Download the file again.")
    controls = [names.get(index, f"<SPECIAL_{index}>") for index in range(count)]
    pieces = [Piece(text, 0.0, PieceType.CONTROL) for text in controls]
    pieces += [Piece(to_text(b64decode(entry["token_bytes"]))) for entry in ranks]
    if len({piece.text for piece in pieces}) < len(pieces):
        raise TokextError("it holds one token twice. Download the file again.")
    added = tuple(AddedToken(*each) for each in enumerate(controls))
    roles = {role: text for role, text in _ROLES.items() if text in controls}
    conventions = Conventions(None, roles, ("<s>", "$A"), ("<s>", "$A", "<s>", "$B"), notes=(_NOTE,))
    return as_pipeline(Vocabulary(tuple(pieces), RanksModel(config["pattern"]), added, conventions))

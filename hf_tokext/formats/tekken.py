"""Mistral's tekken.json: tiktoken ranks with their split pattern, which follow a block of control tokens."""

from base64 import b64decode
from typing import Any

from ..errors import TokextError
from ..vocabulary import AddedToken, Conventions, Piece, PieceType, Vocabulary
from .bytelevel import to_text
from .pipeline import as_pipeline
from .ranks import RanksModel

TEKKEN_FILE = "tekken.json"
# Files up to version 7 do not list their control tokens, and have these.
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

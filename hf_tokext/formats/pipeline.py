"""Reads a tokenizer.json as a vocabulary in its own right."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from ..errors import TokextError
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import AddedToken, Piece, PieceType, PipelineModel, Vocabulary
from .added_tokens import with_tokens

_BYTE = re.compile("<0x[0-9A-F]{2}>")


def steps(part: Any) -> Iterator[dict[str, Any]]:
    """The steps of a normalizer, pre-tokenizer, post-processor or decoder, with sequences opened."""
    if part and part["type"] == "Sequence":
        for inner in next(value for value in part.values() if isinstance(value, list)):
            yield from steps(inner)
    elif part:
        yield part


def load_backend(text: str) -> Tokenizer:
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # tokenizers raises nothing narrower
        raise TokextError(f"tokenizers cannot read it ({error}). Download or save it again.") from None


def listed_tokens(document: dict[str, Any]) -> list[AddedToken]:
    return [AddedToken.read(entry["id"], entry) for entry in document.get("added_tokens") or ()]


def parse_pipeline(document: dict[str, Any]) -> Vocabulary:
    # Old files, such as GPT-2's, leave the model's type to be guessed.
    algorithm = type(load_backend(json.dumps(document)).model).__name__
    model = {"type": algorithm, **document["model"]}
    vocab, merges = model.pop("vocab"), model.pop("merges", ())
    added = listed_tokens(document)
    if isinstance(vocab, dict):
        by_id = {
            **{token.id: token.text for token in added},
            **{index: text for text, index in vocab.items()},
        }
        size = max(vocab.values(), default=-1) + 1
        if len(set(vocab.values())) < len(vocab) or any(index not in by_id for index in range(size)):
            raise TokextError("its vocabulary skips or repeats an id. Save it again from its source.")
        vocab = [(by_id[index], 0.0) for index in range(size)]
    unknown = vocab[model["unk_id"]][0] if model.get("unk_id") is not None else model.get("unk_token")
    kinds = {token.text: PieceType.CONTROL for token in added if token.special} | {unknown: PieceType.UNKNOWN}
    if model.get("byte_fallback"):
        kinds.update((text, PieceType.BYTE) for text, _ in vocab if _BYTE.fullmatch(text))
    pipeline = {
        name: document.get(name) for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder")
    }
    # The step that a folder with our code adds is no part of the vocabulary.
    first, *rest = [*steps(pipeline["normalizer"])] or [{}]
    if first.get("pattern") == {"String": BREAK}:
        pipeline["normalizer"] = {"type": "Sequence", "normalizers": rest} if rest else None
    described = PipelineModel(
        algorithm=algorithm.lower(),
        pipeline={**pipeline, "model": model},
        merges=tuple(
            (left, right) for left, right in (m.split(" ") if isinstance(m, str) else m for m in merges)
        ),
        byte_level=any(step["type"] == "ByteLevel" for step in steps(pipeline["pre_tokenizer"])),
    )
    pieces = tuple([Piece(text, score, kinds.get(text, PieceType.NORMAL)) for text, score in vocab])
    return with_tokens(Vocabulary(pieces, described), added)


def template_of(document: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The layouts of one text and of a pair, where the file has a template."""

    def names(parts: list[dict[str, Any]]) -> tuple[str, ...]:
        return tuple(f"${p['Sequence']['id']}" if "Sequence" in p else p["SpecialToken"]["id"] for p in parts)

    for step in steps(document.get("post_processor")):
        if step["type"] == "TemplateProcessing":
            return names(step["single"]), names(step["pair"])
    return None

"""Writes any Vocabulary as a tokenizer.json that every release of tokenizers from 0.13 on can read."""

import gc
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tokenizers import Tokenizer

from ..errors import TokextError
from ..runtime.tokenizer.json_parts import portable_merges, template_processor
from ..runtime.tokenizer.settings import BREAK
from ..vocabulary import SPACE, Piece, PieceType, Vocabulary, steps


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses Python's cycle collector, which would scan a large vocabulary's million objects many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


PARTS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")


@collector_paused()
def tokenizer_json(vocabulary: Vocabulary, *, for_our_code: bool = False) -> str:
    """Returns the text of tokenizer.json.

    `for_our_code` adds a normalizer step for GLMTokenizerFast, which deletes its escape character, BREAK.
    """
    parts = vocabulary.model.json_parts(vocabulary)
    added = [*vocabulary.added, *parts.get("added_tokens", ())]
    parts["post_processor"] = post_processor(vocabulary)
    if for_our_code:
        parts["normalizer"] = {
            "type": "Sequence",
            "normalizers": [replace_step(BREAK, ""), *steps(parts["normalizer"])],
        }
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": token.id, **token.entry()} for token in sorted(added)],
        **{name: parts[name] for name in (*PARTS, "model")},
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def post_processor(vocabulary: Vocabulary) -> Any:
    if vocabulary.model.is_json:
        return vocabulary.model.pipeline["post_processor"]
    return template_processor(vocabulary.conventions.single, vocabulary.conventions.pair, vocabulary.ids)


def load_backend(text: str) -> Tokenizer:
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # tokenizers raises nothing narrower
        raise TokextError(f"tokenizers cannot read it ({error}). Download or save it again.") from None


def replace_step(pattern: str, content: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def split_step(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def bpe_model(pieces: Sequence[Piece], *, longest_first: bool = False, **options: Any) -> dict[str, Any]:
    """Builds the BPE model of tokenizer.json from pieces that have no merge list.

    SentencePiece and tiktoken merge any two neighbours that spell a piece, so every way to split a piece in
    two becomes a merge. `longest_first` orders merges of equal score as transformers' own converter does.
    """
    normal = [piece for piece in pieces if piece.type is PieceType.NORMAL]
    known = {piece.text for piece in normal}
    splits = [
        (-score, -cut if text.strip(SPACE) == "" else 0, text[:cut], text[cut:])
        for text, score, _ in normal
        for cut in range(1, len(text))
        if text[:cut] in known and text[cut:] in known
    ]
    # Ties stay in id order, except for LLaMA's runs of spaces: SentencePiece grows those from the left.
    splits.sort(key=lambda s: (s[0], -len(s[2]), -len(s[3])) if longest_first else s[:2])
    defaults = dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    return {
        "type": "BPE",
        **defaults,
        **options,
        "vocab": {piece.text: index for index, piece in enumerate(pieces)},
        "merges": portable_merges([split[2:] for split in splits]),
    }


def with_old_keys(part: Any) -> Any:
    """Adds `add_prefix_space` to each Metaspace step, since tokenizers 0.13 lacks `prepend_scheme`.

    Stored fingerprints depend on this function's result, so put any further fix in a new function.
    """
    if isinstance(part, list):
        return list(map(with_old_keys, part))
    if not isinstance(part, dict):
        return part
    if part.get("type") == "Metaspace":
        return {"add_prefix_space": part.get("prepend_scheme") != "never", **part}
    return {key: with_old_keys(value) for key, value in part.items()}

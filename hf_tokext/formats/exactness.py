"""Test texts for comparing two encoders, and a search for pieces that BPE can never produce."""

import json
import re
from collections.abc import Mapping
from typing import Any

from ..vocabulary import SPACE, PieceType, Vocabulary, steps
from .tokenizer_json import load_backend

# These texts are model-written. Two encoders have been seen to give different ids on each of them.
_HARD_TEXTS = (
    "Hello, world! It's 2023, and 3.14159 isn't 1,000,000.",
    " leading space",
    "trailing space ",
    "\n",
    "École, ``quoted'' Words",
    "if x:\n    y = 1\n\t\treturn  z\r\n\n",
    "a , b ! philosophy, sopping",
    "他人的意见不适用于这里，（１２３）号文件除外。",
    "越来越多的俱乐部 参考资料：龘 𠮷 😊",
    "日本語のテキスト、한국어, Русский, العربية, Türkçe İı",
    "ａ́ ｶﾞ ﬁ ① \u3000全角\xa0\u200b",
    "<0x41> a▁b \x00",
    *(f"a{' ' * length}b{' ' * length}中" for length in (*range(2, 36), 80, 81, 161)),
)
_PIECES_PER_PROBE, _PROBED_WORDS = 50, 20
#: CLIP's pattern may list its control tokens, which are cut out of a text before the pattern sees it.
_CONTROL_CHOICE = re.compile(r"<\\\|\w+\\\|>\|")
_MODEL_FLAGS = ("type", "byte_fallback", "ignore_merges", "end_of_word_suffix")


def control_probes(vocabulary: Vocabulary) -> list[str]:
    """Returns test texts that put a sample of the special and added tokens next to ordinary text."""
    controls = [token.text for token in vocabulary.added if token.special]
    words = [token.text for token in vocabulary.added if not token.special]
    chosen = dict.fromkeys([*vocabulary.conventions.roles.values(), *controls[-3:], *words[-_PROBED_WORDS:]])
    return [form.replace("*", text) for text in chosen for form in ("*a", "a* b *", "a*\n你*")]


def cuts_alike(held: Mapping[str, Any], built: Mapping[str, Any]) -> bool:
    """Says whether two tokenizer.json files normalise and pre-tokenize alike, for the same kind of model.

    `held` is a folder's file, and `built` is what a transformers class builds, as source_classes.json records
    it. That table stores no character maps, so a Precompiled step of `built` is given that of `held`.
    """
    charsmap = next((step for step in steps(held["normalizer"]) if step["type"] == "Precompiled"), None)

    def seen(parts: Mapping[str, Any]) -> list[Any]:
        normalizers = [charsmap if s["type"] == "Precompiled" else s for s in steps(parts["normalizer"])]
        document = {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps(parts["pre_tokenizer"])]},
            "model": {"type": "BPE", "vocab": {}, "merges": []},
        }
        backend = load_backend(json.dumps(document))
        results = [parts["model"].get(flag) or None for flag in _MODEL_FLAGS]
        # The test texts could miss a difference between two patterns, and have no control token after which a
        # prefix space would show. So those settings are compared directly.
        for step in steps(parts["pre_tokenizer"]):
            if pattern := step.get("pattern", {}).get("Regex"):
                results.append(_CONTROL_CHOICE.sub("", pattern))
            results += ["first"] if step.get("prepend_scheme") == "first" else []
        for text in map(backend.normalizer.normalize_str, _HARD_TEXTS):
            results.append([word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)])
        return results

    # Some classes hard-code the id of the unknown token.
    unknown = built["model"].get("unk_id", held["model"].get("unk_id"))
    return unknown == held["model"].get("unk_id") and seen(held) == seen(built)


def probes(vocabulary: Vocabulary, *, most_pieces: int, first_id: int = 0) -> list[str]:
    """Returns test texts: known hard cases, and a sample of the pieces from `first_id` on, run together."""
    pieces = enumerate(vocabulary.pieces[first_id:], first_id)
    normal = [index for index, piece in pieces if piece.type is PieceType.NORMAL]
    chosen = normal[:: -max(len(normal) // most_pieces, 1)]
    sample = [vocabulary.readable(index).replace(SPACE, " ") for index in chosen]
    groups = [sample[start : start + _PIECES_PER_PROBE] for start in range(0, len(sample), _PIECES_PER_PROBE)]
    texts = [*_HARD_TEXTS, *(glue.join(group) for group in groups for glue in ("", "\n"))]
    if vocabulary.model.is_json:
        return texts  # tokenizers matches added tokens itself, so the texts may spell them.
    added = [token.text.replace(SPACE, " ").strip() or token.text for token in vocabulary.added]
    return [text for text in texts if not any(token in text for token in added)]


def unreachable(vocabulary: Vocabulary) -> list[int]:
    """Returns the ids of BPE pieces whose own text does not encode to them.

    Such a piece cannot form in a longer text either, because the merges inside it run in the same order
    there. Unigram and WordPiece models have no merges, and give an empty list.
    """
    model = vocabulary.model
    if not model.is_bpe:
        return []
    added = {token.id for token in vocabulary.added}
    texts = {
        index: piece.text
        for index, piece in enumerate(vocabulary.pieces)
        if piece.type is PieceType.NORMAL and len(piece.text) > 1 and index not in added
    }
    return model.unreachable(vocabulary, texts)

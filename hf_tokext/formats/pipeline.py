"""The `Model` for tokenizers that are defined by a tokenizer.json, such as Qwen3's or BERT's."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import TokextError
from ..runtime.tokenizer.json_parts import portable_merges
from ..runtime.tokenizer.settings import BREAK, JSON_FILE
from ..vocabulary import (
    BYTE_PIECES,
    AddedToken,
    Conventions,
    Model,
    Pair,
    Piece,
    PieceType,
    Vocabulary,
    steps,
)
from .added_tokens import with_tokens
from .tokenizer_json import PARTS, load_backend, post_processor, split_step, tokenizer_json, with_old_keys

#: The pattern that a ByteLevel step applies when `use_regex` is set.
_BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


@dataclass(frozen=True)
class PipelineModel(Model):
    """The steps, model options and merges of a tokenizer.json. The Vocabulary holds its tokens."""

    engine = "tokenizers"
    file_name = JSON_FILE
    classes = ("fast",)

    algorithm: str
    pipeline: Mapping[str, Any] = field(repr=False)
    merges: tuple[Pair, ...] = field(default=(), repr=False)
    byte_level: bool = False
    byte_fallback: bool = False

    def serialise(self, vocabulary: Vocabulary) -> bytes:
        return tokenizer_json(vocabulary).encode()

    def canonical_form(self, vocabulary: Vocabulary) -> dict[str, Any]:
        scores = [piece.score for piece in vocabulary.pieces] if self.is_unigram else None
        return {"scores": scores, "merges": self.merges, "pipeline": with_old_keys(dict(self.pipeline))}

    def why_inexact(self, vocabulary: Vocabulary) -> None:
        return None

    def open_engine(self, vocabulary: Vocabulary) -> None:
        return None

    def json_parts(self, vocabulary: Vocabulary) -> dict[str, Any]:
        core = dict(self.pipeline["model"])
        if self.is_unigram:
            core["vocab"] = [piece[:2] for piece in vocabulary.pieces]
        else:
            core["vocab"] = {piece.text: index for index, piece in enumerate(vocabulary.pieces)}
        if self.is_bpe:
            core["merges"] = portable_merges(self.merges)
        return {**with_old_keys(dict(self.pipeline)), "model": core}

    def needed_flags(self) -> list[str]:
        flag = "byte_fallback" if self.is_unigram else "ignore_merges"
        return [flag] if self.pipeline["model"].get(flag) else []

    def unreachable(self, vocabulary: Vocabulary, texts: dict[int, str]) -> list[int]:
        prefix = self.continuing_prefix
        if marker := prefix or self.pipeline["model"].get("end_of_word_suffix"):
            made = {left + right.removeprefix(prefix) for left, right in self.merges}
            return [i for i, text in texts.items() if text not in made and len(text) > len(marker) + 1]
        tokenize = load_backend(tokenizer_json(vocabulary)).model.tokenize
        return [index for index, text in texts.items() if len(tokenize(text)) > 1]

    def merge_scores(self, vocabulary: Vocabulary) -> tuple[dict[str, float], float]:
        return vocabulary.ordinary_scores(), -float(len(self.merges))

    def declared_token(self, token: AddedToken, piece: Piece | None) -> AddedToken:
        return token

    def with_byte_fallback(self, vocabulary: Vocabulary) -> Vocabulary:
        if self.byte_level:
            return vocabulary
        pipeline = {**self.pipeline, "model": {**self.pipeline["model"], "byte_fallback": True}}
        missing = [piece for piece in BYTE_PIECES if piece.text not in vocabulary.ids]
        return replace(
            vocabulary.with_pieces(missing), model=replace(self, pipeline=pipeline, byte_fallback=True)
        )

    def with_split_patterns(self, change: Callable[[str], str | None]) -> Model:
        changed = _with_split_patterns(self.pipeline["pre_tokenizer"], change)
        return replace(self, pipeline={**self.pipeline, "pre_tokenizer": changed})

    def with_merges(self, merges: Iterable[Pair]) -> Model:
        return replace(self, merges=tuple(merges))

    def renumbered(self, new_ids: Mapping[int, int]) -> Model:
        return replace(self, pipeline=_renumbered(self.pipeline, new_ids))


def _with_split_patterns(pre_tokenizer: Any, change: Callable[[str], str | None]) -> Any:
    """Replaces each pattern of a pre-tokenizer by `change(pattern)`. None removes the step."""
    old = list(steps(pre_tokenizer))
    new: list[dict[str, Any]] = []
    for step in old:
        pattern = split_pattern(step)
        if pattern is None or (changed := change(pattern)) == pattern:
            new.append(step)
            continue
        if changed is not None:
            new.append(split_step(changed))
        if step["type"] == "ByteLevel":
            new.append({**step, "use_regex": False})
    return pre_tokenizer if new == old else {"type": "Sequence", "pretokenizers": new}


def split_pattern(step: dict[str, Any]) -> str | None:
    """Returns the regular expression of a pre-tokenizer step, if a plain Split step could take its place."""
    if step["type"] == "ByteLevel":
        # After a Split step, add_prefix_space would put a space before every word, not only the first.
        movable = step.get("use_regex", True) and not step.get("add_prefix_space")
        return _BYTE_LEVEL_PATTERN if movable else None
    # Files converted from tiktoken keep the matches and drop the text between them. Their patterns match
    # every character, so that equals "Isolated".
    keeps_matches = step.get("behavior") == "Removed" and step.get("invert")
    if step["type"] == "Split" and (step["behavior"] == "Isolated" or keeps_matches):
        return step["pattern"].get("Regex")
    return None


def _renumbered(part: Any, new_ids: Mapping[int, int], key: str = "") -> Any:
    """Copies a part of tokenizer.json, with every token id in it mapped by `new_ids`."""
    if isinstance(part, Mapping):
        return {name: _renumbered(value, new_ids, name) for name, value in part.items()}
    if isinstance(part, list):
        return [_renumbered(value, new_ids, key) for value in part]
    if key in ("ids", "sep", "cls", "pad_id", "unk_id") and isinstance(part, int):
        return new_ids[part]
    return part


def listed_tokens(document: dict[str, Any]) -> list[AddedToken]:
    return [AddedToken.read(entry["id"], entry) for entry in document.get("added_tokens") or ()]


def as_pipeline(vocabulary: Vocabulary) -> Vocabulary:
    """Converts a vocabulary to a tokenizer.json model. The caller must know that this keeps the ids."""
    conventions, parts = vocabulary.conventions, vocabulary.model.json_parts(vocabulary)
    parts["post_processor"] = post_processor(vocabulary)
    added = [{"id": token.id, **token.entry()} for token in vocabulary.added]
    plain = Conventions(roles=conventions.roles, config=conventions.config, notes=conventions.notes)
    return replace(parse_pipeline({**parts, "added_tokens": added}), conventions=plain)


def _algorithm(document: dict[str, Any]) -> str:
    """Finds the model's type, which old files such as GPT-2's leave out, by loading the file."""
    model = document["model"]
    # Loading a large BPE takes seconds, so its pieces and merges are left out here and checked in Python.
    if model.get("merges") and not model.get("continuing_subword_prefix"):
        document = {**document, "added_tokens": [], "model": {**model, "vocab": {}, "merges": []}}
    return type(load_backend(json.dumps(document)).model).__name__


def _merge_pairs(model: dict[str, Any]) -> tuple[Pair, ...]:
    merges, vocab = model.get("merges") or (), model["vocab"]
    pairs = tuple([(a, b) for a, b in (m.split(" ") if isinstance(m, str) else m for m in merges)])
    if pairs and not model.get("continuing_subword_prefix"):
        for left, right in pairs:
            if left not in vocab or right not in vocab or left + right not in vocab:
                raise TokextError(
                    f"it merges {left!r} and {right!r}, but lacks one of them or the result. "
                    "Download or save it again."
                )
    return pairs


def parse_pipeline(document: dict[str, Any]) -> Vocabulary:
    algorithm, merges = _algorithm(document), _merge_pairs(document["model"])
    model = {"type": algorithm, **document["model"]}
    vocab, _ = model.pop("vocab"), model.pop("merges", ())
    added = listed_tokens(document)
    if isinstance(vocab, dict):
        by_id = dict(zip(vocab.values(), vocab, strict=True))
        size, is_distinct = max(by_id, default=-1) + 1, len(by_id) == len(vocab)
        for token in added:
            by_id.setdefault(token.id, token.text)
        if not is_distinct or not all(map(by_id.__contains__, range(size))):
            raise TokextError("its vocabulary skips or repeats an id. Save it again from its source.")
        vocab = [(by_id[index], 0.0) for index in range(size)]
    unknown = vocab[model["unk_id"]][0] if model.get("unk_id") is not None else model.get("unk_token")
    kinds = {token.text: PieceType.CONTROL for token in added if token.special} | {unknown: PieceType.UNKNOWN}
    if model.get("byte_fallback"):
        kinds.update((piece.text, piece.type) for piece in BYTE_PIECES)
    pipeline = {name: document.get(name) for name in PARTS}
    # Drop the normalizer step that we add for GLMTokenizerFast to delete its escape character, BREAK. It is
    # not part of the vocabulary.
    first, *rest = [*steps(pipeline["normalizer"])] or [{}]
    if first.get("pattern") == {"String": BREAK}:
        pipeline["normalizer"] = {"type": "Sequence", "normalizers": rest} if rest else None
    described = PipelineModel(
        algorithm=algorithm.lower(),
        pipeline={**pipeline, "model": model},
        merges=merges,
        byte_level=any(step["type"] == "ByteLevel" for step in steps(pipeline["pre_tokenizer"])),
        byte_fallback=bool(model.get("byte_fallback")),
    )
    normal = PieceType.NORMAL
    pieces = tuple([Piece(text, score, kinds.get(text, normal)) for text, score in vocab])
    return with_tokens(Vocabulary(pieces, described), added)


def template_of(document: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Returns the post-processor's single and pair templates, if it is a TemplateProcessing step."""

    def names(parts: list[dict[str, Any]]) -> tuple[str, ...]:
        return tuple(f"${p['Sequence']['id']}" if "Sequence" in p else p["SpecialToken"]["id"] for p in parts)

    for step in steps(document.get("post_processor")):
        if step["type"] == "TemplateProcessing":
            return names(step["single"]), names(step["pair"])
    return None


def template_probe(vocabulary: Vocabulary) -> Any:
    """Returns a tokenizer with the vocabulary's post-processor, whose only words are $A and $B.

    Post-processors come in several kinds. Running one shows what it adds, without parsing each kind.
    """
    words = {"type": "WordLevel", "vocab": {"$A": 0, "$B": 1}, "unk_token": "$A"}
    return load_backend(json.dumps({"model": words, "post_processor": post_processor(vocabulary)}))


def templates(vocabulary: Vocabulary) -> list[list[str]]:
    """Returns the post-processor's single and pair templates, such as ["[CLS]", "$A", "[SEP]"]."""
    probe = template_probe(vocabulary)
    return [probe.encode("$A").tokens, probe.encode("$A", "$B").tokens]

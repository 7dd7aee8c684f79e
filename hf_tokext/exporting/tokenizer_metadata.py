"""A vocabulary as the tokenizer's entries in the metadata of a GGUF file."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TokextError
from ..files.reading import CONFIGS
from ..formats.encoder import Encoder
from ..vocabulary import SPACE, PieceType, Vocabulary
from .algorithms import Algorithm
from .gguf_file import Header

PREFIX = "tokenizer.ggml."
TOKENS, TEMPLATE = f"{PREFIX}tokens", "tokenizer.chat_template"
_ROLES = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "sep_token": "seperator",  # llama.cpp's spelling
    "pad_token": "padding",
    "mask_token": "mask",
}


def model_facts() -> dict[str, Any]:
    return dict(json.loads((CONFIGS / "llama_cpp" / "models.json").read_bytes()))


@dataclass(frozen=True)
class TokenizerMetadata:
    #: Plain values by their full keys.
    entries: dict[str, Any]
    #: The ids that llama.cpp puts before and after a prompt.
    ends: tuple[list[int], list[int]]
    #: Added tokens beside which llama.cpp treats spaces otherwise than the folder does. A note names them.
    inexact_tokens: frozenset[str]
    notes: list[str]

    def get(self, name: str) -> Any:
        return self.entries.get(PREFIX + name)


def tokenizer_metadata(
    encoder: Encoder,
    algorithm: Algorithm,
    rows: int,
    configs: Sequence[Mapping[str, Any]],
    base: Header | None,
) -> TokenizerMetadata:
    """The tokens, their types and scores, the special ids and the chat templates.

    Args:
        encoder: The folder's own encoder, which holds its vocabulary.
        algorithm: What `choose_algorithm` gave for that vocabulary.
        rows: The rows of the model's embedding. llama.cpp needs exactly one token for each.
        configs: The folder's config.json and generation_config.json.
        base: The base model's file. What only it knows, such as the tokens for infilling, is kept.
    """
    vocabulary, notes = encoder.vocabulary, list(algorithm.notes)
    tokens = list(_tokens(vocabulary, algorithm))
    if rows < len(tokens):
        notes.append(_without_rows(vocabulary, rows))
    tokens = tokens[:rows] + [(f"[PAD{index}]", PieceType.UNUSED) for index in range(len(tokens), rows)]
    texts = [text for text, _ in tokens]
    ids = {text: index for index, text in enumerate(texts)}
    if len(ids) < rows:
        twice = next(text for index, text in enumerate(texts) if ids[text] != index)
        raise TokextError(f"two of its tokens are {twice!r} to llama.cpp. Remove the added one.")

    entries = {**algorithm.entries, "tokens": texts, "token_type": [int(kind) for _, kind in tokens]}
    if algorithm.scores is not None:
        entries["scores"] = (algorithm.scores + [0.0] * rows)[:rows]
    # llama.cpp would otherwise drop the spaces before punctuation when it decodes, under some patterns.
    entries["clean_spaces"] = bool(vocabulary.conventions.config.get("clean_up_tokenization_spaces"))

    before, after = encoder.ends()
    ends = (before if len(before) == 1 else [], after if len(after) == 1 else [])
    if ends != (before, after):
        spelled = (
            "".join(texts[index] for index in before) + "TEXT" + "".join(texts[index] for index in after)
        )
        notes.append(
            f"llama.cpp adds at most one token at each end of a prompt. Write a plain prompt as {spelled}"
        )
    special = _special_ids(vocabulary, ends, configs, _base_ids(base, ids))
    entries |= {f"{role}_token_id": index for role, index in special.items() if index < rows}
    entries |= {"add_bos_token": bool(ends[0]), "add_eos_token": bool(ends[1])}
    if entries["model"] == "bert":
        entries |= {"add_eos_token": False, "add_sep_token": True, "token_type_count": 2}
    if segments := configs[0].get("type_vocab_size"):
        entries["token_type_count"] = segments
    if base and (suppressed := base.get(f"{PREFIX}suppress_tokens")):
        old = dict(enumerate(base.get(TOKENS)))
        moved = [ids[old[index]] for index in suppressed if old.get(index) in ids]
        entries |= {"suppress_tokens": moved} if moved else {}

    inexact = _inexact_tokens(vocabulary, algorithm)
    if words := inexact.intersection(token.text for token in vocabulary.added if not token.special):
        raise TokextError(
            f"llama.cpp would cut the text beside {min(words)!r} otherwise than the folder does: it has no "
            "rule for whole words or letter case, and after an added token it repeats a text's leading "
            "space. Make a marker a control token with `hf-tokext edit --special-token`, add the terms of "
            "an earlier release to their base again, or serve this model with transformers or vLLM."
        )
    if inexact:
        notes.append(
            f"llama.cpp treats the characters beside {len(inexact):,} of the added tokens, such as "
            f"{min(inexact)!r}, in its own way. A text that holds one can get other ids there."
        )
    named = {PREFIX + name: value for name, value in entries.items()}
    return TokenizerMetadata(named | _templates(vocabulary, base), ends, inexact, notes)


def _tokens(vocabulary: Vocabulary, algorithm: Algorithm) -> Iterator[tuple[str, PieceType]]:
    """Returns the tokens' texts and types. GGUF numbers the types as SentencePiece does."""
    added = {token.id: token for token in vocabulary.added}
    marks_spaces, ordinary = algorithm.scores is not None, PieceType.NORMAL
    for index, (text, _, kind) in enumerate(vocabulary.entries):
        token = added.get(index)
        if token is None and kind is ordinary:
            yield algorithm.spell(text), kind
        elif token and token.special:
            yield text, kind if kind is PieceType.UNKNOWN else PieceType.CONTROL
        elif token and marks_spaces and SPACE in text and not token.normalized and kind is ordinary:
            # Such as Gemma's runs of spaces. The folder reaches them by merges, and so must llama.cpp.
            yield text, kind
        elif token or kind is PieceType.USER_DEFINED:
            # llama.cpp looks for these before it replaces the spaces, and prints them as they are.
            yield text.replace(SPACE, " ") if marks_spaces else text, PieceType.USER_DEFINED
        else:
            yield text, kind


def _without_rows(vocabulary: Vocabulary, rows: int) -> str:
    """Returns a note on the tokens without an embedding row. Raises unless they are control tokens.

    Some checkpoints list a control token that only a larger model of their family has a row for.
    """
    controls = {token.id for token in vocabulary.added if token.special}
    if not controls.issuperset(range(rows, len(vocabulary))):
        raise TokextError(
            f"the tokenizer has {len(vocabulary):,} tokens and the model {rows:,} rows. "
            "Give it the rows with `hf-tokext adapt MODEL TOKENIZER -o DIR`."
        )
    first = vocabulary.entries[rows].text
    return f"The model has no rows for the control tokens from {first!r} on. They are left out."


def _base_ids(base: Header | None, ids: Mapping[str, int]) -> dict[str, int]:
    """Returns the special tokens of the base file, at their new ids."""
    if base is None:
        return {}
    old = dict(enumerate(base.get(TOKENS)))
    roles = (re.fullmatch(rf"{PREFIX}(\w+)_token_id", key) for key in base.metadata)
    texts = {role[1]: old.get(base.get(role[0]), "") for role in roles if role}
    return {role: ids[text] for role, text in texts.items() if text in ids}


def _special_ids(
    vocabulary: Vocabulary,
    ends: tuple[list[int], list[int]],
    configs: Iterable[Mapping[str, Any]],
    inherited: Mapping[str, int],
) -> dict[str, int]:
    roles = vocabulary.conventions.roles
    special = {**inherited, **{_ROLES[r]: vocabulary.ids[text] for r, text in roles.items() if r in _ROLES}}
    for index, piece in enumerate(vocabulary.pieces):
        if piece.type is PieceType.UNKNOWN:
            special["unknown"] = index
    if ends[0]:
        special["bos"] = ends[0][0]
    if ends[1]:
        special["seperator" if vocabulary.model.is_wordpiece else "eos"] = ends[1][0]

    # llama.cpp stops at three ids, and at some tokens that it knows by name.
    declared = [config.get("eos_token_id") for config in configs]
    stops = [index for each in declared for index in (each if isinstance(each, list) else [each])]
    stops += map(vocabulary.ids.get, model_facts()["stop_tokens"].get(vocabulary.conventions.family, ()))
    controls = [token.id for token in vocabulary.added if token.special]
    taken = [special.get(role) for role in ("eos", "eot", "eom")]
    wanted = dict.fromkeys(index for index in stops if index in controls and index not in taken)
    special.update(zip((role for role in ("eos", "eot", "eom") if role not in special), wanted, strict=False))
    # Without this, llama.cpp takes an ordinary piece for the start of a text.
    return {"bos": special["eos"], **special} if "eos" in special else special


def _inexact_tokens(vocabulary: Vocabulary, algorithm: Algorithm) -> frozenset[str]:
    """Returns the added tokens beside which llama.cpp treats spaces differently from the folder.

    It ignores lstrip, rstrip and single_word, and puts a dummy prefix after an added word as it does after a
    control token.
    """
    texts = {t.text for t in vocabulary.added if t.lstrip or t.rstrip or t.single_word}
    if algorithm.entries.get("add_space_prefix"):
        texts.update(text for text, kind in _tokens(vocabulary, algorithm) if kind is PieceType.USER_DEFINED)
    return frozenset(texts)


def _templates(vocabulary: Vocabulary, base: Header | None) -> dict[str, Any]:
    """Returns the folder's templates, and the base file's other ones, such as a reranker's."""
    entries = {key: base.get(key) for key in base.metadata if key.startswith(TEMPLATE)} if base else {}
    template = vocabulary.conventions.config.get("chat_template") or []
    for each in [{"name": "default", "template": template}] if isinstance(template, str) else template:
        name = re.sub(r"[^A-Za-z0-9]", "_", each["name"])
        entries[TEMPLATE if name == "default" else f"{TEMPLATE}.{name}"] = each["template"]
    names = sorted(key.removeprefix(f"{TEMPLATE}.") for key in entries if key.startswith(f"{TEMPLATE}."))
    return entries | ({f"{TEMPLATE}s": names} if names else {})

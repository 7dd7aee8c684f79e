"""Converts a vocabulary to the tokenizer entries of a GGUF file's metadata."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGUFValueType

from ..checkpoints.files import GENERATION_FILE, MODEL_CONFIG_FILE
from ..errors import TokextError
from ..files.reading import CONFIGS, read_json
from ..formats.encoder import Encoder
from ..progress import silent
from ..vocabulary import SPACE, PieceType, Vocabulary
from .algorithms import Algorithm, choose_algorithm
from .gguf_file import ARCHITECTURE, Header, Value, value_of, write_gguf
from .output import MARK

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


class TokenizerMetadata:
    """The tokens, their types and scores, the special ids and the chat templates.

    Args:
        vocabulary, folder: The tokenizer, and where the model's configs are.
        rows: The rows of the model's embedding. llama.cpp needs exactly one token for each.
        base: The base model's file. What only it knows, such as the tokens for infilling, is kept.
    """

    def __init__(self, vocabulary: Vocabulary, folder: Path, rows: int, base: Header | None = None) -> None:
        self.algorithm = algorithm = choose_algorithm(vocabulary)
        self.encoder, self.notes = Encoder(vocabulary, added_tokens="all"), list(algorithm.notes)
        tokens = list(_tokens(vocabulary, algorithm))
        #: The added tokens around which llama.cpp treats spaces differently from the folder.
        self.inexact_tokens = _inexact_tokens(vocabulary, algorithm, tokens)
        if rows < len(tokens):
            self.notes.append(_without_rows(vocabulary, rows))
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

        before, after = self.encoder.ends()
        #: The ids that llama.cpp puts before and after a prompt.
        self.ends = ends = (before if len(before) == 1 else [], after if len(after) == 1 else [])
        if ends != (before, after):
            form = "TEXT".join("".join(texts[index] for index in end) for end in (before, after))
            self.notes.append(
                f"llama.cpp adds at most one token at each end of a prompt. Write a plain prompt as {form}"
            )
        configs = [read_json(folder / name) for name in (MODEL_CONFIG_FILE, GENERATION_FILE)]
        inherited, suppressed = _base_ids(base, ids) if base else ({}, [])
        special = _special_ids(vocabulary, ends, configs, inherited)
        entries |= {f"{role}_token_id": index for role, index in special.items() if index < rows}
        entries |= {"add_bos_token": bool(ends[0]), "add_eos_token": bool(ends[1])}
        if entries["model"] == "bert":
            entries |= {"add_eos_token": False, "add_sep_token": True, "token_type_count": 2}
        if segments := configs[0].get("type_vocab_size"):
            entries["token_type_count"] = segments
        if suppressed:
            entries["suppress_tokens"] = suppressed
        if inexact := self.inexact_tokens:
            self.notes.append(
                f"llama.cpp treats the characters beside {len(inexact):,} of the added tokens, such as "
                f"{min(inexact)!r}, in its own way. A text that holds one can get other ids there."
            )
        self._entries = {PREFIX + name: each for name, each in entries.items()} | _templates(vocabulary, base)

    def get(self, name: str) -> Any:
        return self._entries.get(PREFIX + name)

    def with_model(self, model: Mapping[str, Value]) -> dict[str, Value]:
        """Returns the whole metadata of a file, given the entries that describe its model."""
        entries = {key: value_of(value) for key, value in self._entries.items()}
        return {MARK: Value(0, GGUFValueType.UINT64), **model, **entries}


class WrittenGguf(NamedTuple):
    tokenizer: TokenizerMetadata
    #: The number of tensors, and the names of those that were rebuilt instead of copied from a base file.
    tensors: int = 0
    replaced: tuple[str, ...] = ()
    notes: Sequence[str] = ()


def write_vocabulary(target: Path, folder: Path, vocabulary: Vocabulary) -> WrittenGguf:
    tokenizer = TokenizerMetadata(vocabulary, folder, len(vocabulary))
    # llama.cpp demands an architecture even of a file without weights.
    write_gguf(target, tokenizer.with_model({ARCHITECTURE: value_of("llama")}), [], silent)
    return WrittenGguf(tokenizer)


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
            # Gemma lists runs of spaces as added tokens, but produces them by merges, and so must llama.cpp.
            yield text, kind
        elif token or kind is PieceType.USER_DEFINED:
            # llama.cpp matches user-defined tokens before it turns spaces into ▁, so they need real spaces.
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


def _base_ids(base: Header, ids: Mapping[str, int]) -> tuple[dict[str, int], list[int]]:
    """Returns the new ids of the base file's special tokens, by role, and of its suppressed tokens."""
    new = {old: ids[text] for old, text in enumerate(base.get(TOKENS)) if text in ids}
    roles = filter(None, (re.fullmatch(rf"{PREFIX}(\w+)_token_id", key) for key in base.metadata))
    special = {role[1]: new[old] for role in roles if (old := base.get(role[0])) in new}
    return special, [new[old] for old in base.get(f"{PREFIX}suppress_tokens", ()) if old in new]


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

    # llama.cpp stops generating at the ids of eos, eot and eom, so the model's stop tokens fill those roles.
    declared = [config.get("eos_token_id") for config in configs]
    stops = [index for each in declared for index in (each if isinstance(each, list) else [each])]
    stops += map(vocabulary.ids.get, model_facts()["stop_tokens"].get(vocabulary.conventions.family, ()))
    controls = [token.id for token in vocabulary.added if token.special]
    taken = [special.get(role) for role in ("eos", "eot", "eom")]
    wanted = dict.fromkeys(index for index in stops if index in controls and index not in taken)
    special.update(zip((role for role in ("eos", "eot", "eom") if role not in special), wanted, strict=False))
    # Given no bos id, llama.cpp falls back on a fixed id, which is an ordinary piece here.
    return {"bos": special["eos"], **special} if "eos" in special else special


def _inexact_tokens(
    vocabulary: Vocabulary, algorithm: Algorithm, tokens: list[tuple[str, PieceType]]
) -> set[str]:
    """Returns the added tokens beside which llama.cpp handles spaces differently. All must be special.

    llama.cpp ignores lstrip, rstrip and single_word, and puts a dummy prefix after every added token.
    """
    texts = {t.text for t in vocabulary.added if t.lstrip or t.rstrip or t.single_word}
    if algorithm.entries.get("add_space_prefix"):
        texts.update(text for text, kind in tokens if kind is PieceType.USER_DEFINED)
    if words := texts.intersection(token.text for token in vocabulary.added if not token.special):
        raise TokextError(
            f"llama.cpp would cut the text beside {min(words)!r} otherwise than the folder does: it has no "
            "rule for whole words or letter case, and after an added token it repeats a text's leading "
            "space. Make a marker a control token with `hf-tokext edit --special-token`, add the terms of "
            "an earlier release to their base again, or serve this model with transformers or vLLM."
        )
    return texts


def _templates(vocabulary: Vocabulary, base: Header | None) -> dict[str, Any]:
    """Returns the folder's templates, and the base file's other ones, such as a reranker's."""
    entries = {key: base.get(key) for key in base.metadata if key.startswith(TEMPLATE)} if base else {}
    template = vocabulary.conventions.config.get("chat_template") or []
    for each in [{"name": "default", "template": template}] if isinstance(template, str) else template:
        name = re.sub(r"[^A-Za-z0-9]", "_", each["name"])
        entries[TEMPLATE if name == "default" else f"{TEMPLATE}.{name}"] = each["template"]
    names = sorted(key.removeprefix(f"{TEMPLATE}.") for key in entries if key.startswith(f"{TEMPLATE}."))
    return entries | ({f"{TEMPLATE}s": names} if names else {})

"""The settings that GLMTokenizer and GLMTokenizerFast store in a folder's tokenizer_config.json."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

#: Format 2 added these settings. A folder that uses none of them is still written as format 1.
_FORMAT_2 = ("prefix_scheme", "nfc", "members")
CONFIG_KEY = "glm"
#: The config's table of added tokens. Format 3 keeps it under CONFIG_KEY; `with_optional_code` says why.
TOKENS_KEY = "added_tokens_decoder"
#: Without trust_remote_code, transformers 5 may fall back on PreTrainedTokenizerFast, which would give wrong
#: ids. Only that class reads this config entry. The invalid direction makes it fail, with this text in its
#: error.
TRUST_GUARD = {"tokenizer_padding": {"direction": "this tokenizer needs trust_remote_code=True"}}
CONFIG_FILE = "tokenizer_config.json"
MODEL_FILE = "tokenizer.model"
JSON_FILE = "tokenizer.json"
WORDS_FILE = "words.npz"
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

#: This string is inserted into a control token's text in a message, so that the token is not matched, and is
#: removed before encoding. Unicode reserves these noncharacters for a program's internal use.
BREAK = "\ufdd0\ufdef\ufdd1\ufdee"


class AddedToken(NamedTuple):
    """A token that is matched in the text before the model runs. If `special`, it is a control token."""

    id: int
    text: str
    special: bool = True
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False

    @classmethod
    def read(cls, index: int | str, entry: Any) -> AddedToken:
        """Makes a token from a JSON entry, or from the object that transformers makes of one."""
        flags = entry if isinstance(entry, dict) else entry.__getstate__()
        return cls(int(index), flags["content"], *(bool(flags.get(name)) for name in cls._fields[2:]))

    def entry(self) -> dict[str, Any]:
        return {"content": self.text, **dict(zip(self._fields[2:], self[2:]))}


@dataclass(frozen=True)
class ClassSettings:
    #: The library that encodes: "sentencepiece" or "tiktoken" on the model file, or "tokenizers" if there is
    #: only a tokenizer.json. WordTokenizer has "words", and its segmenter imports the packages in `requires`.
    engine: str = "sentencepiece"
    requires: list[str] = field(default_factory=list)
    family: str | None = None
    #: The special tokens around one text ($A) and around a pair ($A and $B), as in TemplateProcessing.
    single: list[str] = field(default_factory=lambda: ["$A"])
    pair: list[str] = field(default_factory=lambda: ["$A", "$B"])
    #: tiktoken's split pattern.
    pattern: str | None = None
    #: How SentencePiece treats spaces, stored here because its old releases have no way to report that.
    dummy_prefix: bool = False
    collapses_spaces: bool = False
    #: The model flags in tokenizer.json, such as ignore_merges, that affect ids but that old tokenizers
    #: releases ignore.
    needs: list[str] = field(default_factory=list)
    #: The longest run of spaces that has a ChatGLM-6B <|blank_N|> token. Zero also turns off <n> and <|tab|>.
    max_blank: int = 0
    #: How many <image_N> ids come before the model file's pieces.
    image_tokens: int = 0
    #: Add [gMASK] only to a text that holds no mask yet.
    keeps_masks: bool = False
    #: The kind of position_ids that the model takes: "flat", ChatGLM-6B's "2d", or None.
    positions: str | None = None
    #: The control tokens that `decode` drops if skip_special_tokens is not given. ["*"] means all.
    hidden: list[str] = field(default_factory=list)
    #: Other names for control tokens, never recognised in text.
    aliases: dict[str, str] = field(default_factory=dict)
    #: Where the dummy prefix goes: "always", which includes after each control token, only "first" in the
    #: whole text, as with LLaMA's `legacy: false`, or "never".
    prefix_scheme: str = "always"
    #: Compose the text to Unicode's form NFC before tiktoken sees it.
    nfc: bool = False
    #: Maps attributes that the model's own code reads to their control tokens. A name that ends in `_id`
    #: gives the token's id.
    members: dict[str, str] = field(default_factory=dict)

    @property
    def byte_level(self) -> bool:
        """Whether the model file's pieces are bytes, which tokens spell in GPT-2's alphabet."""
        return self.engine == "tiktoken"

    @property
    def marks_spaces(self) -> bool:
        """Whether the model file is SentencePiece's, in which a space is ▁."""
        return self.engine == "sentencepiece"

    @property
    def json_only(self) -> bool:
        """Whether there is no model file, so that tokenizer.json also decides the template and decoding."""
        return self.engine == "tokenizers"

    @classmethod
    def read(cls, stored: dict[str, Any]) -> ClassSettings:
        if stored.get("format") not in (1, 2, 3):
            raise ValueError(
                f"{CONFIG_FILE} has format {stored.get('format')}, and this code reads 1 to 3. "
                "Upgrade hf-tokext, or load the folder through AutoTokenizer."
            )
        return cls(**{known.name: stored[known.name] for known in fields(cls) if known.name in stored})

    def stored(self) -> dict[str, Any]:
        values, defaults = asdict(self), asdict(ClassSettings())
        kept = {
            name: value for name, value in values.items() if name not in _FORMAT_2 or value != defaults[name]
        }
        return {"format": 1 if kept.keys().isdisjoint(_FORMAT_2) else 2, **kept}

    def with_prefix_options(self, add_prefix_space: bool | None, legacy: bool | None) -> ClassSettings:
        """Applies LLaMA's two load options. A family such as ChatGLM ignores them, as its own class does."""
        if self.family or not self.dummy_prefix:
            return self
        scheme = self.prefix_scheme
        if add_prefix_space is not None and bool(add_prefix_space) == (scheme == "never"):
            scheme = "always" if add_prefix_space else "never"
        if legacy is not None and scheme != "never":
            scheme = "always" if legacy else "first"
        return replace(self, prefix_scheme=scheme)


def plain_templates(bos: str | None, eos: str | None) -> tuple[list[str], list[str]]:
    """Returns LLaMA's templates for one text and for a pair, with the same bos and eos around each text."""
    first, second = ([part for part in (bos, text, eos) if part] for text in ("$A", "$B"))
    return first, first + second


def with_end(
    single: list[str], pair: list[str], token: str, *, last: bool, wanted: bool
) -> tuple[list[str], list[str]]:
    """Adds `token` to both templates if `wanted`, or removes it: at the start, or with `last` at the end."""

    def changed(template: list[str]) -> list[str]:
        rest = template[::-1] if last else template
        rest = rest[1:] if rest[0] == token else rest
        rest = [token, *rest] if wanted else rest
        return rest[::-1] if last else rest

    def doubled(template: list[str]) -> list[str]:
        return template + ["$B" if part == "$A" else part for part in template]

    if changed(single) == single:
        return single, pair
    if pair == doubled(single):
        return changed(single), doubled(changed(single))
    # Turning eos off leaves this pair template alone, since a GLM pair always ends with its closing token.
    return changed(single), pair if last and not wanted else changed(pair)


def first_part(single: Sequence[str], pair: Sequence[str]) -> int:
    """Returns how many items at the start of the `pair` template have the token type 0."""
    return min(len(single), pair.index("$B")) if "$B" in pair else len(single)

"""What a folder's tokenizer_config.json tells our classes."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

FORMAT = 1
CONFIG_KEY = "glm"
CONFIG_FILE = "tokenizer_config.json"
MODEL_FILE = "tokenizer.model"
JSON_FILE = "tokenizer.json"
WORDS_FILE = "words.npz"
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")

#: Inserted into text that spells a control token, so that it is not matched, and removed before encoding.
#: Unicode reserves these noncharacters for a program's internal use.
BREAK = "\ufdd0\ufdef\ufdd1\ufdee"


class AddedToken(NamedTuple):
    """A token that is cut out of the text before the model sees it. A special one is a control token."""

    id: int
    text: str
    special: bool = True
    normalized: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False

    @classmethod
    def read(cls, index: int | str, entry: Any) -> AddedToken:
        """From a JSON entry, or from the object that transformers makes of one."""
        flags = entry if isinstance(entry, dict) else entry.__getstate__()
        return cls(int(index), flags["content"], *(bool(flags.get(name)) for name in cls._fields[2:]))

    def entry(self) -> dict[str, Any]:
        return {"content": self.text, **dict(zip(self._fields[2:], self[2:]))}


@dataclass(frozen=True)
class ClassSettings:
    #: "sentencepiece" or "tiktoken" on the model file, or "tokenizers" where tokenizer.json is all there is.
    #: "words" is WordTokenizer's, whose segmenter imports the packages in `requires`.
    engine: str = "sentencepiece"
    requires: list[str] = field(default_factory=list)
    family: str | None = None
    #: The tokens around the texts $A and $B.
    single: list[str] = field(default_factory=lambda: ["$A"])
    pair: list[str] = field(default_factory=lambda: ["$A", "$B"])
    #: tiktoken's split pattern.
    pattern: str | None = None
    #: How SentencePiece treats spaces, stored here because its old releases have no way to report that.
    dummy_prefix: bool = False
    collapses_spaces: bool = False
    #: Flags of tokenizer.json's model that decide ids, and that old releases of tokenizers ignore.
    needs: list[str] = field(default_factory=list)
    #: The longest <|blank_N|>. Zero turns off <n> and <|tab|> too.
    max_blank: int = 0
    #: How many <image_N> ids come before the model file's pieces.
    image_tokens: int = 0
    #: Add [gMASK] only to a text that holds no mask yet.
    keeps_masks: bool = False
    #: "flat" or "2d", where the model takes position_ids.
    positions: str | None = None
    #: The control tokens that decode drops when it is given no flag. ["*"] means all.
    hidden: list[str] = field(default_factory=list)
    #: Other names for control tokens, never recognised in text.
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def byte_level(self) -> bool:
        """Whether the model file's pieces are bytes, which tokens spell in GPT-2's alphabet."""
        return self.engine == "tiktoken"

    @property
    def json_only(self) -> bool:
        """Whether there is no model file, so that tokenizer.json also decides the template and decoding."""
        return self.engine == "tokenizers"

    @classmethod
    def read(cls, stored: dict[str, Any]) -> ClassSettings:
        if stored.get("format") != FORMAT:
            raise ValueError(
                f"{CONFIG_FILE} has format {stored.get('format')}, and this code reads {FORMAT}. "
                "Upgrade hf-tokext, or load the folder through AutoTokenizer."
            )
        return cls(**{known.name: stored[known.name] for known in fields(cls) if known.name in stored})

    def stored(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def plain_templates(bos: str | None, eos: str | None) -> tuple[list[str], list[str]]:
    """LLaMA's layout for one text and for a pair: the same ends around each text."""
    first, second = ([part for part in (bos, text, eos) if part] for text in ("$A", "$B"))
    return first, first + second

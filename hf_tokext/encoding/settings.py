"""The options that decide what `encode` writes: their checks, their defaults and their stored form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from ..errors import Message, Option, TokextError
from ..runtime.tokenizer.json_parts import load_part
from ..vocabulary import Vocabulary

MAX_PACK = 1 << 24
_DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
_NO_SPECIAL_TOKENS = Option("special_tokens", False)


@dataclass(frozen=True)
class EncodeSettings:
    """The arguments of `encode` that decide the output, apart from the tokenizer and the corpus."""

    format: str = "parquet"
    pack: int | None = None
    special_tokens: bool = True
    eos: bool = False
    parse_control_tokens: bool = False
    chat: bool = True
    separator: str | None = None
    allow_control_tokens: Sequence[str] = ()
    chosen: bool = False

    def __post_init__(self) -> None:
        if self.pack is not None and not 1 <= self.pack <= MAX_PACK:
            raise TokextError(Option("pack", self.pack), f": pass a length from 1 to {MAX_PACK:,}.")

    @property
    def joins_documents(self) -> bool:
        """Whether documents are concatenated: by `pack` here, or by Megatron when it trains."""
        return bool(self.pack) or self.format == "megatron"

    def resolved(
        self, vocabulary: Vocabulary, earlier: dict[str, Any] | None = None
    ) -> tuple["EncodeSettings", dict[str, Any], list[str]]:
        """Fills in the defaults that depend on the tokenizer.

        `earlier` are the stored settings of work that the output already holds. If an older release began
        that work, its defaults are kept, so that the work can be finished.

        Returns:
            The settings to run with, the form to store, and each way in which the older defaults differ.
        """
        chat = self.chat and bool(vocabulary.conventions.config.get("chat_template"))
        needs_separator = self._needs_separator(vocabulary)
        if earlier:
            # Release 0.1.0 had no `chat`, and older releases chose no separator.
            older = replace(self, chat=chat and "chat" in earlier)
            if not differing(earlier, older._stored(vocabulary)):
                kept = ["chats in it are plain text"] if older.chat != chat else []
                return older, earlier, [*kept, "nothing separates its documents"] if needs_separator else kept
        separator = _default_separator(vocabulary) if needs_separator else self.separator
        settings = replace(self, chat=chat, separator=separator)
        return settings, settings._stored(vocabulary), []

    def conflict_with_chats(self) -> Message:
        """Says why these settings cannot write chats. It is empty if they can."""
        if self.format == "megatron":
            return Option("format", "megatron"), " cannot hold their labels"
        if self.pack:
            return Option("pack"), " would cut answers from their prompts, and cannot hold labels"
        if self.eos or self.separator or not self.special_tokens:
            option = (
                Option("eos", True)
                if self.eos
                else Option("separator")
                if self.separator
                else _NO_SPECIAL_TOKENS
            )
            return "their template decides the tokens around them, so ", option, " does not apply"
        return ()

    def _needs_separator(self, vocabulary: Vocabulary) -> bool:
        if not self.joins_documents or not self.special_tokens or self.eos or self.separator is not None:
            return False
        # Tokens around each text, such as LLaMA's <s>, separate the documents already.
        if processor := vocabulary.model.pipeline.get("post_processor"):
            return not load_part("post_processor", processor).num_special_tokens_to_add(False)
        return len(vocabulary.conventions.single) <= 1

    def _stored(self, vocabulary: Vocabulary) -> dict[str, Any]:
        # Another chat template gives other ids, so "chat" is stored as the template's hash.
        conventions = vocabulary.conventions
        template = json.dumps([conventions.config.get("chat_template"), conventions.roles], sort_keys=True)
        chat = self.chat and sha256(template.encode()).hexdigest()[:16]
        return {**vars(self), "chat": chat, "allow_control_tokens": list(self.allow_control_tokens)}


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Names the stored options that differ. One that an older release did not store counts as off."""
    return [name for name in {**new, **old} if (old.get(name) or None) != (new.get(name) or None)]


def _default_separator(vocabulary: Vocabulary) -> str:
    # A chat model's eos ends a turn, so first try the tokens that end documents in base models.
    roles, controls = vocabulary.conventions.roles, {t.text for t in vocabulary.added if t.special}
    for text in (*_DOCUMENT_ENDS, roles.get("eos_token"), roles.get("sep_token"), roles.get("bos_token")):
        if text in controls:
            return text
    fault = "this tokenizer has no eos token to separate documents with."
    raise TokextError(
        f"{fault} Pass ", Option("separator"), ", or ", _NO_SPECIAL_TOKENS, " to run them together."
    )

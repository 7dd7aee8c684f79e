"""Workarounds for the differences between versions of transformers and tokenizers, each with its reason."""

from __future__ import annotations

import json
import re
import sys
from importlib import import_module
from typing import Any

import tokenizers
from transformers.tokenization_utils_base import PreTrainedTokenizerBase, TruncationStrategy

from .settings import AddedToken

# transformers loads a folder's file without making it an attribute of its package. dill, which datasets uses,
# then cannot find our classes by name, and pickles their code into a fingerprint that changes between calls.
if __package__:
    setattr(import_module(__package__), __name__.rpartition(".")[2], sys.modules[__name__])


def library_token(token: AddedToken) -> Any:
    """Builds a `tokenizers.AddedToken`, which has no `special` flag in tokenizers 0.13."""
    flags = token.entry()
    if not hasattr(tokenizers.AddedToken, "special"):
        del flags["special"]
    return tokenizers.AddedToken(**flags)


def extra_tokens_attribute(tokenizer: Any) -> str:
    """Returns the attribute that lists the additional special tokens, which transformers 5 renamed."""
    is_renamed = hasattr(tokenizer, "_extra_special_tokens")
    return "extra_special_tokens" if is_renamed else "additional_special_tokens"


def ignored_flags(needs: list[str], unigram: bool) -> list[str]:
    """Lists the model flags that an old tokenizers ignores without a warning, giving other ids."""
    model: dict[str, Any] = {"type": "BPE", "vocab": {"a": 0}, "merges": []}
    if unigram:
        model = {"type": "Unigram", "vocab": [["a", 0.0]], "unk_id": 0}
    probe = tokenizers.Tokenizer.from_str(json.dumps({"model": {**model, **dict.fromkeys(needs, True)}}))
    kept = json.loads(probe.to_str())["model"]
    return [flag for flag in needs if not kept.get(flag)]


def can_split_special_tokens() -> bool:
    """Says whether control tokens can be kept as text. tokenizers 0.13 always cuts them out."""
    return hasattr(tokenizers.Tokenizer, "encode_special_tokens")


def has_prefix_schemes() -> bool:
    """Says whether Metaspace has `prepend_scheme`. tokenizers 0.13 adds a space after every control token."""
    return hasattr(tokenizers.pre_tokenizers.Metaspace, "prepend_scheme")


def fast_batch(tokenizer: Any, rows: list[Any], truncation: str, **options: Any) -> Any:
    """Encodes a batch with transformers' private method, since its public ones would call our overrides."""
    encode = getattr(tokenizer, "_batch_encode_plus", None) or tokenizer._encode_plus
    return encode(rows, truncation_strategy=TruncationStrategy(truncation), **options)


class ChatFallback:
    """Adds chat templates to transformers 4.33. It is the last base class, so later versions override it."""

    chat_template: Any = None

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> str:
        source = chat_template or self.chat_template
        if not isinstance(source, str):
            raise ValueError("This tokenizer has no single chat template. Pass one as chat_template.")
        return source

    def apply_chat_template(
        self: Any,
        conversation: Any,
        *,
        chat_template: str | None = None,
        tokenize: bool = True,
        return_dict: bool = False,
        tokenizer_kwargs: dict[str, Any] | None = None,
        **variables: Any,
    ) -> Any:
        if variables.get("return_assistant_tokens_mask"):
            raise ValueError("For this vocabulary, assistant masks need a newer transformers.")
        names = {"padding", "truncation", "max_length", "return_tensors"} & variables.keys()
        options = {name: variables.pop(name) for name in names}
        template = _compile(without_generation_tags(self.get_chat_template(chat_template)))
        batched = isinstance(conversation[0], (list, tuple))
        texts = [
            template.render(messages=messages, **{**self.special_tokens_map, **variables})
            for messages in (conversation if batched else [conversation])
        ]
        rendered = texts if batched else texts[0]
        if not tokenize:
            return rendered
        inputs = self(rendered, add_special_tokens=False, **options, **(tokenizer_kwargs or {}))
        return inputs if return_dict else inputs["input_ids"]


def without_generation_tags(template: str, mark: str = "") -> str:
    """Returns the template in plain Jinja, with `mark` in place of transformers' `generation` tags."""
    tag = r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})"
    # The replacement keeps the old tag's - and + signs, so that Jinja trims the same whitespace.
    return re.sub(tag, rf"\1 \2with %}}{mark}{{% with %}}{{% endwith \3", template)


def _compile(source: str) -> Any:
    def fail(message: str) -> None:
        raise import_module("jinja2").TemplateError(message)

    sandbox = import_module("jinja2.sandbox").ImmutableSandboxedEnvironment
    environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **how: json.dumps(value, **{"ensure_ascii": False, **how})
    environment.globals["raise_exception"] = fail
    return environment.from_string(source)


class FastBridges:
    """Turns off three steps by which transformers would change a fast tokenizer as it loads."""

    @classmethod
    def convert_to_native_format(cls, **kwargs: Any) -> dict[str, Any]:
        """Passes the files on as they are. transformers 5 would withhold tokenizer.json from our class."""
        return kwargs

    @classmethod
    def _patch_mistral_regex(cls, tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Skips transformers' check for Mistral's faulty regex, which would look up the model on the Hub."""
        return tokenizer

    def update_post_processor(self) -> None:
        """Keeps our post-processor, which transformers 5 would replace with one of only bos and eos."""


def lengths(tokenizer: PreTrainedTokenizerBase, **options: Any) -> tuple[str, str, int | None]:
    """Resolves the padding, truncation and max_length options, through a private method of transformers."""
    padding, truncation, max_length, _ = tokenizer._get_padding_truncation_strategies(**options)
    return padding.value, truncation.value, max_length

"""Describes a tokenizer's behaviour as a dictionary, so that two tokenizers can be compared."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from ..formats.pipeline import templates
from ..reading.source_classes import class_named
from ..runtime.tokenizer.settings import ROLES
from ..text import common_start
from ..vocabulary import Vocabulary

#: Maps the name of each aspect, such as "padding_side" or "the ids of 'a b'", to its value.
Record = dict[str, Any]

SIZE, FRAME, PAIR_FRAME, TARGET = "the number of tokens", "around a text", "around a pair", "around a target"
ADDED_ON_LOAD, DECODING = "the tokens that its class adds", "decoding"
#: The settings that change a model's input, each with its default.
_SETTINGS = {
    "chat_template": None,
    "response_template": None,
    "padding_side": "right",
    "truncation_side": "right",
    "model_max_length": None,
    "split_special_tokens": False,
    "clean_up_tokenization_spaces": False,
}
#: transformers writes a huge model_max_length if there is no limit.
_NO_LIMIT = 10**12
PLAIN_TEXTS = ["a", "a b c d e", "a , b !", "Hello École, 你好 a"]


class Difference(NamedTuple):
    aspect: str
    first: Any
    second: Any

    def __str__(self) -> str:
        first, second = excerpts([repr(self.first), repr(self.second)], 100)
        return f"{self.aspect[:70]}: {second}, not {first}"


def excerpts(texts: list[str], width: int) -> list[str]:
    """Shortens two texts to the `width` characters around their first difference."""
    start = max(common_start(*texts) - width // 4, 0) if max(map(len, texts)) > width else 0
    end = start + width
    return [("…" if start else "") + text[start:end] + ("…" if text[end:] else "") for text in texts]


def differences(first: Record, second: Record) -> list[Difference]:
    """Compares every aspect that both records have."""
    return [
        Difference(key, value, second[key]) for key, value in first.items() if second.get(key, value) != value
    ]


def ids_record(texts: Iterable[str], rows: Iterable[list[int]]) -> Record:
    return {f"the ids of {text!r}": ids for text, ids in zip(texts, rows, strict=True)}


def describe(vocabulary: Vocabulary) -> Record:
    """Returns the special tokens, settings and templates that a vocabulary's files declare."""
    conventions = vocabulary.conventions
    config = {
        **_SETTINGS,
        **class_named(conventions.config.get("tokenizer_class")).settings,
        **conventions.config,
    }
    return {
        **{role: conventions.roles.get(role) for role in ROLES},
        **{name: _setting(name, config[name]) for name in _SETTINGS},
        **dict(zip((FRAME, PAIR_FRAME), map(" ".join, templates(vocabulary)), strict=True)),
    }


def observe(tokenizer: Any, vocabulary: Vocabulary, texts: list[str]) -> Record:
    """Runs a loaded tokenizer, and records the aspects of `describe`, the ids of `texts`, and decodings."""
    size, listed = len(vocabulary), set(tokenizer.all_special_tokens)
    beyond = {tokenizer.convert_ids_to_tokens(index): index for index in range(size, len(tokenizer))}
    # Code Llama's class adds <FILL_ME>, but replaces it before a model sees it.
    beyond.pop(getattr(tokenizer, "fill_token", None), None)
    return {
        SIZE: min(len(tokenizer), size),
        ADDED_ON_LOAD: beyond,
        **{f"the id of {t.text!r}": tokenizer.convert_tokens_to_ids(t.text) for t in vocabulary.added},
        **ids_record(texts, class_ids(tokenizer, texts) if texts else []),
        **{role: tokenizer.special_tokens_map.get(role) for role in ROLES},
        **{
            name: _setting(name, getattr(tokenizer, name, None)) for name in (*_SETTINGS, "model_input_names")
        },
        **{listed_aspect(token.text): token.text in listed for token in vocabulary.added},
        **frames(tokenizer),
        **dict(_decodings(tokenizer)),
    }


def token_record(vocabulary: Vocabulary) -> Record:
    """Returns the size and the added tokens' ids that `observe` should find for this vocabulary."""
    return {SIZE: len(vocabulary), **{f"the id of {token.text!r}": token.id for token in vocabulary.added}}


def listed_aspect(text: str) -> str:
    return f"all_special_tokens holding {text!r}"


def frames(tokenizer: Any) -> Record:
    """Returns the special tokens that a tokenizer puts around a text, a pair and a target, with type ids."""
    record: Record = {}
    inputs_of = {FRAME: ["text"], PAIR_FRAME: ["text", "text_pair"], TARGET: ["text_target"]}
    for aspect, names in inputs_of.items():
        arguments = dict.fromkeys(names, PLAIN_TEXTS[-1])
        try:
            inputs = tokenizer(**arguments, return_special_tokens_mask=True, return_token_type_ids=True)
        except Exception:  # LayoutLM's classes, for example, take only words with their boxes.
            continue
        # Both texts of a pair are the same, so each has half of the tokens that were not added.
        is_added = inputs["special_tokens_mask"]
        places = iter(["$A"] * (is_added.count(0) // len(arguments)))
        tokens = zip(tokenizer.convert_ids_to_tokens(inputs["input_ids"]), is_added, strict=True)
        runs = groupby(str(token) if added else next(places, "$B") for token, added in tokens)
        parts = [part for key, run in runs for part in ([key] if key in ("$A", "$B") else run)]
        record[aspect] = " ".join(parts)
        record[f"the type ids of {record[aspect]}"] = [kind for kind, _ in groupby(inputs["token_type_ids"])]
    return record


def _decodings(tokenizer: Any) -> Iterator[tuple[str, str]]:
    """Decodes sample texts. The key lists the tokens, so only equal token sequences get compared."""
    for ids in class_ids(tokenizer, PLAIN_TEXTS):
        if tokenizer.unk_token_id not in ids:
            text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            yield f"{DECODING} {tokenizer.convert_ids_to_tokens(ids)}", text


def _setting(name: str, value: Any) -> Any:
    if name == "model_max_length" and value and value >= _NO_LIMIT:
        return None
    if name == "chat_template" and isinstance(value, list):
        return {each["name"]: each["template"] for each in value}
    return value.removeprefix("\ufeff") if isinstance(value, str) else value


def class_ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Encodes with a loaded tokenizer, matching control tokens in the texts and adding none around them."""
    options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
    try:
        return tokenizer(texts, **options)["input_ids"]
    except Exception:  # LayoutLM's classes take no plain text, but their backend does.
        return [tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

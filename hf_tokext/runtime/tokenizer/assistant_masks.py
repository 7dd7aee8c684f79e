"""Finds the tokens of a chat that lie in its template's `generation` blocks, without offset mappings."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from secrets import token_hex
from typing import Any

from transformers.utils import logging

from .compat import without_generation_tags
from .model_inputs import padded

_ENCODING_OPTIONS = ("padding", "truncation", "max_length")
#: Each part of a chat is encoded with this many preceding characters, since normalisation depends on context.
_CONTEXT = 64


def with_assistant_masks(tokenizer: Any, apply: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Runs `apply`, transformers' own `apply_chat_template`, and adds the masks of the answers."""
    options = {**options, "return_assistant_tokens_mask": False}
    if not (options.pop("return_dict", True) and options.pop("tokenize", True)):
        raise ValueError("return_assistant_tokens_mask needs return_dict=True and tokenize=True.")
    if options.get("continue_final_message"):
        raise ValueError("return_assistant_tokens_mask cannot be used with continue_final_message.")
    tensors = options.pop("return_tensors", None)
    given = {name: options.pop(name) for name in _ENCODING_OPTIONS if name in options}
    # As in transformers' own call, max_length alone does not truncate.
    encoding = {"truncation": False, **given, **options.pop("tokenizer_kwargs"), "add_special_tokens": False}
    source = tokenizer.get_chat_template(options.pop("chat_template", None), options.get("tools"))
    template = without_generation_tags(source, "{{ generation_mark }}")
    if template == source:
        logging.get_logger("transformers").warning_once(
            "The assistant masks are all 0, since the chat template has no {% generation %} block."
        )
    # The mark is random, so that no message can hold it.
    mark = token_hex(16)
    rendered = apply(**options, chat_template=template, tokenize=False, generation_mark=mark)
    batched = not isinstance(rendered, str)
    chats = [text.split(mark) for text in (rendered if batched else [rendered])]
    texts = list(map("".join, chats))
    inputs = tokenizer(texts if batched or tensors else texts[0], **encoding)
    rows = inputs["input_ids"] if batched or tensors else [inputs["input_ids"]]
    side = encoding.get("padding_side") or tokenizer.padding_side
    masks = []
    for parts, text, row in zip(chats, texts, rows):
        mask = _mask(tokenizer, parts)
        kept = len(tokenizer.encode(text, **{**encoding, "padding": False, "pad_to_multiple_of": None}))
        mask = mask[len(mask) - kept :] if tokenizer.truncation_side == "left" else mask[:kept]
        masks.append(padded(mask, len(row), side, 0))
    inputs["assistant_masks"] = masks if batched or tensors else masks[0]
    return inputs.convert_to_tensors(tensors)


def _mask(tokenizer: Any, parts: list[str]) -> list[int]:
    """Marks each token that overlaps a generation block. The blocks are the odd-numbered `parts`.

    Offsets are counted in decoded bytes, so they include what the model's normalisation adds or folds.
    """
    text, table = "".join(parts), tokenizer._decoder(hidden=())
    edges = [0, *accumulate(map(len, parts))]
    windows = [
        text[max(start - _CONTEXT, 0) : stop] for start, end in zip(edges, edges[1:]) for stop in (start, end)
    ]
    plain = {"add_special_tokens": False, "split_special_tokens": False, "only_ids": True, "verbose": False}
    ids, *rows = tokenizer([text, *windows], **plain)["input_ids"]
    sizes = [sum(len(table[index]) for index in row) for row in rows]
    growth = [after - before for before, after in zip(sizes[::2], sizes[1::2])]
    inside = b"".join(bytes([place % 2]) * size for place, size in enumerate(growth))
    places = [0, *accumulate(len(table[index]) for index in ids)]
    return [int(1 in inside[start:end]) for start, end in zip(places, places[1:])]

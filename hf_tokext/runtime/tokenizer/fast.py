"""The fast class, which runs tokenizers on tokenizer.json, and so has offsets."""

from __future__ import annotations

import json
from itertools import groupby
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerFast

from .chat import ChatMixin
from .compat import (
    ChatFallback,
    FastBridges,
    can_split_special_tokens,
    fast_batch,
    has_prefix_schemes,
    ignored_flags,
    library_token,
)
from .engines import glued_characters
from .grammars import GrammarMixin
from .json_parts import (
    load_part,
    portable_json,
    sparing_words,
    splitting_words,
    stripping_words,
    template_processor,
    with_prefix_scheme,
    with_template,
)
from .retraining import RetrainingMixin
from .settings import JSON_FILE, MODEL_FILE
from .splitting import keep_as_text

_PASSED_ON = (
    "add_special_tokens",
    "stride",
    "is_split_into_words",
    "return_token_type_ids",
    "return_special_tokens_mask",
    "return_overflowing_tokens",
    "return_offsets_mapping",
    "verbose",
)


class GLMTokenizerFast(
    GrammarMixin, RetrainingMixin, ChatMixin, FastBridges, PreTrainedTokenizerFast, ChatFallback
):
    """Adds offsets and word ids. `hf-tokext check` says whether it is exact for a vocabulary."""

    vocab_files_names = {"vocab_file": MODEL_FILE, "tokenizer_file": JSON_FILE}  # noqa: RUF012

    def __init__(
        self, vocab_file: str | None = None, tokenizer_file: str | None = None, **config: Any
    ) -> None:
        # Ignore from_slow, which would rebuild tokenizer.json from the model file. It was already built from
        # that file.
        config.pop("from_slow", None)
        config["tokenizer_file"] = tokenizer_file
        self._configure(vocab_file, config)
        if tokenizer_file is None and "tokenizer_object" not in config:
            raise ValueError(
                f"The fast class needs {JSON_FILE}. Run: hf-tokext convert DIR -o DIR --overwrite"
            )
        only_first = self._settings.dummy_prefix and self._settings.prefix_scheme == "first"
        if only_first and not has_prefix_schemes():
            raise ValueError(
                f"tokenizers {tokenizers.__version__} puts a space after every control token, and would give "
                "wrong ids for this vocabulary. Upgrade transformers, or pass use_fast=False."
            )
        super().__init__(**config)
        unigram = isinstance(self._tokenizer.model, tokenizers.models.Unigram)
        if ignored := ignored_flags(self._settings.needs, unigram):
            raise ValueError(
                f"tokenizers {tokenizers.__version__} ignores {ignored[0]}, and would give wrong ids for "
                f"this vocabulary. Upgrade transformers{', or pass use_fast=False' if self._model else ''}."
            )
        if not self._settings.json_only:
            self._set_templates(*self._templates())
        if self._settings.marks_spaces:
            self._adjust_to_sentencepiece()
        self._finish_loading(config)

    def _part(self, name: str) -> Any:
        part = getattr(self._tokenizer, name)
        return None if part is None else json.loads(part.__getstate__())

    def _set_part(self, name: str, part: Any) -> None:
        setattr(self._tokenizer, name, load_part(name, part))

    def _adjust_to_sentencepiece(self) -> None:
        """Rewrites the pipeline for the chosen dummy prefix, for lstrip and rstrip, and for word ids."""
        parts = {name: self._part(name) for name in ("normalizer", "pre_tokenizer", "decoder")}
        if self._settings.dummy_prefix:
            had_prefix = any(step["type"] == "Prepend" for step in parts["normalizer"]["normalizers"])
            parts = with_prefix_scheme(parts, self._settings.prefix_scheme)
            if not had_prefix:
                symbols = [text for text in self.get_added_vocab() if text not in self._added]
                words = [token.text for token in self._added.values() if not token.special]
                normalizer = sparing_words(parts["normalizer"], symbols, alone=True)
                parts["normalizer"] = sparing_words(normalizer, words)
        parts["normalizer"] = stripping_words(parts["normalizer"], self._added.values())
        glued = glued_characters(self._tokenizer.get_vocab(with_added_tokens=False))
        parts["pre_tokenizer"] = splitting_words(parts["pre_tokenizer"], glued)
        for name, part in parts.items():
            self._set_part(name, part)

    def _templates(self) -> tuple[list[str], list[str]]:
        if not self._settings.json_only:
            return super()._templates()
        # Post-processors come in several kinds, so run this one on the tokens $A and $B to see its output.
        probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"$A": 0, "$B": 1}, "$A"))
        if self._tokenizer.post_processor is not None:
            probe.post_processor = self._tokenizer.post_processor
        return probe.encode("$A").tokens, probe.encode("$A", "$B").tokens

    def _set_templates(self, single: list[str], pair: list[str]) -> None:
        if not self._settings.json_only:
            super()._set_templates(single, pair)
        elif (single, pair) == self._templates():
            return
        ids = {text: self.convert_tokens_to_ids(text) for text in {*single, *pair}}
        template = template_processor(single, pair, ids)
        self._set_part("post_processor", with_template(self._part("post_processor"), template))

    def get_vocab(self) -> dict[str, int]:
        return self._vocab_for_caller(super().get_vocab())

    def _json_document(self) -> dict[str, Any]:
        return json.loads(self._tokenizer.to_str())

    @property
    def vocab_size(self) -> int:
        """Includes SentencePiece's user-defined symbols, which tokenizer.json lists as added tokens."""
        if "size" not in self._cache:
            size = self._tokenizer.get_vocab_size(with_added_tokens=False)
            while (piece := self._piece(size)) is not None and piece not in self._added:
                size += 1
            self._cache["size"] = size
        return self._cache["size"]

    def _piece(self, index: int) -> str:
        return self._tokenizer.id_to_token(index)

    def _id_of(self, piece: str) -> int | None:
        return self._tokenizer.token_to_id(piece)

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        before = len(self)
        changed = self._register(new_tokens, special_tokens)
        words = [token.text for token in changed if not token.special]
        if words and self._settings.marks_spaces:
            normalizer = sparing_words(self._part("normalizer"), words)
            self._set_part("normalizer", stripping_words(normalizer, self._added.values()))
        # The order of adding decides the ids, so add each run of special or non-special tokens in its own
        # call.
        for special, run in groupby(changed, key=lambda token: token.special):
            add = self._tokenizer.add_special_tokens if special else self._tokenizer.add_tokens
            add(list(map(library_token, run)))
        return len(self) - before

    def _encode_rows(
        self,
        texts: list[Any],
        pairs: list[Any] | None,
        truncation: str,
        max_length: int | None,
        **options: Any,
    ) -> tuple[dict[str, Any], Any]:
        if not texts:
            return {"input_ids": []}, None
        passed = {name: options[name] for name in _PASSED_ON if name in options}
        if can_split_special_tokens():
            passed["split_special_tokens"] = options["split_special_tokens"]
        elif options["split_special_tokens"]:
            given = [texts, pairs]
            texts, pairs = keep_as_text(given, (token.text for token in self._controls()))
            if passed.get("return_offsets_mapping") and [texts, pairs] != given:
                raise ValueError("Offsets together with split_special_tokens need a newer transformers.")
        rows = texts if pairs is None else list(zip(texts, pairs))
        batch = fast_batch(
            self, rows, truncation, max_length=max_length, return_attention_mask=False, **passed
        )
        columns = dict(batch)
        if self._settings.keeps_masks and options.get("add_special_tokens", True):
            self._respect_masks(columns, batch.encodings)
        return columns, batch.encodings

    def _respect_masks(self, columns: dict[str, Any], encodings: list[Any]) -> None:
        """For early ChatGLM-6B, replaces or removes the appended [gMASK] if the text already has a mask."""
        masks = self._mask_ids()
        for row, encoding in enumerate(encodings):
            place = encoding.special_tokens_mask.index(1)
            first = encoding.ids[:place]
            if masks.isdisjoint(first):
                continue
            columns["input_ids"][row][place] = self.end_token_id
            if first[-1] in masks:
                for rows in columns.values():
                    if isinstance(rows[row], list):
                        del rows[row][place]

    def _layout(self, first: list[int], second: list[int] | None) -> tuple[list[int], list[int], list[int]]:
        if self._settings.json_only:
            raise NotImplementedError(
                "This vocabulary's template is in tokenizer.json. Encode the text instead."
            )
        return super()._layout(first, second)

    def _decode_rows(self, rows: list[list[int]], hidden: tuple[str, ...], errors: str) -> list[str]:
        if not self._settings.json_only:
            return super()._decode_rows(rows, hidden, errors)
        # tokenizers can skip all control tokens, but not only some.
        known, dropped = range(len(self)), self._hidden_ids(hidden) if hidden and "*" not in hidden else ()
        rows = [[index for index in ids if index in known and index not in dropped] for ids in rows]
        return self._tokenizer.decode_batch(rows, skip_special_tokens="*" in hidden)

    def _files(self) -> dict[str, bytes]:
        return {**super()._files(), JSON_FILE: portable_json(self._tokenizer).encode()}

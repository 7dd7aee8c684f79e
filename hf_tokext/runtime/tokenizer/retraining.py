"""Implements `train_new_from_iterator`, keeping the old pipeline, control tokens and templates."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import tokenizers
from transformers import PreTrainedTokenizerFast

from .compat import library_token
from .engines import SPACE, to_text
from .json_parts import (
    splitting_words,
    stripping_words,
    template_processor,
    with_prefix_scheme,
    with_template,
)
from .saving import named_tokens
from .settings import CONFIG_KEY, ROLES, AddedToken, ClassSettings
from .tokens import TokensMixin

_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]
#: The score of control and byte pieces in a Unigram model, which would otherwise match their literal text.
_NEVER_MATCHED = -10_000.0


class RetrainingMixin(TokensMixin):
    def train_new_from_iterator(
        self,
        text_iterator: Iterable[Any],
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Iterable[Any] | None = None,
        special_tokens_map: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Any:
        """Trains a GLMTokenizerFast with new ids, which has no model file. Added words are left out.

        This uses transformers' trainer, whose pieces can quote a repeated record or a phone number. For
        private text, use `hf-tokext train`, which filters those out.

        Args:
            text_iterator: Texts, or lists of texts.
            vocab_size: How many tokens it may have, with the control tokens and the bytes.
            length: How many texts there are, for the progress bar.
            new_special_tokens: More control tokens.
            special_tokens_map: New texts for some of the old control tokens.
            **options: For the trainer of tokenizers.
        """
        document, renamed, settings = self._json_document(), special_tokens_map or {}, self._settings
        controls = [old._replace(text=renamed.get(old.text, old.text)) for old in sorted(self._controls())]
        for new in new_special_tokens or ():
            token = AddedToken(0, new) if isinstance(new, str) else AddedToken.read(0, new)
            controls.append(token._replace(special=True, normalized=False))
        if settings.dummy_prefix:
            document = with_prefix_scheme(document, settings.prefix_scheme)
        if settings.marks_spaces:
            document["normalizer"] = stripping_words(document["normalizer"], ())
            document["pre_tokenizer"] = splitting_words(document["pre_tokenizer"], SPACE)
        trained = _trained(document, controls, renamed, text_iterator, vocab_size, length, options)
        ids = {token["content"]: token["id"] for token in trained["added_tokens"]}
        single, pair = ([renamed.get(part, part) for part in template] for template in self._templates())
        template = template_processor(single, pair, ids)
        trained["post_processor"] = with_template(document["post_processor"], template)
        model = trained["model"]
        settings = ClassSettings(
            engine="tokenizers",
            single=single,
            pair=pair,
            keeps_masks=settings.keeps_masks,
            positions=settings.positions,
            needs=["byte_fallback"] if model["type"] == "Unigram" and model.get("byte_fallback") else [],
            hidden=[renamed.get(text, text) for text in settings.hidden],
            aliases={name: renamed.get(text, text) for name, text in settings.aliases.items()},
            members={name: renamed.get(text, text) for name, text in settings.members.items()},
        )
        config = self._config([token._replace(id=ids[token.text]) for token in controls], renamed)
        named = named_tokens(config)
        # Pass the special tokens as AddedToken objects and not as strings, so that they keep their flags.
        objects = {token.text: library_token(token) for token in controls}
        config.update({role: objects[config[role]] for role in ROLES if config.get(role) in objects})
        # transformers 5 reads only one of the two lists of special tokens in a constructor's arguments.
        if not hasattr(self, "additional_special_tokens"):
            config.pop("extra_special_tokens", None)
        backend = tokenizers.Tokenizer.from_str(json.dumps(trained))
        tokenizer = self._fast_class()(tokenizer_object=backend, **config, **{CONFIG_KEY: settings.stored()})
        tokenizer._named, tokenizer._carried = named, self._carried
        return tokenizer

    def _fast_class(self) -> Any:
        """Returns the fast class from the same file as this one, since saving copies that file."""
        modules = (sys.modules.get(cls.__module__) for cls in type(self).__mro__)
        return next(
            module.GLMTokenizerFast for module in modules if module and hasattr(module, "GLMTokenizerFast")
        )


def _trained(
    document: dict[str, Any],
    controls: list[AddedToken],
    renamed: Mapping[str, str],
    texts: Iterable[Any],
    size: int,
    length: int | None,
    options: dict[str, Any],
) -> dict[str, Any]:
    """Trains as a stock tokenizer does, and restores byte fallback, which the trainers drop."""
    old, options = document["model"], dict(options)
    unigram, fallback = old["type"] == "Unigram", _BYTE_PIECES if old.get("byte_fallback") else []
    reserved = {*fallback, *(token.text for token in controls)}
    if unigram:
        # An unknown character would score even below _NEVER_MATCHED, so add the characters of control and
        # byte pieces to the alphabet.
        options.setdefault("initial_alphabet", sorted(set("".join(reserved))))
    # transformers 4.33 overlooks a ByteLevel step inside a sequence.
    if '"ByteLevel"' in json.dumps(document["pre_tokenizer"]):
        options["initial_alphabet"] = list(to_text(bytes(range(256))))
    bare = dict(document)
    bare.update(model={**old, "ignore_merges": False}, added_tokens=[], post_processor=None)
    stock = PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(bare)))
    backend = stock.train_new_from_iterator(
        texts, max(size - len(fallback), 0), length, list(map(library_token, controls)), renamed, **options
    ).backend_tokenizer
    trained = json.loads(backend.to_str())
    model = trained["model"]
    if unigram:
        known = dict(model["vocab"]) | dict.fromkeys(fallback, 0.0)
        model["vocab"] = [
            [text, _NEVER_MATCHED if text in reserved else score] for text, score in known.items()
        ]
        model["byte_fallback"] = bool(fallback)
    else:
        for piece in fallback:
            model["vocab"].setdefault(piece, len(model["vocab"]))
    return {**trained, "truncation": None, "padding": None}

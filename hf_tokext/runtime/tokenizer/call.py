"""Implements `tokenizer(...)`, the same way in the slow and fast classes on every version of transformers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from transformers import BatchEncoding

from .compat import lengths
from .model_inputs import TOKENS_2D, masks_and_positions, pad_columns, untensored
from .settings import first_part
from .splitting import keep_as_text
from .tokens import TokensMixin

_CALL_ARGUMENTS = (
    "add_special_tokens",
    "padding",
    "truncation",
    "max_length",
    "stride",
    "is_split_into_words",
    "pad_to_multiple_of",
)


class CallMixin(TokensMixin):
    """Adds padding, masks and positions to the ids from each class's own `_encode_rows`."""

    def __call__(
        self,
        text: Any = None,
        text_pair: Any = None,
        text_target: Any = None,
        text_pair_target: Any = None,
        *args: Any,
        **options: Any,
    ) -> BatchEncoding:
        if len(args) > len(_CALL_ARGUMENTS):
            raise TypeError("Pass the options after pad_to_multiple_of by name.")
        nested = options.pop("tokenizer_kwargs", None) or {}
        options = {**dict(zip(_CALL_ARGUMENTS, args)), **nested, **options}
        if text is None and text_target is None:
            raise ValueError("Pass text or text_target.")
        target_length = options.pop("max_target_length", None) or options.get("max_length")
        inputs = None if text is None else self._inputs(text, text_pair, **options)
        if text_target is None:
            return inputs
        targets = self._inputs(text_target, text_pair_target, **{**options, "max_length": target_length})
        if inputs is None:
            return targets
        inputs["labels"] = targets["input_ids"]
        return inputs

    def encode(self, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
        return self.encode_plus(text, text_pair, *args, **{**options, "only_ids": True})["input_ids"]

    def encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> BatchEncoding:
        """Encodes one text or pair, as in transformers 4."""
        if text is None:
            raise TypeError("A text must be a str, not None.")
        # In encode_plus, a list is the tokens of one text and not a batch. The fast class does not accept
        # that form.
        if not self.is_fast and not options.get("is_split_into_words"):
            options["is_single"] = True
        return self(text, text_pair, None, None, *args, **options)

    def batch_encode_plus(self, batch_text_or_text_pairs: Any, *args: Any, **options: Any) -> BatchEncoding:
        """Encodes a batch, as in transformers 4."""
        if batch_text_or_text_pairs is None:
            raise TypeError("A batch must be a list, not None.")
        return self(batch_text_or_text_pairs, None, None, None, *args, **options)

    def _inputs(
        self,
        text: Any,
        pair: Any,
        *,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: Any = None,
        return_attention_mask: bool | None = None,
        return_length: bool = False,
        is_single: bool = False,
        only_ids: bool = False,
        allowed_special: Any = "all",
        **options: Any,
    ) -> BatchEncoding:
        padding, truncation, max_length = lengths(
            self,
            padding=padding,
            truncation=truncation,
            max_length=max_length,
            pad_to_multiple_of=pad_to_multiple_of,
            verbose=options.get("verbose", True),
        )
        if options.get("split_special_tokens") is None:
            options["split_special_tokens"] = getattr(self, "split_special_tokens", False)
        # Qwen's chat code passes tiktoken's allowed_special, to keep the control tokens in a message as text.
        if not allowed_special:
            options["split_special_tokens"] = True
        elif allowed_special != "all":
            others = [token.text for token in self._controls() if token.text not in allowed_special]
            text, pair = keep_as_text([text, pair], others)
        batched = not is_single and isinstance(text, (list, tuple))
        if words := bool(options.get("is_split_into_words")):
            batched = batched and bool(text) and isinstance(text[0], (list, tuple))
        if batched and pair is not None and (isinstance(pair, str) or len(pair) != len(text)):
            raise ValueError("text_pair must be a list as long as text.")
        texts, pairs = (list(text), pair) if batched else ([text], None if pair is None else [pair])
        if batched and pair is None and texts and _is_pair(texts[0], words):
            texts, pairs = map(list, zip(*texts))
        try:
            columns, encodings = self._encode_rows(texts, pairs, truncation, max_length, **options)
        except (TypeError, RuntimeError, UnicodeError):
            _refuse_surrogates([texts, pairs])
            raise
        if return_length:
            columns["length"] = list(map(len, columns["input_ids"]))
        if not only_ids:
            self._add_masks_and_positions(columns, return_attention_mask, padding, max_length)
        self._pad_rows(columns, encodings, padding, max_length, pad_to_multiple_of, padding_side)
        if not batched and return_tensors is None and "overflow_to_sample_mapping" not in columns:
            columns = {name: rows[0] for name, rows in columns.items()}
        return BatchEncoding(columns, encodings, tensor_type=return_tensors)

    def pad(
        self,
        encoded_inputs: Any,
        padding: Any = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        *,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: Any = None,
        verbose: bool = True,
    ) -> BatchEncoding:
        main = self.model_input_names[0]
        if not isinstance(encoded_inputs, Mapping):
            names = encoded_inputs[0] if encoded_inputs else [main]
            encoded_inputs = {name: [row[name] for row in encoded_inputs] for name in names}
        main = main if main in encoded_inputs and "input_ids" not in encoded_inputs else "input_ids"
        ids = encoded_inputs[main]
        batched = not len(ids) or isinstance(untensored(ids[0]), (list, tuple))
        if return_tensors is None and len(ids):
            library = type(ids[0] if batched else ids).__module__
            return_tensors = {"torch": "pt", "numpy": "np"}.get(library)
        columns = {
            "input_ids" if name == main else name: [
                row if getattr(row, "ndim", 0) > 1 else untensored(row)
                for row in (rows if batched else [rows])
            ]
            for name, rows in encoded_inputs.items()
        }
        padding, _, max_length = lengths(self, padding=padding, max_length=max_length, verbose=verbose)
        self._add_masks_and_positions(columns, return_attention_mask, padding, max_length)
        self._pad_rows(columns, None, padding, max_length, pad_to_multiple_of, padding_side)
        columns = {main if name == "input_ids" else name: rows for name, rows in columns.items()}
        rows = columns if batched else {name: rows[0] for name, rows in columns.items()}
        return BatchEncoding(rows, tensor_type=return_tensors)

    def _add_masks_and_positions(
        self, columns: dict[str, Any], mask: bool | None, padding: str, max_length: int | None
    ) -> None:
        """Adds the model's inputs that `columns` lacks. `mask` is transformers' return_attention_mask."""
        names, is_2d = set(self.model_input_names), self._settings.positions == "2d"
        if mask is not None:
            names = names | {"attention_mask"} if mask else names - {"attention_mask"}
        # ChatGLM-6B builds its own mask and position ids for unpadded rows, and would misread an ordinary 2-D
        # mask.
        if not is_2d or mask or max_length or padding != "do_not_pad":
            ids_2d = self.convert_tokens_to_ids(TOKENS_2D) if is_2d else None
            columns.update(masks_and_positions(columns["input_ids"], names - columns.keys(), ids_2d))

    def _pad_rows(
        self,
        columns: dict[str, Any],
        encodings: Any,
        padding: str,
        max_length: Any,
        multiple: int | None,
        side: str | None,
    ) -> None:
        if padding == "do_not_pad":
            return
        width = max(map(len, columns["input_ids"]), default=0) if padding == "longest" else max_length
        width += -width % (multiple or 1)
        side, pad_id = side or self.padding_side, self.pad_token_id
        pad_columns(columns, width, side, pad_id, self.pad_token_type_id)
        for encoding in encodings or ():
            encoding.pad(width, direction=side, pad_id=pad_id, pad_token=self.pad_token)

    def _ids_around_text(self) -> tuple[list[int], list[int]]:
        """Returns the ids before and after one text."""
        single = self._templates()[0]
        cut = single.index("$A")
        return self.convert_tokens_to_ids(single[:cut]), self.convert_tokens_to_ids(single[cut + 1 :])

    def _mask_ids(self) -> set[int]:
        """Returns the mask tokens' ids in early ChatGLM-6B, which adds no [gMASK] to a text that has one."""
        return set(self.convert_tokens_to_ids(["[MASK]", "[gMASK]"])) if self._settings.keeps_masks else set()

    def _template(self, first: list[int], paired: bool) -> list[str]:
        template = list(self._settings.pair if paired else self._settings.single)
        masks = self._mask_ids()
        if masks and not masks.isdisjoint(first):
            place = template.index("[gMASK]")
            template[place : place + 1] = [] if first[-1] in masks else ["</s>"]
        return template

    def _layout(self, first: list[int], second: list[int] | None) -> tuple[list[int], list[int], list[int]]:
        """Returns the ids with their special tokens, the special tokens mask, and the token type ids."""
        template = self._template(first, second is not None)
        zeros = len(template) if second is None else first_part(self._template(first, False), template)
        ids: list[int] = []
        added: list[int] = []
        types: list[int] = []
        for place, part in enumerate(template):
            text = {"$A": first, "$B": second}.get(part)
            run = [self.convert_tokens_to_ids(part)] if text is None else text
            ids += run
            added += [int(text is None)] * len(run)
            types += [int(place >= zeros)] * len(run)
        return ids, added, types

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """Returns the ids of a text, or of a pair, with the special tokens around them."""
        return self._layout(token_ids_0, token_ids_1)[0]

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """Returns 0 for the first text and its special tokens, and 1 for the second text and its own."""
        return self._layout(token_ids_0, token_ids_1)[2]

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if not already_has_special_tokens:
            return self._layout(token_ids_0, token_ids_1)[1]
        controls = {token.id for token in self._controls()}
        return [int(index in controls) for index in untensored(token_ids_0)]


def _is_pair(row: Any, words: bool) -> bool:
    kind = (list, tuple) if words else str
    return isinstance(row, (list, tuple)) and len(row) == 2 and isinstance(row[0], kind)


def _refuse_surrogates(value: Any) -> None:
    if isinstance(value, (list, tuple)):
        for item in value:
            _refuse_surrogates(item)
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Character {error.start} of a text is the lone surrogate {value[error.start]!a}, which is "
                "not Unicode text. Mend it with text.encode(errors='replace').decode()."
            ) from None

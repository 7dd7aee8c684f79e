"""The original ChatGLM classes' inner tokenizers, which fine-tuning and merging scripts use directly."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

from .engines import NEWLINE, package, write_placeholders
from .settings import AddedToken


def model_proto_class() -> Any:
    """Returns the protobuf message of a SentencePiece model file."""
    try:
        return import_module("sentencepiece.sentencepiece_model_pb2").ModelProto
    except Exception:
        # sentencepiece's module needs the newest protobuf, and older ones raise various errors. transformers'
        # copy loads on all of them, but is only the fallback because importing it takes a second.
        return import_module("transformers.utils.sentencepiece_model_pb2_new").ModelProto


class TextTokenizer:
    """The SentencePiece model alone. Its ids are not shifted by ChatGLM-6B's image tokens."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self.sp = package("sentencepiece").SentencePieceProcessor(model_proto=model)
        self.num_tokens: int = self.sp.get_piece_size()

    @cached_property
    def proto(self) -> Any:
        return model_proto_class().FromString(self._model)

    def encode(self, text: str) -> list[int]:
        return self.sp.encode(text)

    def decode(self, ids: list[int]) -> str:
        return self.sp.decode(ids)

    def tokenize(self, text: str) -> list[str]:
        return self.sp.encode(text, out_type=str)

    def convert_token_to_id(self, token: str) -> int:
        return self.sp.piece_to_id(token)

    def convert_id_to_token(self, index: int) -> str:
        return self.sp.id_to_piece(index)

    def __len__(self) -> int:
        return self.num_tokens


class SPTokenizer:
    """A tokenizer's `sp_tokenizer`: plain text to ids and back, with no control token recognised or added."""

    def __init__(self, owner: Any, model: bytes, image_tokens: int, max_blank: int) -> None:
        self._owner = owner
        self._max_blank = max_blank
        self.text_tokenizer = TextTokenizer(model)
        self.num_image_tokens = image_tokens
        self.num_text_tokens = self.text_tokenizer.num_tokens
        self.num_tokens = image_tokens + self.num_text_tokens

    def encode(
        self, text: str, linebreak: bool = True, whitespaces: bool = True, add_dummy_prefix: bool = True
    ) -> list[int]:
        """Returns the ids of a text. The options apply only to ChatGLM-6B.

        `linebreak` writes newlines as <n>, `whitespaces` writes tabs and runs of spaces as their own pieces,
        and `add_dummy_prefix` puts a space before the text.
        """
        if self._max_blank:
            lines = text.split("\n")
            if whitespaces:
                lines = [write_placeholders(line, self._max_blank) for line in lines]
            text = (NEWLINE if linebreak else "\n").join(lines)
        if add_dummy_prefix or not self._max_blank:
            ids = self.text_tokenizer.encode(text)
        else:
            # To avoid the dummy prefix, encode after <n> and drop the leading ids. No piece crosses <n>.
            ids = self.text_tokenizer.encode(NEWLINE + text)[len(self.text_tokenizer.encode(NEWLINE)) :]
        return [index + self.num_image_tokens for index in ids]

    def tokenize(self, text: str, *args: bool, **options: bool) -> list[str]:
        """Returns the pieces of a text. It takes the options of `encode`."""
        return self._owner.convert_ids_to_tokens(self.encode(text, *args, **options))

    def decode(self, text_ids: list[int]) -> str:
        """Returns the text of the ids, without control tokens."""
        return self._owner.decode(text_ids, skip_special_tokens=True)

    def __getitem__(self, key: int | str) -> int | str:
        if isinstance(key, str):
            return self._owner.convert_tokens_to_ids(key)
        return self._owner.convert_ids_to_tokens(int(key))

    def __len__(self) -> int:
        return self.num_tokens


class ModelTokenizer:
    """The `tokenizer` of ChatGLM2 and ChatGLM3: the model file, and the control tokens that follow it.

    Some libraries treat any object with a `tokenizer` attribute as a processor, and use that attribute in its
    place. So calls, and any member that ChatGLM's inner tokenizer lacks, are forwarded to the outer
    tokenizer.
    """

    def __init__(
        self, owner: Any, inner: SPTokenizer, added: Iterable[AddedToken], aliases: Mapping[str, str]
    ) -> None:
        self._owner = owner
        self.sp_model = inner.text_tokenizer.sp
        self.bos_id, self.eos_id, self.pad_id = owner.convert_tokens_to_ids(["<bos>", "<eos>", "<pad>"])
        self.n_words = len(owner)
        # ChatGLM's own class names two of its control tokens sop and eop, without brackets.
        names = {text: alias for alias, text in aliases.items() if alias.isalpha()}
        controls = (token for token in added if token.special and token.id > self.eos_id)
        self.special_tokens = {names.get(token.text, token.text): token.id for token in sorted(controls)}
        self.index_special_tokens = {index: text for text, index in self.special_tokens.items()}
        self.convert_token_to_id = owner.convert_tokens_to_ids
        self.convert_id_to_token = owner.convert_ids_to_tokens
        self.decode_tokens = owner.convert_tokens_to_string
        self._is_built = True

    def encode(self, s: str, bos: bool = False, eos: bool = False, **options: Any) -> list[int]:
        """Encodes plain text. If any transformers `options` are given, the outer tokenizer encodes it."""
        if options:
            return self._owner.encode(s, **options)
        return ([self.bos_id] if bos else []) + self.sp_model.encode(s) + ([self.eos_id] if eos else [])

    def tokenize(self, s: str, encode_special_tokens: bool = False) -> list[str]:
        return self._owner.tokenize(s, split_special_tokens=not encode_special_tokens)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._owner(*arguments, **options)

    def __len__(self) -> int:
        return len(self._owner)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "tokenizer":
            raise AttributeError(name)
        return getattr(self._owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Passes a setting such as `padding_side` on to the outer tokenizer, for which it is meant."""
        if "_is_built" in vars(self):
            setattr(self._owner, name, value)
        else:
            super().__setattr__(name, value)

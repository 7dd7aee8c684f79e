"""The common base of the slow and fast classes. It replaces transformers' loading, decoding and saving."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from .compat import extra_tokens_attribute
from .decoding import Decoder
from .engines import to_text
from .model_inputs import untensored
from .saving import class_config, named_tokens, save_files, token_config, with_optional_code
from .settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    ROLES,
    TOKENS_KEY,
    TRUST_GUARD,
    AddedToken,
    ClassSettings,
    with_end,
)
from .sp_tokenizer import ModelTokenizer, SPTokenizer

_SAVED = (
    "model_max_length",
    "model_input_names",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
    "chat_template",
    "response_template",
)
_END_FLAGS = ("add_bos_token", "add_eos_token")
#: The config keys that `save_pretrained` computes again. It copies all other keys from the loaded config.
_REWRITTEN = (
    *_SAVED,
    *_END_FLAGS,
    *ROLES,
    *(CONFIG_KEY, "tokenizer_class", "auto_map"),
    *(TOKENS_KEY, "additional_special_tokens", "extra_special_tokens"),
)


def _control_member(text: str, as_id: bool) -> property:
    def get(self: TokensMixin) -> str | int | None:
        token = self._added.get(text)
        return None if token is None else token.id if as_id else token.text

    return property(get)


def _end_flag(role: str, *, last: bool) -> property:
    """Makes the property add_bos_token, or with `last` add_eos_token, which reads and edits the templates."""

    def get(self: TokensMixin) -> bool:
        return self._templates()[0][-1 if last else 0] == self.special_tokens_map.get(role)

    def put(self: TokensMixin, wanted: bool | None) -> None:
        token = self.special_tokens_map.get(role)
        # A family such as ChatGLM ignores add_bos_token, since its model was trained with its own opening
        # tokens.
        if token and wanted is not None and (last or not self._settings.family):
            self._set_templates(*with_end(*self._templates(), str(token), last=last, wanted=bool(wanted)))

    return property(get, put)


class _Cache(dict):
    def built(self, key: object, build: Callable[[], Any]) -> Any:
        if key not in self:
            self[key] = build()
        return self[key]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # The cache is pickled empty, so that datasets computes the same fingerprint before and after a call.
        return type(self), ()


class TokensMixin:
    gmask_token, gmask_token_id = _control_member("[gMASK]", False), _control_member("[gMASK]", True)
    eop_token, eop_token_id = _control_member("<eop>", False), _control_member("<eop>", True)
    end_token, end_token_id = _control_member("</s>", False), _control_member("</s>", True)
    add_bos_token, add_eos_token = _end_flag("bos_token", last=False), _end_flag("eos_token", last=True)

    @classmethod
    def _from_pretrained(cls, files: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        """Skips added_tokens.json and special_tokens_map.json, from which 4.33 would add tokens twice."""
        files = {**files, "added_tokens_file": None, "special_tokens_map_file": None}
        return super()._from_pretrained(files, *arguments, **options)  # type: ignore[misc]

    def _configure(self, vocab_file: str | None, config: dict[str, Any]) -> None:
        """Takes our entries out of `config`, before transformers' constructor sees it."""
        if CONFIG_KEY not in config:
            raise ValueError("These files are not converted yet. Run: hf-tokext convert SOURCE -o DIR")
        own = config.pop(CONFIG_KEY)
        settings = ClassSettings.read(own)
        for name in TRUST_GUARD:
            config.pop(name, None)
        if not settings.json_only:
            settings = settings.with_prefix_options(
                config.pop("add_prefix_space", None), config.pop("legacy", None)
            )
        self._settings = settings
        #: How to decode an incomplete UTF-8 character, as in `bytes.decode`. Qwen's class has this option.
        self.errors = config.pop("errors", None) or "replace"
        self._ends = {name: config.pop(name) for name in _END_FLAGS if name in config}
        # Read the config from its file, since the constructor's arguments can also hold local paths and a Hub
        # token.
        file = vocab_file or config.get("tokenizer_file")
        self._folder = Path(file).parent if file else None
        path = self._folder and self._folder / CONFIG_FILE
        stored = json.loads(path.read_bytes()) if path and path.is_file() else {}
        self._named = named_tokens(stored)
        self._stock_class = stored.get("tokenizer_class") if TOKENS_KEY in own else None
        prefix_options = () if settings.json_only else ("add_prefix_space", "legacy")
        rewritten = {*_REWRITTEN, *self._named, *prefix_options}
        self._carried = {name: value for name, value in stored.items() if name not in rewritten}
        # The model file is kept in memory, so that saving works even after the folder is deleted.
        self._model = Path(vocab_file).read_bytes() if vocab_file and not settings.json_only else None
        entries = own.get(TOKENS_KEY, config.pop(TOKENS_KEY, {}))
        tokens = (AddedToken.read(index, entry) for index, entry in entries.items())
        self._added = {token.text: token for token in tokens}
        self._cache = _Cache()

    def _finish_loading(self, config: dict[str, Any]) -> None:
        """Runs after transformers' constructor, which on 4.33 ignores the chat template."""
        self.chat_template: Any = self.chat_template or config.get("chat_template")
        for name, wanted in self._ends.items():
            setattr(self, name, wanted)

    def _templates(self) -> tuple[list[str], list[str]]:
        """Returns the tokens around one text, and around a pair."""
        return self._settings.single, self._settings.pair

    def _set_templates(self, single: list[str], pair: list[str]) -> None:
        self._settings = replace(self._settings, single=single, pair=pair)

    def __getattr__(self, name: str) -> Any:
        """Finds a family's attributes, such as Qwen's eod_id, and tokens such as image_token on 4.33."""
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            if not name.startswith("_"):
                text = self._settings.members.get(name) or self._named.get(name.removesuffix("_id"))
                if text:
                    return self.convert_tokens_to_ids(text) if name.endswith("_id") else text
                if self._settings.positions and name in ("name", "special_tokens", "tokenizer"):
                    return self._glm_member(name)
            raise AttributeError(f"{type(self).__name__} has no attribute {name}") from None

    def _glm_member(self, name: str) -> Any:
        """Returns `name`, `special_tokens` or `tokenizer`, as the original ChatGLM classes have them."""
        settings = self._settings
        if name == "name":
            return "GLM4Tokenizer" if settings.byte_level else "GLMTokenizer"
        if not (settings.marks_spaces and settings.positions == "flat" and self._model):
            raise AttributeError(f"Only the tokenizers of ChatGLM2 and ChatGLM3 have the attribute {name}")
        if name == "special_tokens":
            return {text: self.convert_tokens_to_ids(text) for text in ("<bos>", "<eos>", "<unk>", "<pad>")}
        return ModelTokenizer(self, self.sp_tokenizer, self._added.values(), settings.aliases)

    def as_target_tokenizer(self) -> Any:
        """Does nothing, since targets are encoded like inputs. ChatGLM-6B's fine-tuning scripts call it."""
        return nullcontext()

    def preprocess_text(self, inputs: str) -> str:
        """Returns the text as it is, as ChatGLM-6B's own class does with its published settings."""
        return inputs

    def _controls(self) -> list[AddedToken]:
        return [token for token in self._added.values() if token.special]

    def __len__(self) -> int:
        return max([self.vocab_size, *(token.id + 1 for token in self._added.values())])

    def _register(self, new_tokens: Sequence[Any], special: bool) -> list[AddedToken]:
        """Gives ids to tokens, and returns those that are new or have become special."""
        changed, size = [], len(self)
        for new in new_tokens:
            flags: Any = {"content": new, "normalized": True} if isinstance(new, str) else new.__getstate__()
            text, is_control = flags["content"], bool(special or flags.get("special"))
            if not text or (text in self._added and self._added[text].special >= is_control):
                continue
            index = self._added[text].id if text in self._added else self._id_of(text)
            if index is None:
                index, size = size, size + 1
            token = AddedToken.read(index, {**flags, "special": is_control, "normalized": not is_control})
            self._added[text] = token
            changed.append(token)
        if changed:
            self._cache = _Cache(item for item in self._cache.items() if item[0] == "engine")
            self._list_as_special(changed)
        return changed

    def _list_as_special(self, tokens: Iterable[AddedToken]) -> None:
        named = set(self.all_special_tokens)
        extra = [token.text for token in tokens if token.special and token.text not in named]
        name = extra_tokens_attribute(self)
        setattr(self, name, [*(getattr(self, name, None) or ()), *extra])

    def add_special_tokens(self, *arguments: Any, **options: Any) -> int:
        """Adds control tokens. Unlike in transformers, a token whose role they take over stays special."""
        count = super().add_special_tokens(*arguments, **options)  # type: ignore[misc]
        self._list_as_special(self._added.values())
        return count

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if tokens is None:
            return None
        if isinstance(tokens, bytes):
            # The tokens of GLM-4's and Qwen's original classes are bytes.
            text = tokens.decode(errors="replace")
            tokens = to_text(tokens) if self._settings.byte_level and text not in self._added else text
        if not isinstance(tokens, str) and hasattr(tokens, "__iter__"):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        text = str(tokens)
        if text in self._added:
            return self._added[text].id
        index = self._id_of(text)
        if index is not None:
            return index
        name = self._settings.aliases.get(text) or str(self.special_tokens_map.get("unk_token"))
        return self._added[name].id if name in self._added else None

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool | None = None,
        clean_up_tokenization_spaces: bool | None = None,
        **options: Any,
    ) -> Any:
        """Decodes ids. By default, control tokens are kept or dropped as the model's own chat() expects."""
        ids = untensored(token_ids["input_ids"] if isinstance(token_ids, Mapping) else token_ids)
        ids = [ids] if isinstance(ids, int) else ids
        if len(ids) and isinstance(untensored(ids[0]), (list, tuple)):
            return self.batch_decode(ids, skip_special_tokens, clean_up_tokenization_spaces, **options)
        return self.batch_decode([ids], skip_special_tokens, clean_up_tokenization_spaces, **options)[0]

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool | None = None,
        clean_up_tokenization_spaces: bool | None = None,
        errors: str | None = None,
        **ignored: Any,
    ) -> list[str]:
        rows = ([row] if isinstance(row, int) else row for row in map(untensored, untensored(sequences)))
        # The decoder's table is keyed by int, and a tensor element does not hash as one.
        ids = [
            row if not row or type(row[0]) is int is type(row[-1]) else list(map(int, row)) for row in rows
        ]
        hidden = tuple(self._settings.hidden)
        if skip_special_tokens is not None:
            hidden = ("*",) if skip_special_tokens else ()
        texts = self._decode_rows(ids, hidden, errors or self.errors)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        return list(map(self.clean_up_tokenization, texts)) if clean_up_tokenization_spaces else texts

    def _hidden_ids(self, hidden: tuple[str, ...]) -> set[int]:
        """Returns the ids of the control tokens that decoding drops. In `hidden`, "*" stands for all."""
        return {token.id for token in self._controls() if "*" in hidden or token.text in hidden}

    def _decoder(self, hidden: tuple[str, ...]) -> Decoder:
        def build() -> Decoder:
            added, dropped = self._added.values(), self._hidden_ids(hidden)
            has_tiktoken = self._settings.byte_level and not self.is_fast
            native = self._engine.native.decode_bytes if has_tiktoken else None
            return Decoder(self._piece, self.vocab_size, self._settings, added, dropped, native)

        return self._cache.built(("decoder", hidden), build)

    def _decode_rows(self, rows: list[list[int]], hidden: tuple[str, ...], errors: str) -> list[str]:
        decode = self._decoder(hidden).decode
        return [decode(ids, errors) for ids in rows]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        # vLLM passes "" for an id outside the vocabulary, which a model with a padded embedding can generate.
        ids = [self.convert_tokens_to_ids(token) for token in tokens if token]
        return self.decode([index for index in ids if index is not None], skip_special_tokens=False)

    def _convert_id_to_token(self, index: int) -> str | None:
        """Returns the token of an id. Stop strings in `generate` call this."""
        return self.convert_ids_to_tokens(int(index))

    @property
    def sp_tokenizer(self) -> SPTokenizer:
        model, settings = self._model, self._settings
        if not settings.marks_spaces or model is None:
            raise AttributeError("sp_tokenizer needs a SentencePiece model.")
        return self._cache.built(
            "sp", lambda: SPTokenizer(self, model, settings.image_tokens, settings.max_blank)
        )

    def save_pretrained(
        self,
        save_directory: Any,
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **options: Any,
    ) -> tuple[str, ...]:
        """Writes a folder that stands alone, and loads on every supported version."""
        if filename_prefix:
            raise ValueError("A folder with prefixed file names cannot be loaded. Leave out filename_prefix.")
        # A special token that was set by assignment, as in `tok.pad_token = ...`, has no id yet.
        self.add_tokens(self.all_special_tokens, special_tokens=True)
        config = {**class_config(self._settings, fast=self.is_fast), **self._config(self._added.values(), {})}
        files = {**self._code(), **self._files()}
        # A folder that loaded without trust_remote_code still does after saving, as long as it has a
        # tokenizer.json.
        if self._stock_class and self.is_fast:
            config["tokenizer_class"] = self._stock_class
            files.update(with_optional_code(config, self.vocab_size))
        saved = save_files(Path(save_directory), files, config)
        if push_to_hub:
            self.push_to_hub(options.pop("repo_id", Path(save_directory).name), **options)
        return saved

    def _config(self, added: Iterable[AddedToken], renamed: Mapping[str, str]) -> dict[str, Any]:
        """Returns tokenizer_config.json, less the keys that name the class. `renamed` maps special tokens."""
        config = {name: getattr(self, name) for name in _SAVED if getattr(self, name, None) is not None}
        if isinstance(config.get("chat_template"), dict):
            config["chat_template"] = [{"name": k, "template": v} for k, v in config["chat_template"].items()]
        if self._processor_class:
            config["processor_class"] = self._processor_class
        tokens = {name: getattr(self, name) for name in self._named} | self.special_tokens_map
        texts = {name: str(token) for name, token in tokens.items() if token and not isinstance(token, list)}
        named = {name: renamed.get(text, text) for name, text in texts.items()}
        roles = {role: named.pop(role) for role in ROLES if role in named}
        if named:
            config.update(named, extra_special_tokens=named)
        return {**self._carried, **config, **token_config(added, roles)}

    def save_vocabulary(self, save_directory: Any, filename_prefix: str | None = None) -> tuple[str, ...]:
        if self._model is None:
            raise ValueError("This tokenizer has no model file. Use save_pretrained.")
        name = self.vocab_files_names["vocab_file"]
        path = Path(save_directory, f"{filename_prefix}-{name}" if filename_prefix else name)
        path.write_bytes(self._model)
        return (str(path),)

    def _code(self) -> dict[str, bytes]:
        """Returns the code to save, by file name. In a folder, all modules are joined into this file."""
        return {Path(__file__).name: Path(__file__).read_bytes()}

    def _files(self) -> dict[str, bytes]:
        return {self.vocab_files_names["vocab_file"]: self._model} if self._model else {}

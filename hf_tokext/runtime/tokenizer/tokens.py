"""What both classes share about their tokens: adding, decoding and saving them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .compat import extra_special_tokens, library_token, set_extra_special_tokens
from .decoding import Decoder
from .members import Members
from .model_inputs import untensored
from .saving import class_config, save_files, token_config
from .settings import CONFIG_KEY, ROLES, AddedToken, ClassSettings, plain_templates
from .sp_tokenizer import SPTokenizer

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


def _control_member(text: str, as_id: bool) -> property:
    def get(self: TokensMixin) -> str | int | None:
        token = self._added.get(text)
        return None if token is None else token.id if as_id else token.text

    return property(get)


class _Cache(dict):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Pickled empty, so that datasets computes the same fingerprint before and after a call.
        return type(self), ()


class TokensMixin(Members):
    gmask_token, gmask_token_id = _control_member("[gMASK]", False), _control_member("[gMASK]", True)
    eop_token, eop_token_id = _control_member("<eop>", False), _control_member("<eop>", True)
    end_token, end_token_id = _control_member("</s>", False), _control_member("</s>", True)

    def _configure(self, vocab_file: str | None, config: dict[str, Any]) -> None:
        """Takes our entries out of `config`, before transformers' constructor sees it."""
        if CONFIG_KEY not in config:
            raise ValueError("These files are not converted yet. Run: hf-tokext convert SOURCE -o DIR")
        settings = ClassSettings.read(config.pop(CONFIG_KEY))
        bos, eos = (config.get(role) and str(config[role]) for role in ("bos_token", "eos_token"))
        ends = {name: config.pop(name) for name in ("add_bos_token", "add_eos_token") if name in config}
        # A family's template is what its model was trained on, so only the others obey these flags.
        if ends and not settings.family and not settings.json_only:
            single, pair = plain_templates(
                bos if ends.get("add_bos_token", settings.single[0] == bos) else None,
                eos if ends.get("add_eos_token", settings.single[-1] == eos) else None,
            )
            settings = replace(settings, single=single, pair=pair)
        self._settings = settings
        # Kept in memory, so that a save works after the folder is gone.
        self._model = Path(vocab_file).read_bytes() if vocab_file and not settings.json_only else None
        entries = config.pop("added_tokens_decoder", {})
        tokens = (AddedToken.read(index, entry) for index, entry in entries.items())
        self._added = {token.text: token for token in tokens}
        self._cache = _Cache()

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
        set_extra_special_tokens(self, extra_special_tokens(self) + extra)

    def add_special_tokens(self, *arguments: Any, **options: Any) -> int:
        """transformers would drop from its lists the control tokens that these replace. They stay special."""
        count = super().add_special_tokens(*arguments, **options)  # type: ignore[misc]
        self._list_as_special(self._added.values())
        return count

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if tokens is None:
            return None
        if not isinstance(tokens, str) and hasattr(tokens, "__iter__"):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        text = str(tokens)
        if text in self._added:
            return self._added[text].id
        index = self._id_of(text)
        if index is None:
            other = self._added.get(
                self._settings.aliases.get(text) or str(self.special_tokens_map.get("unk_token"))
            )
            return other and other.id
        return index

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool | None = None,
        clean_up_tokenization_spaces: bool | None = None,
        **ignored: Any,
    ) -> Any:
        """With no flag, control tokens are kept or dropped as the model's own chat() expects."""
        ids = untensored(token_ids["input_ids"] if isinstance(token_ids, Mapping) else token_ids)
        ids = [ids] if isinstance(ids, int) else ids
        if len(ids) and isinstance(untensored(ids[0]), (list, tuple)):
            return self.batch_decode(ids, skip_special_tokens, clean_up_tokenization_spaces)
        return self.batch_decode([ids], skip_special_tokens, clean_up_tokenization_spaces)[0]

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool | None = None,
        clean_up_tokenization_spaces: bool | None = None,
        **ignored: Any,
    ) -> list[str]:
        rows = ([row] if isinstance(row, int) else row for row in map(untensored, untensored(sequences)))
        # A list of tensor elements would miss the table at every id.
        ids = [
            row if not row or type(row[0]) is int is type(row[-1]) else list(map(int, row)) for row in rows
        ]
        texts = self._decode_rows(ids, skip_special_tokens)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        return list(map(self.clean_up_tokenization, texts)) if clean_up_tokenization_spaces else texts

    def _native_decoder(self) -> Any:
        return None

    def _decode_rows(self, rows: list[list[int]], skip: bool | None) -> list[str]:
        key = ("decoder", skip)
        if key not in self._cache:
            names = self._settings.hidden if skip is None else ["*"] if skip else []
            added = self._added.values()
            hidden = [token.id for token in added if token.special and ("*" in names or token.text in names)]
            native = self._native_decoder()
            self._cache[key] = Decoder(self._piece, self.vocab_size, self._settings, added, hidden, native)
        return list(map(self._cache[key].decode, rows))

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self.decode(self.convert_tokens_to_ids(tokens), skip_special_tokens=False)

    @property
    def sp_tokenizer(self) -> SPTokenizer:
        if self._settings.engine != "sentencepiece" or self._model is None:
            raise AttributeError("sp_tokenizer needs a SentencePiece model.")
        if "sp" not in self._cache:
            self._cache["sp"] = SPTokenizer(
                self, self._model, self._settings.image_tokens, self._settings.max_blank
            )
        return self._cache["sp"]

    def _library_tokens(self) -> dict[int, Any]:
        return {token.id: library_token(token) for token in sorted(self._added.values())}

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
        roles = {role: str(token) for role, token in self.special_tokens_map.items() if role in ROLES}
        config = {name: getattr(self, name) for name in _SAVED if getattr(self, name, None) is not None}
        if isinstance(config.get("chat_template"), dict):
            config["chat_template"] = [{"name": k, "template": v} for k, v in config["chat_template"].items()]
        config = {**class_config(self._settings, fast=self.is_fast), **config}
        saved = save_files(
            Path(save_directory),
            {**self._code(), **self._files()},
            {**config, **token_config(self._added.values(), roles)},
        )
        if push_to_hub:
            self.push_to_hub(options.pop("repo_id", Path(save_directory).name), **options)
        return saved

    def save_vocabulary(self, save_directory: Any, filename_prefix: str | None = None) -> tuple[str, ...]:
        if self._model is None:
            raise ValueError("This tokenizer has no model file. Use save_pretrained.")
        name = self.vocab_files_names["vocab_file"]
        path = Path(save_directory, f"{filename_prefix}-{name}" if filename_prefix else name)
        path.write_bytes(self._model)
        return (str(path),)

    def _code(self) -> dict[str, bytes]:
        """In a folder, this one file holds all of the code."""
        return {Path(__file__).name: Path(__file__).read_bytes()}

    def _files(self) -> dict[str, bytes]:
        return {self.vocab_files_names["vocab_file"]: self._model} if self._model else {}

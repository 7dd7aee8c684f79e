"""GLMTokenizer, the slow class, which runs SentencePiece or tiktoken on the model's own file."""

from __future__ import annotations

import json
from typing import Any

from transformers import PreTrainedTokenizer

from .chat import ChatMixin
from .compat import ChatFallback, library_token
from .engines import open_engine
from .grammars import GrammarMixin
from .model_inputs import untensored
from .retraining import RetrainingMixin
from .settings import JSON_FILE, MODEL_FILE
from .splitting import Splitter


class GLMTokenizer(GrammarMixin, RetrainingMixin, ChatMixin, PreTrainedTokenizer, ChatFallback):
    """Gives the ids that the model was trained on, through SentencePiece or tiktoken."""

    vocab_files_names = {"vocab_file": MODEL_FILE}  # noqa: RUF012

    def __init__(self, vocab_file: str | None = None, **config: Any) -> None:
        self._configure(vocab_file, config)
        if self._model is None:
            name = self.vocab_files_names["vocab_file"]
            cure = "Use GLMTokenizerFast without one." if name == MODEL_FILE else "Restore it."
            raise ValueError(f"The exact class needs the folder's {name}. {cure}")
        # The engine is opened now, so that a damaged file or a missing library shows at load time.
        self._cache["engine"] = self._open_engine()
        super().__init__(**config)
        self.init_kwargs["vocab_file"] = vocab_file
        self._finish_loading(config)

    @property
    def _engine(self) -> Any:
        return self._cache.built("engine", self._open_engine)

    def _open_engine(self) -> Any:
        return open_engine(self._model or b"", self._settings)

    @property
    def vocab_size(self) -> int:
        return self._engine.size

    def _piece(self, index: int) -> str:
        return self._engine.piece(index)

    def _id_of(self, piece: str) -> int | None:
        return self._engine.index(piece)

    # transformers 4.33 assigns to these two attributes in its constructor, so they need setters.
    added_tokens_encoder = property(lambda self: self.get_added_vocab(), lambda self, ignored: None)
    added_tokens_decoder = property(lambda self: self._library_tokens(), lambda self, ignored: None)

    def _library_tokens(self) -> dict[int, Any]:
        return {token.id: library_token(token) for token in sorted(self._added.values())}

    def get_added_vocab(self) -> dict[str, int]:
        return {token.text: token.id for token in sorted(self._added.values())}

    def get_vocab(self) -> dict[str, int]:
        tokens = self.convert_ids_to_tokens(range(len(self)))
        return self._vocab_for_caller({token: index for index, token in enumerate(tokens)})

    def _json_document(self) -> dict[str, Any]:
        if self._folder is None or not (self._folder / JSON_FILE).is_file():
            raise ValueError(
                f"Training needs the folder's {JSON_FILE}. Load hf_tokext.GLMTokenizerFast instead."
            )
        return json.loads((self._folder / JSON_FILE).read_bytes())

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        before = len(self)
        self._register(new_tokens, special_tokens)
        return len(self) - before

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        """Returns the token of each id, or None for one outside the vocabulary, as the fast class does."""
        ids = untensored(ids)
        if isinstance(ids, int):
            return self.convert_ids_to_tokens([ids])[0]
        added = self._cache.built("by id", lambda: {token.id: token for token in self._added.values()})
        size = self.vocab_size
        return [
            added[index].text if index in added else self._piece(index) if 0 <= index < size else None
            for index in map(int, ids)
            if not (skip_special_tokens and index in added and added[index].special)
        ]

    def tokenize(self, text: str, **options: Any) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, **{"add_special_tokens": False, **options}))

    def _ids(self, texts: list[Any], words: bool, controls: bool) -> list[list[int]]:
        """Returns the ids of `texts`, each of which is a string, or a list of words, tokens or ids."""
        added = self._added.values()
        splitter = self._cache.built("splitter", lambda: Splitter(self._engine, self._settings, added))
        if all(isinstance(text, str) for text in texts):
            return splitter.encode(texts, controls=controls)

        def ids(text: Any) -> list[int]:
            if isinstance(text, str):
                return splitter.encode([text], controls=controls)[0]
            if not isinstance(text, (list, tuple)):
                raise TypeError(f"A text must be a str, not {type(text).__name__}.")
            if all(isinstance(item, int) for item in text):
                return list(text)
            if words:
                return [index for row in splitter.encode(list(text), controls=controls) for index in row]
            return self.convert_tokens_to_ids(text)

        return list(map(ids, texts))

    def _encode_rows(
        self,
        texts: list[Any],
        pairs: list[Any] | None,
        truncation: str,
        max_length: int | None,
        *,
        split_special_tokens: bool,
        add_special_tokens: bool = True,
        stride: int = 0,
        is_split_into_words: bool = False,
        return_token_type_ids: bool | None = None,
        return_special_tokens_mask: bool = False,
        return_overflowing_tokens: bool = False,
        return_offsets_mapping: bool = False,
        verbose: bool = True,
        **ignored: Any,
    ) -> tuple[dict[str, Any], None]:
        if return_offsets_mapping:
            raise NotImplementedError("Only GLMTokenizerFast has offsets. Convert with --auto-class fast.")
        if return_token_type_ids is None:
            return_token_type_ids = "token_type_ids" in self.model_input_names
        firsts = self._ids(texts, is_split_into_words, not split_special_tokens)
        seconds: list[Any] = [None] * len(firsts)
        if pairs is not None:
            seconds = self._ids(list(pairs), is_split_into_words, not split_special_tokens)
        columns: dict[str, Any] = {}
        if truncation != "do_not_truncate" and max_length is not None:
            room = max_length
            if add_special_tokens:
                room -= self.num_special_tokens_to_add(pair=pairs is not None)
            excess = [max(len(a) + len(b or ()) - room, 0) for a, b in zip(firsts, seconds)]
            cut = [self._truncated(*row, truncation, stride) for row in zip(firsts, seconds, excess)]
            firsts, seconds = [row[0] for row in cut], [row[1] for row in cut]
            if return_overflowing_tokens:
                columns = {"overflowing_tokens": [row[2] for row in cut], "num_truncated_tokens": excess}
        needs_layout = return_token_type_ids or return_special_tokens_mask
        if pairs is None and not needs_layout:
            rows = self._with_special_tokens(firsts) if add_special_tokens else firsts
        else:
            layout = self._layout if add_special_tokens else _without_special_tokens
            layouts = list(map(layout, firsts, seconds))
            rows = [ids for ids, _, _ in layouts]
            if return_special_tokens_mask:
                columns["special_tokens_mask"] = [added for _, added, _ in layouts]
            if return_token_type_ids:
                columns["token_type_ids"] = [types for _, _, types in layouts]
        self._eventual_warn_about_too_long_sequence(max(rows, key=len, default=[]), max_length, verbose)
        return {"input_ids": rows, **columns}, None

    def _with_special_tokens(self, rows: list[list[int]]) -> list[list[int]]:
        """Does what `build_inputs_with_special_tokens` does, for a whole batch and in place."""
        before, after = self._ids_around_text()
        masks = self._mask_ids()
        for ids in rows:
            if masks and not masks.isdisjoint(ids):
                ids[:] = self.build_inputs_with_special_tokens(ids)
            else:
                ids[:0] = before
                ids += after
        return rows

    def _truncated(
        self, first: list[int], second: list[int] | None, excess: int, strategy: str, stride: int
    ) -> tuple[list[int], list[int] | None, list[int]]:
        """Returns what is kept of both texts, and what overflows. Pairs are cut as tokenizers cuts them."""
        if not excess:
            return first, second, []
        keep = [len(first), len(second or ())]
        room = sum(keep) - excess
        if strategy == "longest_first" and second is not None:
            shorter = int(keep[0] > keep[1])
            keep[shorter] = min(keep[shorter], room // 2)
            keep[1 - shorter] = room - keep[shorter]
        else:
            keep[1 if strategy == "only_second" else 0] -= excess
        if min(keep) < 0:
            raise ValueError(f"max_length is too small: {strategy} truncation cannot remove {excess} tokens.")
        kept, overflow = [], []
        for ids, count in zip((first, second or []), keep):
            left, lost = self.truncation_side == "left", len(ids) - count
            kept.append(ids[lost:] if left else ids[:count])
            if lost:
                overflow += ids[: lost + stride] if left else ids[max(count - stride, 0) :]
        return kept[0], None if second is None else kept[1], overflow


def _without_special_tokens(
    first: list[int], second: list[int] | None
) -> tuple[list[int], list[int], list[int]]:
    second = second or []
    return first + second, [0] * (len(first) + len(second)), [0] * len(first) + [1] * len(second)

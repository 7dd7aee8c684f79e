"""config.json and generation_config.json, with the new size and the new ids."""

import re
from collections.abc import Mapping
from typing import Any

from ..vocabulary import Vocabulary
from .matching import Matching

_SIZES = ("vocab_size", "padded_vocab_size")
_IDS = re.compile(r".*token_(ids?|index)|(begin_)?suppress_tokens|(bad|force)_words_ids")


class Renumbering:
    def __init__(self, matching: Matching, new: Vocabulary, old_rows: int, rows: int) -> None:
        self._matching, self._new, self._old_rows, self._rows = matching, new, old_rows, rows
        #: What could not be carried over.
        self.notes: list[str] = []

    def config(self, config: Mapping[str, Any], file: str) -> dict[str, Any]:
        result = dict(config)
        for key, value in config.items():
            if key == "text_config" and isinstance(value, dict):
                result[key] = self.config(value, file)
            elif key in _SIZES and value is not None:
                result[key] = self._rows
            elif key == "auto_map" and isinstance(value, dict):
                result[key] = {name: code for name, code in value.items() if name != "AutoTokenizer"}
            elif key == "tokenizer_class":
                del result[key]
            elif _IDS.fullmatch(key) and value is not None:
                result[key] = self._entry(key, value, file)
        return result

    def _entry(self, key: str, value: Any, file: str) -> Any:
        moved: Any
        if isinstance(value, list):
            moved = [item for item in map(self._moved, value) if item is not None]
            complete = len(moved) == len(value)
        else:
            moved = self._moved(value)
            complete = moved is not None
        role = self._new.ids.get(self._new.conventions.roles.get(key.removesuffix("_id"), ""))
        if not complete:
            moved = role if moved in (None, []) else moved
            self.notes.append(
                f"{file}: {key} was {value}, not all of it in the new tokenizer. It is now {moved}."
            )
        return moved

    def _moved(self, value: Any) -> Any:
        """None if the token is gone, or any token of a phrase."""
        if isinstance(value, list):
            phrase = list(map(self._moved, value))
            return None if None in phrase else phrase
        # Such as a pad_token_id of -1, which names no token.
        if not isinstance(value, int) or value < 0:
            return value
        if value >= self._matching.old_size:
            is_spare = len(self._new) <= value < self._rows
            return value if is_spare or self._old_rows <= value < len(self._new) else None
        return self._matching.new_ids.get(value)

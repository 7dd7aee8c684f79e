"""Reads a model's configs, and rewrites them with the new vocabulary size and the new token ids."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..checkpoints.files import GENERATION_FILE, MODEL_CONFIG_FILE
from ..checkpoints.model import RECORD
from ..checkpoints.weights import SIZE_KEYS, declared_rows, sections, text_section
from ..errors import Option, TokextError
from ..vocabulary import Vocabulary
from .matching import Matching

_IDS = re.compile(
    r".*token_(ids?|index)|(begin_)?suppress_tokens|(bad|force)_words_ids|(bos|eos|pad|unk|mask)_index"
    r"|(im|img|image|video|audio|slice|point)_\w*id|newline_id|seg_mask_id"
)
_IDS_BY_NAME = ("lang_to_id", "task_to_id", "vocabulary_map")
#: The config keys that hold lists of pairs, each with the index of the token ids within a pair.
_PAIRS = {"forced_decoder_ids": 1, "sequence_bias": 0}
#: A model with one of these settings does arithmetic on token ids, so its vocabulary cannot change.
_ARITHMETIC = ("vocab_offset", "image_token_offset", "audio_token_offset", "ngram_vocab_size_base")
#: These models count positions from the id of their padding token.
_POSITIONS_FROM_PADDING = re.compile("roberta|camembert|longformer|mpnet")
#: If eos_token_id is 2, these models take the highest id in a text for its end, and pool at that position.
_POOLS_AT_HIGHEST_ID = re.compile("clip|groupvit")
_WHISPER_CONTROL = "<|endoftext|>"
#: A note quotes a setting only if it has at most so many entries.
_LISTED = 8


def is_causal(config: Mapping[str, Any]) -> bool:
    """Says whether the model reads from left to right and predicts the next token, and nothing else."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    text = text_section(config)
    if not config or config.get("is_encoder_decoder") or text.get("use_bidirectional_attention") is True:
        return False
    masked = text.get("model_type") in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    masked = masked or "MaskedLM" in str(config.get("architectures"))
    return not masked or bool(text.get("is_decoder") or text.get("causal"))


def refuse_fixed_ids(config: Mapping[str, Any], shown: str) -> None:
    """Refuses a model that would not work with another vocabulary, whatever rows it is given."""
    for key in (key for section in sections(config) for key in _ARITHMETIC if section.get(key)):
        raise TokextError(
            f"{shown}: it computes with token ids ({key} in its config), so its vocabulary cannot change. "
            "Where it has a text-only version, adapt that."
        )
    encoder, decoder = (config.get(key) for key in ("encoder", "decoder"))
    if (
        isinstance(encoder, dict)
        and isinstance(decoder, dict)
        and config.get("model_type") == "encoder-decoder"
    ):
        sizes = [declared_rows(part) for part in (encoder, decoder)]
        if sizes[0] != sizes[1]:
            raise TokextError(
                f"{shown}: its encoder and its decoder have different vocabularies, of {sizes[0]} and "
                f"{sizes[1]} tokens. Adapt each as a model of its own, and join them again."
            )


class Renumbering:
    """Rewrites configs for the new vocabulary. `sizes` maps each matrix's old row count to its new one."""

    def __init__(
        self, matching: Matching, old: Vocabulary, new: Vocabulary, old_rows: int, sizes: Mapping[int, int]
    ) -> None:
        self._matching, self._new, self._sizes = matching, new, sizes
        self._old_rows, self._rows = old_rows, sizes[old_rows]
        before = {role: matching.new_ids.get(old.ids[text]) for role, text in old.conventions.roles.items()}
        after = {role: new.ids[text] for role, text in new.conventions.roles.items()}
        self._roles = {f"{role}_id": index for role, index in after.items() if before.get(role) != index}
        self._old_eos = before.get("eos_token")
        #: A note for each id in the configs whose token is gone.
        self.notes: list[str] = []

    def generation_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        result = self.config(config, GENERATION_FILE)
        return result | self._new_roles(result, generates=True)

    def _new_roles(self, config: Mapping[str, Any], *, generates: bool) -> dict[str, Any]:
        """Returns the ids of bos, eos or pad where those changed. Generation also stops at the old eos."""
        usual = ("bos_token_id", "eos_token_id", "pad_token_id")
        roles: dict[str, Any] = {key: i for key, i in self._roles.items() if key in config or key in usual}
        if generates and "eos_token_id" in roles:
            old = config.get("eos_token_id")
            stops = [roles["eos_token_id"], *(old if isinstance(old, list) else [old]), self._old_eos]
            stops = [index for index in dict.fromkeys(stops) if index is not None]
            roles["eos_token_id"] = stops if stops[1:] else stops[0]
        if _POSITIONS_FROM_PADDING.search(str(config.get("model_type"))):
            roles.pop("pad_token_id", None)
        return roles

    def model_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        result = self.config(config, MODEL_CONFIG_FILE)
        text = text_section(result)
        for section in (result, text):
            section.update({key: self._rows for key in SIZE_KEYS if section.get(key) is not None})
            roles = self._new_roles(section, generates=is_causal(config))
            section.update({key: value for key, value in roles.items() if section is text or key in section})
        if declared_rows(text) is None:
            text["vocab_size"] = self._rows
        pools = _POOLS_AT_HIGHEST_ID.search(str(config.get("model_type")))
        if (
            pools
            and text_section(config).get("eos_token_id") == 2
            and "eos_token" in self._new.conventions.roles
        ):
            text["eos_token_id"] = self._new.ids[self._new.conventions.roles["eos_token"]]
        before, after = (text_section(each).get("pad_token_id") for each in (config, result))
        if before != after and _POSITIONS_FROM_PADDING.search(str(text.get("model_type"))):
            self.notes.append(
                f"This model counts positions from the id of its padding token, which moved from {before} to "
                f"{after}. Fine-tune it, or use a tokenizer that keeps that id."
            )
        return result

    def config(self, config: Mapping[str, Any], file: str) -> dict[str, Any]:
        result = dict(config)
        for key, value in config.items():
            if value is None or key == RECORD:
                continue
            if key == "tokenizer_class":
                del result[key]
            elif key == "auto_map" and isinstance(value, dict):
                result[key] = {name: code for name, code in value.items() if name != "AutoTokenizer"}
            elif "vocab_size" in key or key.endswith("embedding_dimension"):
                result[key] = self._size(key, value, file)
            elif key in _IDS_BY_NAME or key in _PAIRS or _IDS.fullmatch(key):
                result[key] = self._entry(key, value, file)
            # A part with a vocabulary of another size, such as an audio codec, has ids of its own.
            elif isinstance(value, dict) and (declared_rows(value) or self._old_rows) in self._sizes:
                result[key] = self.config(value, file)
        return result

    def _size(self, key: str, value: Any, file: str) -> Any:
        if key == "unpadded_vocab_size":
            return len(self._new)
        # A SPLADE model's output dimension is its vocabulary size. Other models' embedding dimensions do not
        # change.
        if not isinstance(value, int) or ("vocab" not in key and "Splade" not in file):
            return value
        return self._sizes.get(value, value)

    def _entry(self, key: str, value: Any, file: str) -> Any:
        moved: Any
        if isinstance(value, dict):
            moved = {name: new for name, old in value.items() if (new := self._moved(old)) is not None}
        elif isinstance(value, list):
            items = (self._pair(item, _PAIRS[key]) if key in _PAIRS else self._moved(item) for item in value)
            moved = [item for item in items if item is not None]
        else:
            moved = self._moved(value)
        if moved is not None and (not isinstance(value, dict | list) or len(moved) == len(value)):
            return moved
        if moved in (None, []):
            moved = self._new.ids.get(self._new.conventions.roles.get(key.removesuffix("_id"), ""))
        if moved and isinstance(value, dict | list) and len(value) > _LISTED:
            gone = len(value) - len(moved)
            self.notes.append(f"{file}: {gone} of the {len(value)} entries of {key} left with their tokens.")
        else:
            self.notes.append(
                f"{file}: {key} was {value}, not all of it in the new tokenizer. It is now {moved}."
            )
        return moved

    def _pair(self, pair: list[Any], place: int) -> list[Any] | None:
        # Whisper's forced_decoder_ids has a null where the language is not fixed.
        if pair[place] is None:
            return pair
        moved = self._moved(pair[place])
        return None if moved is None else [*pair[:place], moved, *pair[place + 1 :]]

    def _moved(self, value: Any) -> Any:
        """Maps an old id, or a list of them, to the new. Returns None if any of the tokens is gone."""
        if isinstance(value, list):
            phrase = list(map(self._moved, value))
            return None if None in phrase else phrase
        # A value such as pad_token_id = -1 names no token, and stays as it is.
        if not isinstance(value, int) or value < 0:
            return value
        if value >= self._matching.old_size:
            is_spare = len(self._new) <= value < self._rows
            return value if is_spare or self._old_rows <= value < len(self._new) else None
        return self._matching.new_ids.get(value)


def says_tied(config: Mapping[str, Any]) -> bool:
    return any(section.get("tie_word_embeddings") for section in sections(config))


def untied_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the config of the same model with a head of its own. Nested configs may repeat the setting."""
    nested = {
        key: untied_config(value)
        for key, value in config.items()
        if isinstance(value, dict) and any("tie_word_embeddings" in section for section in sections(value))
    }
    return config | nested | {"tie_word_embeddings": False}


def has_timestamps(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "whisper"


def refuse_moved_timestamps(
    old: Vocabulary, matching: Matching, old_rows: int, rows: int, shown: str
) -> None:
    """Raises if Whisper's languages or timestamps would move, since it finds them by counting ids."""
    first = old.ids.get(_WHISPER_CONTROL, len(old))
    tail = tuple(range(first, len(old)))
    tokens = len(matching.sources)
    if matching.sources[tokens - len(tail) :] != tail or rows - tokens != old_rows - len(old):
        raise TokextError(
            f"{shown}: Whisper reads every id after its control tokens as a timestamp, so these must stay "
            "last and in order, with no new token or spare row after them. Pass a tokenizer from "
            "`hf-tokext prune`, and leave out ",
            Option("pad_to_multiple_of"),
            ".",
        )


def with_whisper_class(vocabulary: Vocabulary) -> Vocabulary:
    """Names WhisperTokenizer as the class, since Whisper's processor and pipeline call its methods."""
    conventions = vocabulary.conventions
    config = {**conventions.config, "tokenizer_class": "WhisperTokenizer"}
    return replace(vocabulary, conventions=replace(conventions, config=config))

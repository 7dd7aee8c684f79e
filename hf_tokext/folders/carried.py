"""Which keys of a source's config go into our folder's, and the notes about those that do not."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import TokextError
from ..runtime.tokenizer.saving import named_tokens
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, ROLES
from .class_options import BERT_KEYS

#: The config keys that every tokenizer class obeys, each with the type that its value must have.
_COMMON: dict[str, Any] = {
    "model_max_length": (int, float),
    "model_input_names": list,
    "padding_side": str,
    "truncation_side": str,
    "clean_up_tokenization_spaces": bool,
    "split_special_tokens": bool,
    "chat_template": (str, list),
    "response_template": dict,
    "chat_control_tokens": list,
    "processor_class": str,
}
#: The reader turns these into the vocabulary itself, and the writer sets those that the folder needs.
_HONOURED = {
    *ROLES,
    *(CONFIG_KEY, "tokenizer_class", "auto_map", "num_image_tokens"),
    *("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"),
    *("model_specific_special_tokens", "add_bos_token", "add_eos_token", "add_prefix_space", "legacy"),
}
#: These say how the source was stored or loaded, and some hold local paths.
_RECORDS = {
    *("name_or_path", "_name_or_path", "__type", "_commit_hash", "backend", "is_local", "local_files_only"),
    *("files_loaded", "fast_tokenizer_files", "from_slow", "use_fast", "vocab_size", "max_len"),
    *("trust_remote_code", "token", "use_auth_token", "cache_dir", "revision", "subfolder"),
}
#: When one of these is set, a class in Python changes the text or samples its pieces, and ours do not.
_UNSUPPORTED = ("sp_model_kwargs", "remove_space", "do_lower_case", "never_split", "fix_mistral_regex")


def carried_keys(
    config: Mapping[str, Any], *, own_code: bool, obeyed: bool
) -> tuple[dict[str, Any], list[str]]:
    """The entries that pass through, and the keys that are left out although they may matter.

    Args:
        config: The source's tokenizer_config.json.
        own_code: Whether its class is the checkpoint's own, to which any unknown key may mean something.
        obeyed: Whether the vocabulary is a tokenizer.json, which has the text's normalisation in it.
    """
    carried = {name: config[name] for name, kind in _COMMON.items() if isinstance(config.get(name), kind)}
    for side in ("padding_side", "truncation_side"):
        if carried.get(side, "left") not in ("left", "right"):
            raise TokextError(f"{side} in {CONFIG_FILE} is {carried[side]!r}. Make it 'left' or 'right'.")
    if isinstance(config.get("max_len"), int):
        carried.setdefault("model_max_length", config["max_len"])
    known = {*_COMMON, *_HONOURED, *_RECORDS, *named_tokens(dict(config))}
    lost = []
    for name, value in config.items():
        if name in known or name.endswith("_file"):
            continue
        if own_code or (name in _UNSUPPORTED and not (obeyed and name in (*BERT_KEYS, "remove_space"))):
            lost += [name] if value else []
        elif value is not None:
            carried[name] = value
    return carried, lost


def notes_on(lost: list[str], document: Mapping[str, Any]) -> Iterator[str]:
    if lost:
        yield f"Not carried over from {CONFIG_FILE}, as only the source's class obeys it: {', '.join(lost)}."
    if fixed := [name for name in ("truncation", "padding") if document.get(name)]:
        yield (
            f"The fixed {' and '.join(fixed)} of the source's {JSON_FILE} is not carried over. "
            "transformers sets both for each call; with bare tokenizers, set them yourself."
        )

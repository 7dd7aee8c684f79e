"""Saves a folder that loads on every supported transformers version, which transformers' own save may not."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    MODEL_FILE,
    ROLES,
    TOKENS_KEY,
    AddedToken,
    ClassSettings,
    plain_templates,
)

ENTRY = "tokenization_glm"
WORD_ENTRY = "tokenization_word"
TEMPLATE_FILE = "chat_template.jinja"
#: Files from an earlier save by transformers, which would take precedence over our config.
OVERRULING_FILES = ("added_tokens.json", "special_tokens_map.json", TEMPLATE_FILE)


def held_code(folder: Path) -> list[Path]:
    """Lists the Python files that hf-tokext wrote into a folder. Release 0.1.0 wrote several."""
    try:
        settings = json.loads((folder / CONFIG_FILE).read_bytes())[CONFIG_KEY]
        entry = folder / f"{WORD_ENTRY if settings['engine'] == 'words' else ENTRY}.py"
        parts = re.findall(r"^from \.((?:glm|word)_\w+) import", entry.read_text("utf-8"), re.MULTILINE)
    except (OSError, ValueError, LookupError, TypeError):
        return []
    return [entry, *(folder / f"{part}.py" for part in parts)]


def token_config(added: Iterable[AddedToken], roles: Mapping[str, str]) -> dict[str, Any]:
    """Returns the config entries for special and added tokens, in a form that every version reads."""
    tokens = sorted(added)
    extra = [token.text for token in tokens if token.special and token.text not in roles.values()]
    entries = {str(token.id): token.entry() for token in tokens}
    return {**roles, "additional_special_tokens": extra, TOKENS_KEY: entries}


def named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Returns the special tokens with names of their own, such as image_token, on any version."""
    found = {name: value for name, value in config.items() if name.endswith("_token") and name not in ROLES}
    if isinstance(config.get("extra_special_tokens"), dict):
        found.update(config["extra_special_tokens"])
    texts = {name: each.get("content") if isinstance(each, dict) else each for name, each in found.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def class_config(settings: ClassSettings, *, fast: bool) -> dict[str, Any]:
    if settings.engine == "words":
        auto_map = {"AutoTokenizer": [f"{WORD_ENTRY}.WordTokenizer", None]}
        return {"tokenizer_class": "WordTokenizer", "auto_map": auto_map, CONFIG_KEY: settings.stored()}
    # transformers 5 ignores use_fast, and takes the slow class only if auto_map names no fast one.
    exact_slot = f"{ENTRY}.GLMTokenizer" if not settings.json_only else None
    fast_slot = f"{ENTRY}.GLMTokenizerFast" if fast else None
    return {
        "tokenizer_class": "GLMTokenizerFast" if fast else "GLMTokenizer",
        "auto_map": {"AutoTokenizer": [exact_slot or fast_slot, fast_slot]},
        CONFIG_KEY: settings.stored(),
    }


def with_optional_code(config: dict[str, Any], pieces: int) -> dict[str, bytes]:
    """Edits the config of a folder that loads with or without our code, and returns the extra files for it.

    transformers' own classes save auto_map without the code, and that copy would fail under
    trust_remote_code. So special_tokens_map.json overrides auto_map with {} for those classes. transformers
    reads that file only if the config has no added_tokens_decoder, which therefore moves under our own key.
    llama.cpp's converter then needs added_tokens.json, for the tokens whose ids follow the model's `pieces`.
    """
    entries, stored, bos = config.pop(TOKENS_KEY), config[CONFIG_KEY], config.get("bos_token")
    config[CONFIG_KEY] = {**stored, "format": 3, TOKENS_KEY: entries}
    overrides: dict[str, Any] = {"auto_map": {}}
    # transformers 5 discards add_bos_token from the config, and its generic class would then drop BOS
    # when it is loaded with add_eos_token=True.
    is_generic = config["tokenizer_class"] == "PreTrainedTokenizerFast"
    if is_generic and bos and (stored["single"], stored["pair"]) == plain_templates(bos, None):
        overrides["add_bos_token"] = True
    files = {"special_tokens_map.json": config_bytes(overrides)}
    if later := {entry["content"]: int(index) for index, entry in entries.items() if int(index) >= pieces}:
        files["added_tokens.json"] = config_bytes(later)
    return files


def config_bytes(config: Mapping[str, Any]) -> bytes:
    return (json.dumps(config, ensure_ascii=False, indent=2) + "\n").encode()


def save_files(folder: Path, files: dict[str, bytes], config: dict[str, Any]) -> tuple[str, ...]:
    folder.mkdir(parents=True, exist_ok=True)
    # A multimodal processor reads its chat template only from this file, so update the file if it exists.
    if (folder / TEMPLATE_FILE).is_file() and isinstance(config.get("chat_template"), str):
        files = {**files, TEMPLATE_FILE: config["chat_template"].encode()}
    stale = {*OVERRULING_FILES, *(path.name for path in held_code(folder))} - files.keys()
    if JSON_FILE not in files and not _holds_same_tokens(folder, files.get(MODEL_FILE), config):
        stale.add(JSON_FILE)
    files = {**files, CONFIG_FILE: config_bytes(config)}
    for name, content in files.items():
        # Rename over the file, since in the Hub's cache it is a link to a blob that other revisions share.
        partial = folder / f".{name}.{os.getpid()}"
        partial.write_bytes(content)
        partial.replace(folder / name)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    return tuple(str(folder / name) for name in files)


def _holds_same_tokens(folder: Path, model: bytes | None, config: dict[str, Any]) -> bool:
    try:
        old = json.loads((folder / CONFIG_FILE).read_bytes())
        same = all(old.get(key) == config[key] for key in (CONFIG_KEY, TOKENS_KEY))
        return same and (folder / MODEL_FILE).read_bytes() == model
    except (OSError, ValueError):
        return False

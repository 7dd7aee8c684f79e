"""The files of a folder with our code. What transformers itself saves loads only on its own version."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, MODEL_FILE, ROLES, AddedToken, ClassSettings

ENTRY = "tokenization_glm"
WORD_ENTRY = "tokenization_word"
#: What other savers leave behind. transformers would let them overrule our config.
OVERRULING_FILES = ("added_tokens.json", "special_tokens_map.json", "chat_template.jinja")


def held_code(folder: Path) -> list[Path]:
    """Lists our code in a folder with our config. In release 0.1.0, one file imported the others."""
    try:
        settings = json.loads((folder / CONFIG_FILE).read_bytes())[CONFIG_KEY]
        entry = folder / f"{WORD_ENTRY if settings['engine'] == 'words' else ENTRY}.py"
        parts = re.findall(r"^from \.((?:glm|word)_\w+) import", entry.read_text("utf-8"), re.MULTILINE)
    except (OSError, ValueError, LookupError, TypeError):
        return []
    return [entry, *(folder / f"{part}.py" for part in parts)]


def token_config(added: Iterable[AddedToken], roles: Mapping[str, str]) -> dict[str, Any]:
    """Returns the special and added tokens, in the one spelling that every version reads."""
    tokens = sorted(added)
    extra = [token.text for token in tokens if token.special and token.text not in roles.values()]
    entries = {str(token.id): token.entry() for token in tokens}
    return {**roles, "additional_special_tokens": extra, "added_tokens_decoder": entries}


def named_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    """Returns the special tokens with names of their own, such as image_token, on any version."""
    found = {name: value for name, value in config.items() if name.endswith("_token") and name not in ROLES}
    if isinstance(config.get("extra_special_tokens"), dict):
        found.update(config["extra_special_tokens"])
    texts = {
        name: value.get("content") if isinstance(value, dict) else value for name, value in found.items()
    }
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def class_config(settings: ClassSettings, *, fast: bool) -> dict[str, Any]:
    if settings.engine == "words":
        auto_map = {"AutoTokenizer": [f"{WORD_ENTRY}.WordTokenizer", None]}
        return {"tokenizer_class": "WordTokenizer", "auto_map": auto_map, CONFIG_KEY: settings.stored()}
    # transformers 5 ignores use_fast, so an empty second slot is the only way to choose the exact class.
    exact_slot = f"{ENTRY}.GLMTokenizer" if not settings.json_only else None
    fast_slot = f"{ENTRY}.GLMTokenizerFast" if fast else None
    return {
        "tokenizer_class": "GLMTokenizerFast" if fast else "GLMTokenizer",
        "auto_map": {"AutoTokenizer": [exact_slot or fast_slot, fast_slot]},
        CONFIG_KEY: settings.stored(),
    }


def config_bytes(config: Mapping[str, Any]) -> bytes:
    return (json.dumps(config, ensure_ascii=False, indent=2) + "\n").encode()


def save_files(folder: Path, files: dict[str, bytes], config: dict[str, Any]) -> tuple[str, ...]:
    folder.mkdir(parents=True, exist_ok=True)
    stale = [*OVERRULING_FILES, *(path.name for path in held_code(folder) if path.name not in files)]
    if JSON_FILE not in files and not _holds_same_tokens(folder, files.get(MODEL_FILE), config):
        stale.append(JSON_FILE)
    files = {**files, CONFIG_FILE: config_bytes(config)}
    for name, content in files.items():
        # Replaced, not rewritten: in the Hub's cache the file is a link to a blob that others share.
        partial = folder / f".{name}.{os.getpid()}"
        partial.write_bytes(content)
        partial.replace(folder / name)
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    return tuple(str(folder / name) for name in files)


def _holds_same_tokens(folder: Path, model: bytes | None, config: dict[str, Any]) -> bool:
    try:
        old = json.loads((folder / CONFIG_FILE).read_bytes())
        same = all(old.get(key) == config[key] for key in (CONFIG_KEY, "added_tokens_decoder"))
        return same and (folder / MODEL_FILE).read_bytes() == model
    except (OSError, ValueError):
        return False

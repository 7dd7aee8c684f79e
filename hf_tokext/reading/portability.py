"""Whether a folder loads on every supported version, told from its files alone."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..files.reading import read_bytes
from ..runtime.tokenizer.saving import ENTRY
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE
from .source_classes import GENERIC_CLASSES, class_named

_RELATIVE_IMPORT = re.compile(rb"^\s*from \.(\w+) import", re.MULTILINE)
_OUR_IMPORT = re.compile(rb"^\s*(from|import) hf_tokext\b", re.MULTILINE)


def code_slots(config: dict[str, Any]) -> list[str | None]:
    """Returns the exact and the fast class that auto_map names; empty for a stock folder."""
    auto_map = config.get("auto_map") or {}
    slots = auto_map.get("AutoTokenizer") or [] if isinstance(auto_map, dict) else auto_map
    return [slots] if isinstance(slots, str) else list(slots)


def needs_trust(config: dict[str, Any]) -> bool:
    """Says whether a folder loads only with trust. One with code and the generic class needs none.

    Where the code is ours, any other class of transformers will do as well.
    """
    slots, name = code_slots(config), config.get("tokenizer_class")
    is_optional = f"{ENTRY}." in str(slots) and bool(class_named(name).versions)
    return bool(slots) and name not in GENERIC_CLASSES and not is_optional


def faults(folder: Path, config: dict[str, Any]) -> Iterator[str]:
    if not config:
        yield f"there is no {CONFIG_FILE}, so the class depends on the version and the model"
    elif read_bytes(folder / CONFIG_FILE)[:1] in b"\xef\xff\xfe":
        yield f"{CONFIG_FILE} starts with a byte order mark, which transformers cannot read"
    yield from _code_faults(folder, {slot.rsplit(".", 1)[0] for slot in code_slots(config) if slot})
    if config.get("tokenizer_class") in ("TokenizersBackend", "SentencePieceBackend", "PythonBackend"):
        yield f"transformers 4 has no class {config['tokenizer_class']}"
    if config.get("tokenizer_class") == "PreTrainedTokenizerFast" and not (folder / JSON_FILE).is_file():
        yield f"{JSON_FILE} is missing, and {MODEL_FILE} alone loads differently on each version"
    if isinstance(config.get("extra_special_tokens"), list):
        yield "extra_special_tokens is a list, which transformers 4.57 cannot read"


def _code_faults(folder: Path, modules: set[str]) -> Iterator[str]:
    for module in sorted(modules):
        if "--" in module:
            yield f"its code lives in another repository, {module.split('--')[0]}"
            continue
        path = folder / f"{Path(module).name}.py"
        code = read_bytes(path) if path.is_file() else b""
        siblings = [folder / f"{name.decode()}.py" for name in _RELATIVE_IMPORT.findall(code)]
        if missing := [file.name for file in (path, *siblings) if not file.is_file()]:
            yield f"its code is missing: {', '.join(missing)}"
        if _OUR_IMPORT.search(code):
            yield f"{path.name} imports hf_tokext"

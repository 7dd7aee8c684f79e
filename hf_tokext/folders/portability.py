"""Whether a folder loads on every supported version, told from its files alone."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..files.reading import read_bytes
from ..formats.pipeline import listed_tokens
from ..runtime.tokenizer.saving import ENTRY
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, MODEL_FILE
from ..vocabulary import steps
from .source_classes import GENERIC_CLASSES, class_named

_RELATIVE_IMPORT = re.compile(rb"^\s*from \.(\w+) import", re.MULTILINE)
_OUR_IMPORT = re.compile(rb"^\s*(from|import) hf_tokext\b", re.MULTILINE)


def code_slots(config: dict[str, Any]) -> list[str | None]:
    """Returns the exact and the fast class that auto_map names; empty for a stock folder."""
    auto_map = config.get("auto_map") or {}
    slots = auto_map.get("AutoTokenizer") or [] if isinstance(auto_map, dict) else auto_map
    return [slots] if isinstance(slots, str) else list(slots)


def needs_trust(config: dict[str, Any]) -> bool:
    """Returns a folder with code loads without trust too if its config names the generic class.

    Where the code is ours, any other class of transformers will do as well.
    """
    slots, name = code_slots(config), config.get("tokenizer_class")
    is_optional = f"{ENTRY}." in str(slots) and bool(class_named(name).versions)
    return bool(slots) and name not in GENERIC_CLASSES and not is_optional


def faults(folder: Path, config: dict[str, Any], document: dict[str, Any]) -> Iterator[str]:
    if not config:
        yield f"there is no {CONFIG_FILE}, so the class depends on the version and the model"
    elif read_bytes(folder / CONFIG_FILE)[:1] in b"\xef\xff\xfe":
        yield f"{CONFIG_FILE} starts with a byte order mark, which transformers cannot read"
    slots = code_slots(config)
    yield from _code_faults(folder, {slot.rsplit(".", 1)[0] for slot in slots if slot})
    if CONFIG_KEY in config and slots and slots[-1] and not document:
        yield f"the fast class needs {JSON_FILE}, which is missing"
    if config.get("tokenizer_class") in ("TokenizersBackend", "SentencePieceBackend", "PythonBackend"):
        yield f"transformers 4 has no class {config['tokenizer_class']}"
    if config.get("tokenizer_class") == "PreTrainedTokenizerFast" and not document:
        yield f"{JSON_FILE} is missing, and {MODEL_FILE} alone loads differently on each version"
    if isinstance(config.get("extra_special_tokens"), list):
        yield "extra_special_tokens is a list, which transformers 4.57 cannot read"


def is_beyond_4_33(document: dict[str, Any]) -> bool:
    """Says whether transformers 4.33 cannot load this file, or ignores a flag that decides ids."""
    model = document.get("model", {})
    merges = model.get("merges")
    return bool(
        (merges and not isinstance(merges[0], str))
        or model.get("ignore_merges")
        or (model.get("type") == "Unigram" and model.get("byte_fallback"))
        or any("add_prefix_space" not in step for step in _metaspaces(document))
    )


def old_version_faults(document: dict[str, Any]) -> Iterator[str]:
    """Yields the forms that transformers 4.33 cannot read, and that a rewriting of the file avoids."""
    merges = document.get("model", {}).get("merges")
    if merges and not isinstance(merges[0], str) and not any(" " in left + right for left, right in merges):
        yield f"{JSON_FILE} holds its merges as pairs, which transformers 4.33 cannot read"
    if any("add_prefix_space" not in step for step in _metaspaces(document)):
        yield f"{JSON_FILE} has a Metaspace step in a form that transformers 4.33 cannot read"


def cautions(folder: Path, config: dict[str, Any], document: dict[str, Any]) -> Iterator[str]:
    """Yields notes on the limits of transformers 4.33 that rewriting the files cannot avoid."""
    slots = code_slots(config)
    if slots and "." in folder.resolve().name:
        yield "transformers 4.33 cannot load code from a folder with a dot in its name. Rename it."
    if slots and not slots[-1]:
        return  # Our exact class does not read tokenizer.json.
    if any(
        not step.get("split", True) or step.get("prepend_scheme") == "first" for step in _metaspaces(document)
    ):
        yield "transformers 4.33 ignores its Metaspace options, and may give other ids. Use 4.57 or newer."
    vocab = document.get("model", {}).get("vocab", ())
    if words := [token for token in listed_tokens(document) if not token.special and token.id < len(vocab)]:
        yield f"transformers 4.33 misses added words that other pieces follow, such as {words[0].text!r}."


def _metaspaces(document: dict[str, Any]) -> list[dict[str, Any]]:
    parts = (document.get("pre_tokenizer"), document.get("decoder"))
    return [step for part in parts for step in steps(part) if step["type"] == "Metaspace"]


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

"""Tells which files of a folder belong to its tokenizer, and which to its model.

`push` applies the same functions to a local mirror of a repo on the Hub.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import CONFIGS, peek_json, read_text
from ..runtime.tokenizer.saving import ENTRY, OVERRULING_FILES, WORD_ENTRY, held_code
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, MODEL_FILE, WORDS_FILE

PROVENANCE_FILE = "hf_tokext.json"
ID_MAP_FILE = "id_map.json"
CURVE_FILE = "tuning.svg"
TEMPLATE_FOLDER = "additional_chat_templates"
PROCESSOR_TEMPLATE_FILE = "chat_template.json"
PROCESSOR_FILES = "*processor_config.json"
MODEL_CONFIG_FILE = "config.json"
GENERATION_FILE = "generation_config.json"
ADAPTER_FILE = "adapter_config.json"
FIT_FILE = "hf_tokext_fit.npz"
MODULES_FILE = "modules.json"
INDEX = ".index.json"

# Release 0.1.0 wrote the tokenizer classes into a folder as one Python file for each of these names.
_PARTS = (
    "calling chat compat decoding engines exact fast inputs members pipeline saving settings splitting tokens"
)
_WORD_PARTS = "engine features lexicon models neural segmenter tagging text"
CODE_FILES = (f"{ENTRY}.py", *(f"glm_{part}.py" for part in _PARTS.split()))
WORD_CODE_FILES = (f"{WORD_ENTRY}.py", *CODE_FILES[1:], *(f"word_{part}.py" for part in _WORD_PARTS.split()))
#: What some classes of transformers call their SentencePiece model.
_CLASS_MODELS = ("spiece.model", "sentencepiece.bpe.model", "spm.model", "sentencepiece.model")
#: The names that a tokenizer's files can have. A family's original files, such as ice_text.model, are left
#: out, so that we never replace them.
TOKENIZER_FILES = frozenset(
    {CONFIG_FILE, JSON_FILE, MODEL_FILE, PROVENANCE_FILE, ID_MAP_FILE, *CODE_FILES, *OVERRULING_FILES}
    | {CURVE_FILE, "vocab.json", "merges.txt", "vocab.txt", WORDS_FILE, *WORD_CODE_FILES}
    | {*_CLASS_MODELS, PROCESSOR_TEMPLATE_FILE}
)
LICENCES = ("*LICEN[CS]E*", "NOTICE*", "USE_POLICY*")
#: The settings of a model's processor and of sentence-transformers.
COMPANIONS = (
    *(PROCESSOR_FILES, "audio_tokenizer_config.json", "normalizer.json"),
    *("sentence_*_config.json", "config_sentence_transformers.json"),
)

_WRITTEN_BY = {ID_MAP_FILE: "prune", CURVE_FILE: "tune"}
_BPE_PAIR = ("vocab.json", "merges.txt")
_WEIGHT_FILE = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
#: Weights for other runtimes, which take their tokenizer from the same folder. A GGUF file holds its own.
_FOREIGN_WEIGHTS = ("*.onnx", "onnx/*.onnx", "tf_model*.h5", "flax_model*.msgpack", "consolidated*.[ps]*")
_IMPORT = re.compile(r"^\s*(?:from\s+\.\s+import|from\s+\.?|import\s)\s*(\w+(?:\s*,\s*\w+)*)", re.MULTILINE)


def tokenizer_files(folder: Path) -> list[Path]:
    """Lists the files that a new tokenizer replaces or removes.

    A name such as vocab.txt could be a user's own file, so its content and its neighbours are checked too.
    """
    config, provenance = peek_json(folder / CONFIG_FILE), peek_json(folder / PROVENANCE_FILE)
    # We never write vocab.json, merges.txt or vocab.txt beside tokenizer.json or a model file. So in a folder
    # of ours that has one of the latter, those three belong to the user.
    is_ours_without = provenance and matching(folder, [JSON_FILE, MODEL_FILE, WORDS_FILE])
    has_older = not is_ours_without and bool(matching(folder, [CONFIG_FILE, JSON_FILE, MODEL_CONFIG_FILE]))

    def is_own(path: Path) -> bool:
        if path.name in _WRITTEN_BY:
            return provenance.get("command") == _WRITTEN_BY[path.name]
        if path.name in _BPE_PAIR:
            return has_older and all((folder / name).exists() for name in _BPE_PAIR)
        if path.name == "vocab.txt":
            return has_older and not {b"[UNK]", b"<unk>"}.isdisjoint(path.read_bytes().split())
        if path.name in _CLASS_MODELS:
            named = config.get("tokenizer_class")
            return path.name in _class_files(str(named)) if named else has_older
        if path.name == PROCESSOR_TEMPLATE_FILE:
            return bool(config) and "chat_template" in peek_json(path)
        if path.name == PROVENANCE_FILE:
            return "command" in provenance
        if path.suffix == ".py":
            return path in held_code(folder) or f"{path.stem}." in str(config.get("auto_map"))
        if path.name == WORDS_FILE:
            return "WordTokenizer" in str(config.get("auto_map"))
        return True

    named = filter(Path.is_file, (folder / name for name in TOKENIZER_FILES))
    return sorted([*filter(is_own, named), *folder.glob(f"{TEMPLATE_FOLDER}/*.jinja")])


def _class_files(name: str) -> list[str]:
    """Returns the vocabulary files that a tokenizer class of transformers reads."""
    table = peek_json(CONFIGS / "source_classes.json")
    entries = (table[version]["classes"].get(name.removesuffix("Fast"), {}) for version in ("4.57", "5"))
    return [file for entry in entries for file in entry.get("files", ())]


def foreign_tokenizer_files(folder: Path) -> list[Path]:
    """Lists the code and model files of a tokenizer that we did not write. Its model may import them."""
    config = peek_json(folder / CONFIG_FILE)
    if CONFIG_KEY in config or (folder / PROVENANCE_FILE).exists() or not config:
        return []
    return sorted({*_code(folder, config), *matching(folder, ["*.model", "*.tiktoken"])})


def weight_files(folder: Path) -> list[Path]:
    """Lists the weights that transformers or peft would load, by their usual names or an index."""
    usual = [path for path in folder.glob("*model*") if _WEIGHT_FILE.fullmatch(path.name)]
    listed = (folder / name for path in usual if path.name.endswith(INDEX) for name in shard_names(path))
    return sorted({*usual, *(path for path in listed if path.parent == folder and path.is_file())})


def foreign_weight_files(folder: Path) -> list[Path]:
    return matching(folder, _FOREIGN_WEIGHTS)


def shard_names(index: Path) -> list[str]:
    homes = peek_json(index).get("weight_map")
    return sorted(set(map(str, homes.values()))) if isinstance(homes, dict) else []


def model_files(folder: Path) -> list[Path]:
    """Returns the weights, their configs, and the code that those name or import."""
    config, files = peek_json(folder / MODEL_CONFIG_FILE), weight_files(folder)
    if files or "model_type" in config:
        configs = matching(folder, [MODEL_CONFIG_FILE, GENERATION_FILE, ADAPTER_FILE, PROCESSOR_FILES])
        files += matching(folder, [FIT_FILE])
        files += [*configs, *(path for file in configs for path in _code(folder, peek_json(file)))]
    return sorted(set(files))


def read_modules(folder: Path) -> list[dict[str, Any]]:
    """Returns the modules of a sentence-transformers model, each with the `path` of its subfolder."""
    file = folder / MODULES_FILE
    if not file.exists():
        return []
    with suppress(ValueError, TypeError, KeyError):
        modules = json.loads(read_text(file))
        paths = [Path(module["path"]) for module in modules]
        if not any(path.anchor or ".." in path.parts for path in paths):
            return list(modules)
    raise TokextError(f"{file}: not a list of modules that lie in this folder. Download it again.")


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def visible_names(folder: Path) -> Iterator[str]:
    """Yields every file under the folder that is not hidden, by its relative path."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name).relative_to(folder).as_posix() for name in files if name[0] != ".")


def _code(folder: Path, config: dict[str, Any]) -> set[Path]:
    """Returns the folder's Python files that a config's auto_map names, and all that those import."""
    present = {path.stem: path for path in matching(folder, ["*.py"])}
    waiting, found = re.findall(r"([\w-]+)\.\w+", str(config.get("auto_map"))), set()
    while waiting:
        if path := present.pop(waiting.pop(), None):
            found.add(path)
            waiting += re.findall(r"\w+", " ".join(_IMPORT.findall(path.read_text("utf-8", "replace"))))
    return found

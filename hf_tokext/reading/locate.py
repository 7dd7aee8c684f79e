"""Resolves a path, a Hub id or a loaded tokenizer to files on disk."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..checkpoints.files import MODEL_CONFIG_FILE, TEMPLATE_FOLDER, TOKENIZER_FILES
from ..downloads import HubPlace, fetch
from ..errors import TokextError, one_line
from ..formats.ranks import TEKKEN_FILE
from ..runtime.tokenizer.saving import OVERRULING_FILES
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE
from .families import original_values


def source_name(source: Any) -> str:
    """Returns the name by which messages refer to a source."""
    return (
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"the loaded {type(source).__name__}"
    )


def is_loaded(source: Any) -> bool:
    """Says whether `source` is a tokenizer object of transformers, tokenizers or sentencepiece."""
    marks = ("added_tokens_encoder", "get_added_tokens_decoder", "serialized_model_proto")
    return any(hasattr(type(source), mark) for mark in marks)


def saved(tokenizer: Any) -> Path:
    """Saves a loaded tokenizer to a temporary folder, which is removed when the program ends."""
    folder = Path(tempfile.mkdtemp(prefix="hf-tokext-"))
    atexit.register(_remove, folder, os.getpid())
    try:
        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(folder)
        elif hasattr(tokenizer, "serialized_model_proto"):
            (folder / MODEL_FILE).write_bytes(tokenizer.serialized_model_proto())
        else:
            tokenizer.save(str(folder / JSON_FILE), pretty=False)
    except Exception as error:  # Another library's class can raise anything.
        cause = one_line(error)
        raise TokextError(
            f"{source_name(tokenizer)} cannot be saved ({cause}). Pass the folder that it was loaded from."
        ) from None
    return folder


def _remove(folder: Path, owner: int) -> None:
    # A forked child inherits the exit handlers, and must leave the folder to its parent.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


#: A path, a Hub id, or a tokenizer object of transformers, tokenizers or sentencepiece.
Source = str | os.PathLike[str] | Any

_FILE_ENDINGS = (".model", ".json", ".tiktoken", ".txt")
_CODE = sorted(name for name in TOKENIZER_FILES if name.endswith(".py"))
_WANTED = [
    *sorted(TOKENIZER_FILES - {*_CODE}),
    MODEL_CONFIG_FILE,
    "*.model",
    "*.tiktoken",
    "normalizer.json",
    TEKKEN_FILE,
    f"{TEMPLATE_FOLDER}/*.jinja",
]
# Offline, the Hub's cache is used only if it records whether the repo has these files, since a file that was
# merely never downloaded would silently give another tokenizer. One file of each group is enough.
_DECIDING = [
    *([name] for name in (CONFIG_FILE, MODEL_CONFIG_FILE, JSON_FILE, *OVERRULING_FILES)),
    [
        MODEL_FILE,
        *original_values("file"),
        TEKKEN_FILE,
        "vocab.json",
        "vocab.txt",
        "spiece.model",
        "sentencepiece.bpe.model",
    ],
]


def locate(source: Source, *, with_code: bool = False, **hub_options: Any) -> Path:
    """Finds a source on disk, or else fetches only the tokenizer's files into the Hub's cache."""
    cure = "Pass a tokenizer folder, a model file or a Hub id."
    if is_loaded(source):
        return saved(source)
    if not isinstance(source, str | os.PathLike):
        raise TokextError(f"Expected a path or a Hub id, not {type(source).__name__}. {cure}")
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    if os.path.islink(path):
        raise TokextError(f"{name}: a symbolic link that leads to no file or folder. {cure}")
    place = HubPlace.parse(name) if isinstance(source, str) else None
    if not place or path.suffix in _FILE_ENDINGS or (place.subfolder and os.path.isdir(place.repo)):
        raise TokextError(f"{name}: no such file or folder. {cure}")
    wanted = [*_WANTED, *_CODE, "tokenization_*.py"] if with_code else _WANTED
    folder = fetch(name, wanted, "*/*.model", _DECIDING, **hub_options)
    if not any(path.name != MODEL_CONFIG_FILE for pattern in _WANTED for path in folder.glob(pattern)):
        _point_to_subfolder(name, place, hub_options)
    return folder


def _point_to_subfolder(name: str, place: HubPlace, options: dict[str, Any]) -> None:
    """Raises the error for a Hub folder without a tokenizer, if the repo has one elsewhere."""
    from huggingface_hub import list_repo_files

    files: list[str] = []
    if not options.get("local_files_only"):
        with suppress(Exception):  # The listing only improves the error's advice.
            revision = place.revision or options.get("revision")
            files = list_repo_files(place.repo, revision=revision, token=options.get("token"))
    marks = (CONFIG_FILE, JSON_FILE, MODEL_FILE)
    root = name.rstrip("/").removesuffix(place.subfolder).rstrip("/")
    found = sorted({f"{root}/{file}".rpartition("/")[0] for file in files if file.split("/")[-1] in marks})
    if found or place.subfolder:
        cure = f"Pass {' or '.join(found[:5])}." if found else "Check the subfolder's name."
        raise TokextError(f"{name}: the Hub has no tokenizer there. {cure}")

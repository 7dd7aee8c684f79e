"""Resolves a path or a Hub id to files on disk."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.hub_errors import LOGIN, explain
from ..runtime.tokenizer.saving import OVERRULING_FILES
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE
from .families import original_values
from .filenames import MODEL_CONFIG_FILE, TEMPLATE_FOLDER, TOKENIZER_FILES

Source = str | os.PathLike[str]

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_CODE = sorted(name for name in TOKENIZER_FILES if name.endswith(".py"))
_WANTED = [
    *sorted(TOKENIZER_FILES - {*_CODE}),
    MODEL_CONFIG_FILE,
    "*.model",
    f"{TEMPLATE_FOLDER}/*.jinja",
]
# The files whose absence would silently give another tokenizer. A repo has at most one of the last group.
_DECIDING = [
    *([name] for name in (CONFIG_FILE, MODEL_CONFIG_FILE, JSON_FILE, *OVERRULING_FILES)),
    [
        MODEL_FILE,
        *original_values("file"),
        "vocab.json",
        "vocab.txt",
        "spiece.model",
        "sentencepiece.bpe.model",
    ],
]


def locate(source: Source, *, with_code: bool = False, **hub_options: Any) -> Path:
    """A local path wins. For a Hub id, only the tokenizer's files are fetched, into the Hub's cache."""
    cure = "Pass a tokenizer folder, a model file or a Hub id."
    if not isinstance(source, str | os.PathLike):
        raise TokextError(f"Expected a path or a Hub id, not {type(source).__name__}. {cure}")
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    if os.path.islink(path):
        raise TokextError(f"{name}: a symbolic link that leads to no file or folder. {cure}")
    if path.suffix in (".model", ".json") or not isinstance(source, str) or not _HUB_ID.fullmatch(name):
        raise TokextError(f"{name}: no such file or folder. {cure}")
    wanted = [*_WANTED, *_CODE, "tokenization_*.py"] if with_code else _WANTED
    return fetch(name, wanted, "*/*.model", _DECIDING, **hub_options)


def fetch(
    repo: str, wanted: list[str], ignored: str, deciding: Sequence[Sequence[str]], **options: Any
) -> Path:
    """The cache's folder for `repo`, with the files that match `wanted` and not `ignored`.

    When the Hub does not answer, the client returns whatever its cache holds. That is accepted only if the
    cache has, or knows that the repo lacks, one file of each group in `deciding`.
    """
    from huggingface_hub import errors, snapshot_download

    try:
        folder = Path(snapshot_download(repo, allow_patterns=wanted, ignore_patterns=ignored, **options))
        _confirm(repo, folder, deciding, options)
        return folder
    except TokextError:
        raise
    except errors.GatedRepoError:
        cause = f"the Hub keeps it gated. Accept its terms there, and {LOGIN}."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = f"the Hub has no such repository. Check the name; for a private one, {LOGIN}."
    except Exception as error:  # the HTTP library, and so its errors, differ between releases
        cause = f"the Hub's cache has no whole copy: {_why(error, repo)}"
    raise TokextError(f"{repo}: no such file or folder, and {cause}")


def _confirm(repo: str, folder: Path, deciding: Sequence[Sequence[str]], options: dict[str, Any]) -> None:
    import huggingface_hub as hub

    # The cache names the folder after its commit.
    place: dict[str, Any] = {"revision": folder.name, "cache_dir": options.get("cache_dir")}
    # Newer clients keep the repo's list of files, and have already compared the folder with it.
    if hasattr(hub, "get_cached_repo_tree"):
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            hub.get_cached_repo_tree(repo, **place)
            return
    for names in deciding:
        if not any(hub.try_to_load_from_cache(repo, name, **place) for name in names):
            try:
                hub.hf_hub_download(repo, names[0], **options | place)
            except hub.errors.LocalEntryNotFoundError as error:
                raise TokextError(
                    f"{repo}: its copy in the Hub's cache may lack {names[0]}: {_why(error, repo)} "
                    f"If you know that the copy is whole, pass {folder}."
                ) from None
            except hub.errors.EntryNotFoundError:
                continue  # The cache has noted this, so the next run needs no connection.


def _why(error: Exception, repo: str) -> str:
    said = getattr(error, "strerror", None) or type(error).__name__
    return (
        explain(error, repo, writing=False)
        or f"the download failed ({said}). Check the connection and the disk."
    )

"""Resolves a path or a Hub id to files on disk."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..errors import TokextError
from ..files.hub_errors import LOGIN, explain
from ..formats.tekken import TEKKEN_FILE
from ..runtime.tokenizer.saving import OVERRULING_FILES
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, MODEL_FILE
from .families import original_values
from .filenames import MODEL_CONFIG_FILE, TEMPLATE_FOLDER, TOKENIZER_FILES
from .loaded import is_loaded, saved

#: A path, a Hub id, or a tokenizer object of transformers, tokenizers or sentencepiece.
Source = str | os.PathLike[str] | Any

_HUB_ID = re.compile(
    r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>refs/(pr|convert)/[\w.-]+|[\w.%+-]+))?"
    r"(?P<subfolder>(/\w[\w.-]*)*)/?",
    re.ASCII,
)
_FILE_ENDINGS = (".model", ".json", ".tiktoken", ".txt")
_CODE = sorted(name for name in TOKENIZER_FILES if name.endswith(".py"))
_WANTED = [
    *sorted(TOKENIZER_FILES - {*_CODE}),
    MODEL_CONFIG_FILE,
    "*.model",
    "*.tiktoken",
    TEKKEN_FILE,
    f"{TEMPLATE_FOLDER}/*.jinja",
]
# The files whose absence would silently give another tokenizer. A repo has at most one of the last group.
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


class HubPlace(NamedTuple):
    """The parts of OWNER/NAME@REVISION/SUB/FOLDER. The last two may be left out."""

    repo: str
    revision: str | None
    subfolder: str

    @classmethod
    def parse(cls, name: str) -> "HubPlace | None":
        found = _HUB_ID.fullmatch(name)
        revision = found and found["revision"] and unquote(found["revision"])
        return cls(found["repo"], revision, found["subfolder"].strip("/")) if found else None


def locate(source: Source, *, with_code: bool = False, **hub_options: Any) -> Path:
    """A local path wins. For a Hub id, only the tokenizer's files are fetched, into the Hub's cache."""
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
        with suppress(Exception):  # only the advice depends on it
            revision = place.revision or options.get("revision")
            files = list_repo_files(place.repo, revision=revision, token=options.get("token"))
    marks = (CONFIG_FILE, JSON_FILE, MODEL_FILE)
    root = name.rstrip("/").removesuffix(place.subfolder).rstrip("/")
    found = sorted({f"{root}/{file}".rpartition("/")[0] for file in files if file.split("/")[-1] in marks})
    if found or place.subfolder:
        cure = f"Pass {' or '.join(found[:5])}." if found else "Check the subfolder's name."
        raise TokextError(f"{name}: the Hub has no tokenizer there. {cure}")


def commit_of(folder: Path) -> str:
    """The commit of a folder that `fetch` returned. The cache names a repo's folder after it."""
    return next(path.name for path in (folder, *folder.parents) if path.parent.name == "snapshots")


def fetch(
    name: str, wanted: list[str], ignored: str, deciding: Sequence[Sequence[str]], **options: Any
) -> Path:
    """The cache's folder for the Hub id `name`, with the files that match `wanted` and not `ignored`.

    When the Hub does not answer, the client returns whatever its cache holds. That is accepted only if the
    cache has, or knows that the repo lacks, one file of each group in `deciding`.
    """
    from huggingface_hub import errors, snapshot_download

    repo, revision, subfolder = HubPlace.parse(name) or (name, None, "")
    options["revision"] = options.get("revision") or revision
    prefix = f"{subfolder}/" if subfolder else ""
    allowed = [prefix + pattern for pattern in wanted]
    try:
        root = Path(
            snapshot_download(repo, allow_patterns=allowed, ignore_patterns=prefix + ignored, **options)
        )
        _confirm(repo, root, [[prefix + file for file in files] for files in deciding], options)
        return root / subfolder
    except TokextError:
        raise
    except errors.GatedRepoError:
        cause = f"the Hub keeps it gated. Accept its terms there, and {LOGIN}."
    except errors.RevisionNotFoundError:
        cause = f"the Hub's {repo} has no revision {options['revision']}. Name a branch, a tag or a commit."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = f"the Hub has no such repository. Check the name; for a private one, {LOGIN}."
    except Exception as error:  # the HTTP library, and so its errors, differ between releases
        cause = f"the Hub's cache has no whole copy: {_why(error, repo)}"
    raise TokextError(f"{name}: no such file or folder, and {cause}")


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

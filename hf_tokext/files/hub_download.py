"""Fetches some files of a Hub repo into the Hub's cache, and makes sure that none is missing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..errors import TokextError
from .hub_errors import LOGIN, explain, failed_request, status_of

_HUB_ID = re.compile(
    r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>refs/(pr|convert)/[\w.-]+|[\w.%+-]+))?"
    r"(?P<subfolder>(/\w[\w.-]*)*)/?",
    re.ASCII,
)


class _CommitNotListed(Exception):
    pass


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


def commit_of(folder: Path) -> str:
    """The commit of a folder that `fetch` returned. The cache names a repo's folder after it."""
    return next(path.name for path in (folder, *folder.parents) if path.parent.name == "snapshots")


def fetch(
    name: str,
    wanted: list[str],
    ignored: str,
    deciding: Sequence[Sequence[str]],
    commit: str | None = None,
    **options: Any,
) -> Path:
    """The cache's folder for the Hub id `name`, with the files that match `wanted` and not `ignored`.

    When the Hub does not answer, the client returns whatever its cache holds. That is accepted only if the
    cache has, or knows that the repo lacks, one file of each group in `deciding`. `commit` is that of an
    earlier fetch, whose folder is then added to.
    """
    from huggingface_hub import errors, snapshot_download

    repo, revision, subfolder = HubPlace.parse(name) or (name, None, "")
    options["revision"] = options.get("revision") or revision
    prefix = f"{subfolder}/" if subfolder else ""
    patterns: dict[str, Any] = {
        "allow_patterns": [prefix + pattern for pattern in wanted],
        "ignore_patterns": prefix + ignored,
    }
    try:
        try:
            pinned: dict[str, Any] = options | {"revision": commit or options["revision"]}
            root = Path(snapshot_download(repo, **patterns, **pinned))
            _confirm(repo, root, [[prefix + file for file in files] for files in deciding], options)
        except (errors.LocalEntryNotFoundError, _CommitNotListed) as error:
            if status_of(failed_request(error)) != 404:
                raise
            root = _fetch_by_branch(repo, patterns, commit, options)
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


def _fetch_by_branch(
    repo: str, patterns: dict[str, Any], commit: str | None, options: dict[str, Any]
) -> Path:
    """For a mirror that lists the files of a branch but not those of a commit, as a snapshot needs."""
    import huggingface_hub as hub
    from huggingface_hub.utils import filter_repo_objects

    branch = {"revision": options["revision"], "token": options.get("token")}
    pinned: dict[str, Any] = options | {"revision": commit or hub.model_info(repo, **branch).sha}
    files = hub.list_repo_files(repo, **branch)
    # Even if nothing is wanted, one file is fetched, since its path tells the folder.
    for file in list(filter_repo_objects(files, **patterns)) or [min(files, key=len)]:
        path = Path(hub.hf_hub_download(repo, file, **pinned))
    return path.parents[file.count("/")]


def _confirm(repo: str, folder: Path, deciding: Sequence[Sequence[str]], options: dict[str, Any]) -> None:
    import huggingface_hub as hub

    # The cache names the folder after its commit.
    place: dict[str, Any] = {"revision": folder.name, "cache_dir": options.get("cache_dir")}
    # Newer clients keep the repo's list of files, and have already compared the folder with it.
    if hasattr(hub, "get_cached_repo_tree"):
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            hub.get_cached_repo_tree(repo, **place)
            return
    if not options.get("local_files_only"):
        try:
            hub.list_repo_files(repo, revision=folder.name, token=options.get("token"))
        except Exception as error:  # Where the Hub is merely down, the cache is judged below.
            if status_of(error) == 404:
                raise _CommitNotListed from error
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

"""Downloads files of a Hub repo into the Hub's cache, retries requests, and explains the Hub's errors."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from .errors import TokextError

T = TypeVar("T")

#: The seconds to wait before each retry.
WAITS = (1.0, 2.0, 4.0)
LOGIN = "run `hf auth login` or set HF_TOKEN"


def status_of(error: BaseException) -> int | None:
    if isinstance(error, json.JSONDecodeError):
        # huggingface-hub parses some responses before it checks their status, and an error page is not JSON.
        return 502
    return getattr(getattr(error, "response", None), "status_code", None)


def is_network_fault(error: BaseException) -> bool:
    # Classes are compared by name, since releases of huggingface-hub use requests, httpx or httpx2.
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(
        names & {"TransportError", "ConnectionError", "Timeout", "TimeoutError", "ChunkedEncodingError"}
    )


def is_transient(error: BaseException) -> bool:
    return is_network_fault(error) or status_of(error) in (408, 429, 500, 502, 503, 504)


def failed_request(error: BaseException) -> BaseException:
    """Returns the HTTP or network error among the causes of `error`, or else `error` itself.

    The libraries wrap a failed upload in a RuntimeError, and report a failed download as a missing file.
    """
    inner: BaseException | None = error
    while inner is not None and not (status_of(inner) or is_network_fault(inner)):
        inner = inner.__cause__ or inner.__context__
    return inner or error


def retried(call: Callable[[], T], when: Callable[[Exception], bool] = is_transient) -> T:
    for wait in WAITS:
        try:
            return call()
        except Exception as error:
            if not when(error):
                raise
        time.sleep(wait)
    return call()


def explain(error: BaseException, repo: str, *, writing: bool = True) -> str | None:
    """Returns a sentence with the cause and the fix for a Hub error, or None for any other error."""
    from huggingface_hub import constants
    from huggingface_hub.errors import OfflineModeIsEnabled

    error = failed_request(error)
    status = status_of(error)
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set. Unset it to reach the Hub."
    if status == 401:
        return f"the Hub did not accept your token (401). It may have expired: {LOGIN}."
    if status == 403 and writing:
        return f"your token may not write there (403). Use one with write access to {repo.split('/')[0]}."
    if status == 412:
        return "someone else committed to it meanwhile (412). Look at their change, then push again."
    if status == 429:
        return "the Hub is limiting your requests (429). Wait a few minutes and try again."
    if status and status >= 500:
        return f"the Hub is unavailable ({status}). Try again in a few minutes."
    if status:
        said = " ".join(str(getattr(error, "server_message", None) or "no reason given").split())
        return f"the Hub refused ({status}): {said.rstrip('.')}."
    if is_network_fault(error):
        return f"cannot connect to {constants.ENDPOINT}. Check your network, proxy and HF_ENDPOINT."
    return None


@contextmanager
def explained(repo: str, outcome: str = "") -> Iterator[None]:
    """Turns the Hub's errors into TokextError. `outcome` tells the user what state the repo is in."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TokextError) or (sentence := explain(error, repo)) is None:
            raise
        raise TokextError(f"{repo}: {sentence} {outcome}".rstrip()) from None


_HUB_ID = re.compile(
    r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>refs/(pr|convert)/[\w.-]+|[\w.%+-]+))?"
    r"(?P<subfolder>(/\w[\w.-]*)*)/?",
    re.ASCII,
)


class _CommitNotListed(Exception):
    """The server, probably a mirror, cannot list the files of a commit."""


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
    """Returns the commit of a folder that `fetch` returned. The cache names a repo's folder after it."""
    return next(path.name for path in (folder, *folder.parents) if path.parent.name == "snapshots")


def fetch(
    name: str,
    wanted: list[str],
    ignored: str,
    deciding: Sequence[Sequence[str]],
    commit: str | None = None,
    **options: Any,
) -> Path:
    """Returns the cache's folder for the Hub id `name`, with the files that match `wanted` and not `ignored`.

    If the Hub does not answer, huggingface-hub returns whatever its cache holds. That is accepted only if,
    for each group of files in `deciding`, the cache has one of them or knows that the repo lacks it. `commit`
    pins the revision of an earlier fetch, so that the files land in the same folder.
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
    """Downloads from a mirror that lists the files of a branch, but not those of a commit."""
    import huggingface_hub as hub
    from huggingface_hub.utils import filter_repo_objects

    branch = {"revision": options["revision"], "token": options.get("token")}
    pinned: dict[str, Any] = options | {"revision": commit or hub.model_info(repo, **branch).sha}
    files = hub.list_repo_files(repo, **branch)
    # Even if no file matches, fetch one, since its path reveals the cache folder.
    for file in list(filter_repo_objects(files, **patterns)) or [min(files, key=len)]:
        path = Path(hub.hf_hub_download(repo, file, **pinned))
    return path.parents[file.count("/")]


def _confirm(repo: str, folder: Path, deciding: Sequence[Sequence[str]], options: dict[str, Any]) -> None:
    """Raises unless the cached `folder` is known to be complete, as `fetch` describes."""
    import huggingface_hub as hub

    # The cache names the folder after its commit.
    place: dict[str, Any] = {"revision": folder.name, "cache_dir": options.get("cache_dir")}
    # Newer releases of huggingface-hub cache the repo's list of files, and have already checked the folder
    # against it.
    if hasattr(hub, "get_cached_repo_tree"):
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            hub.get_cached_repo_tree(repo, **place)
            return
    if not options.get("local_files_only"):
        try:
            hub.list_repo_files(repo, revision=folder.name, token=options.get("token"))
        except Exception as error:  # If the Hub is only down, the loop below checks the cache.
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
                continue  # The cache now records that the file is absent.


def _why(error: Exception, repo: str) -> str:
    said = getattr(error, "strerror", None) or type(error).__name__
    return (
        explain(error, repo, writing=False)
        or f"the download failed ({said}). Check the connection and the disk."
    )

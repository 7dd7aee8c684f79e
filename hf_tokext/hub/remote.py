"""One revision of one repo: reading it, and changing it atomically. Retries are in downloads.py."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import (
    BadRequestError,
    HfHubHTTPError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
    SafetensorsParsingError,
)
from huggingface_hub.utils import filter_repo_objects

from ..downloads import explain, explained, is_transient, retried, status_of
from ..errors import TokextError, one_line
from ..files.reading import file_hash

UNCHANGED = "Nothing was changed."
_TIMEOUT = 30


class _MayHaveArrived(TokextError):
    """Raised if a commit request failed and it is unknown whether the Hub made the commit."""


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit. `files` maps each path to git's id or, for a large file, its SHA-256."""

    commit: str
    private: bool
    files: Mapping[str, str]

    def holds(self, name: str, path: Path) -> bool:
        held = self.files.get(name)
        return held is not None and held == file_hash(path, git=len(held) == 40)


class Remote:
    def __init__(self, repo: str, revision: str | None) -> None:
        self.api = HfApi(library_name="hf-tokext")
        with explained(repo, UNCHANGED):
            self.repo = repo if "/" in repo else f"{retried(self.api.whoami)['name']}/{repo}"
            self.revision = revision
            #: The branch's last commit, or main's if the branch is missing. None if the repo is missing.
            self.head = self._snapshot(revision)
            self.branch_exists = self.head is not None or revision in (None, "main")
            if self.head is None and revision:
                self.head = self._snapshot(None)

    @property
    def url(self) -> str:
        return f"{self.api.endpoint}/{self.repo}"

    def read(self, name: str, commit: str, folder: str) -> Path:
        """Downloads into a fresh cache, so that the file is the Hub's copy and never an older one."""
        return Path(
            retried(lambda: self.api.hf_hub_download(self.repo, name, revision=commit, cache_dir=folder))
        )

    def mirror(self, folder: Path, wanted: Iterable[str], local: Mapping[str, Path]) -> None:
        """Copies the repo's files that match `wanted` into `folder`. Each other file is created empty.

        A file that equals the one of its name in `local` is taken from there.
        """
        if self.head is None:
            return
        held = [name for name in self.head.files if name.count("/") < 2 and ".." not in name.split("/")]
        fetched = set(filter_repo_objects(held, allow_patterns=list(wanted)))
        with explained(self.repo, UNCHANGED), tempfile.TemporaryDirectory() as cache:
            for name in held:
                (folder / name).parent.mkdir(exist_ok=True)
                if name not in fetched:
                    (folder / name).touch()
                elif name in local and self.head.holds(name, local[name]):
                    shutil.copyfile(local[name], folder / name)
                else:
                    shutil.copyfile(self.read(name, self.head.commit, cache), folder / name)

    def shapes(self, file: str) -> dict[str, tuple[int, ...]]:
        """Returns the tensors of a safetensors file, from its header alone. Empty if that is invalid."""
        commit = self.head.commit if self.head else None
        with explained(self.repo, UNCHANGED), suppress(SafetensorsParsingError):
            header = retried(
                lambda: self.api.parse_safetensors_file_metadata(self.repo, file, revision=commit)
            )
            return {name: tuple(tensor.shape) for name, tensor in header.tensors.items()}
        return {}

    def commit(
        self, add: Mapping[str, Path], remove: Sequence[str], *, message: str, private: bool, create_pr: bool
    ) -> tuple[str, str]:
        """Returns the commit and its page. If it fails, a repo or branch that was made for it is removed."""
        with self._prepared(private) as parent:
            additions = [CommitOperationAdd(name, str(path)) for name, path in add.items()]
            self._upload(additions, create_pr)
            operations = [*additions, *(CommitOperationDelete(name, is_folder=False) for name in remove)]

            def send() -> tuple[str, str]:
                info = self.api.create_commit(
                    self.repo,
                    operations,  # type: ignore[arg-type]
                    commit_message=message,
                    revision=self.revision,
                    create_pr=create_pr,
                    parent_commit=parent,
                )
                return info.oid, info.pr_url or info.commit_url

            try:
                # A retry is safe on a branch, because the request names its parent commit. With create_pr, it
                # could open a second pull request.
                return retried(send, (lambda error: status_of(error) == 429) if create_pr else is_transient)
            except Exception as error:
                if commit := self._commit_despite(error, add, remove, create_pr):
                    return commit, f"{self.url}/commit/{commit}"
                raise

    def branch(self) -> str:
        """Makes the missing branch, with no commit of its own, and returns its head."""
        with self._prepared(private=False) as head:
            return head

    def verify(
        self, commit: str, files: Mapping[str, Path], download: Sequence[str], gone: Sequence[str]
    ) -> None:
        """Compares the commit with `files`. Those not in `download` are compared by the Hub's hash."""
        outcome = f"Commit {commit[:7]} was made, but could not be compared: push again to compare it."
        with explained(self.repo, outcome), tempfile.TemporaryDirectory() as cache:
            there = self._snapshot(commit) or Snapshot(commit, False, {})
            wrong = [name for name in gone if name in there.files] + [
                name
                for name, path in files.items()
                if not there.holds(name, path)
                or (name in download and file_hash(self.read(name, commit, cache)) != file_hash(path))
            ]
        if wrong:
            raise TokextError(
                f"{self.repo}: commit {commit[:7]} differs from the folder in {', '.join(wrong)}. "
                "Check the repo's .gitignore and .gitattributes, then push again."
            )

    def _upload(self, additions: list[CommitOperationAdd], create_pr: bool) -> None:
        """Uploads large files before the commit, because huggingface-hub retries this step itself."""
        try:
            self.api.preupload_lfs_files(
                self.repo, additions, revision=self.revision, create_pr=create_pr, free_memory=False
            )
        except (RuntimeError, OSError) as error:
            # Xet transfers run outside the HTTP client, so their errors carry no status.
            reason = f"an upload failed ({one_line(error)}). Try again."
            raise TokextError(f"{self.repo}: {explain(error, self.repo) or reason}") from None

    def _snapshot(self, revision: str | None) -> Snapshot | None:
        try:
            info = retried(lambda: self.api.model_info(self.repo, revision=revision, timeout=_TIMEOUT))
        except (RepositoryNotFoundError, RevisionNotFoundError):
            return None
        tree = retried(lambda: list(self.api.list_repo_tree(self.repo, revision=info.sha, recursive=True)))
        files = {
            entry.path: entry.lfs.sha256 if entry.lfs else entry.blob_id
            for entry in tree
            if hasattr(entry, "blob_id") and hasattr(entry, "lfs")
        }
        return Snapshot(str(info.sha), bool(info.private), files)

    @contextmanager
    def _prepared(self, private: bool) -> Iterator[str]:
        """Makes the repo and the branch where they are missing, and yields the commit to build on.

        After a failure, it removes what it made, and appends the repo's resulting state to the error message.
        """
        made: Literal["repo", "branch"] | None = None
        try:
            with explained(self.repo):
                if self.head is None and self._create_repo(private):
                    made = "repo"
                assert self.head is not None
                start, branch = self.head.commit, self.revision or "main"
                if not self.branch_exists:
                    retried(
                        lambda: self.api.create_branch(
                            self.repo, branch=branch, revision=start, exist_ok=True
                        )
                    )
                    made = made or "branch"
                yield start
        except BaseException as error:
            is_left = made and not self._remove(made, start)
            if not isinstance(error, TokextError) or (isinstance(error, _MayHaveArrived) and not is_left):
                raise
            outcome = f"The new {made} was made, and is still there." if is_left else UNCHANGED
            raise TokextError(*error.args, f" {outcome}") from None

    def _create_repo(self, private: bool) -> bool:
        """Makes the repo and sets `head`. Returns whether it is certain that this push made it."""
        try:
            retried(lambda: self.api.create_repo(self.repo, private=private))
            is_ours = True
        except HfHubHTTPError as error:
            # 409: the repo exists. A request that we retried made it, or someone else did.
            if status_of(error) != 409:
                raise
            is_ours = False
        self.head = self._snapshot(None)
        if self.head is None or set(self.head.files) - {".gitattributes"} or private > self.head.private:
            raise TokextError(f"{self.repo}: the name is taken, by a repo that appeared just now.")
        return is_ours

    def _remove(self, made: Literal["repo", "branch"], start: str) -> bool:
        """Removes the repo or branch that this push made, but only if nothing was committed to it."""
        with suppress(Exception):
            heads = map(self._snapshot, {self.revision, None} if made == "repo" else {self.revision})
            if all(head is None or head.commit == start for head in heads):
                if made == "repo":
                    self.api.delete_repo(self.repo)
                else:
                    self.api.delete_branch(self.repo, branch=str(self.revision))
                return True
        return False

    def _commit_despite(
        self, error: Exception, add: Mapping[str, Path], remove: Sequence[str], create_pr: bool
    ) -> str | None:
        """Returns the commit if the Hub made it although the request failed, and None if it did not."""
        # Before committing, huggingface-hub decodes README.md and has the Hub validate its metadata. These
        # are the errors of that step.
        if isinstance(error, UnicodeError) or isinstance(error.__cause__, BadRequestError):
            raise TokextError(f"README.md is no valid model card ({one_line(error)}).") from None
        sentence = explain(error, self.repo)
        if create_pr and is_transient(error):
            raise _MayHaveArrived(f"{self.repo}: {sentence} First see whether the pull request was opened.")
        if sentence is None or create_pr or status_of(error) in (401, 403, 429):
            return None
        try:
            head = self._snapshot(self.revision)
        except Exception:
            cure = "The commit may have arrived: push again to find out."
            raise _MayHaveArrived(f"{self.repo}: {sentence} {cure}") from None
        has_arrived = head and all(map(head.holds, add, add.values())) and not head.files.keys() & remove
        return head.commit if head and has_arrived else None

"""One revision of one repo: reading it, and changing it atomically. Retries are in downloads.py."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import (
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
            #: The revision, or the commit that it would start from. None if there is no repo.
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
        """Copies the files that match `wanted` into `folder`, and stands an empty file in for each other one.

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
        """Returns the tensors of a safetensors file, from its header alone. Empty if it is no such file."""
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
        with ExitStack() as undo:
            with explained(self.repo, UNCHANGED):
                parent = self._prepare(private, undo)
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
                # Naming the parent makes a second try safe on a branch. It could open a second pull request.
                return retried(send, (lambda error: status_of(error) == 429) if create_pr else is_transient)
            except Exception as error:
                return self._after_failure(error, add, remove, create_pr)

    def branch(self) -> str:
        """Makes the missing branch, with no commit of its own, and returns its head."""
        with explained(self.repo, UNCHANGED), ExitStack() as undo:
            return self._prepare(False, undo)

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
        """Uploads large files before the commit, because the client retries this step itself."""
        try:
            self.api.preupload_lfs_files(
                self.repo, additions, revision=self.revision, create_pr=create_pr, free_memory=False
            )
        except (RuntimeError, OSError) as error:
            # Xet transfers run outside the HTTP client, so their errors carry no status.
            reason = f"an upload failed ({one_line(error)}). Try again."
            raise TokextError(f"{self.repo}: {explain(error, self.repo) or reason} {UNCHANGED}") from None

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

    def _prepare(self, private: bool, undo: ExitStack) -> str:
        """Makes the repo and the branch where they are missing, and returns the commit to build on."""
        api, repo, branch = self.api, self.repo, self.revision or "main"
        made = False
        if self.head is None:
            try:
                retried(lambda: api.create_repo(repo, private=private))
                made = True
            except HfHubHTTPError as error:
                # 409: a retried request or someone else made the repo. It may not be ours to remove.
                if status_of(error) != 409:
                    raise
            self.head = self._snapshot(None)
            if self.head is None or set(self.head.files) - {".gitattributes"} or private > self.head.private:
                raise TokextError(f"{repo}: the name is taken, by a repo that appeared just now. {UNCHANGED}")
        start = self.head.commit
        if made:
            undo.enter_context(self._undone_on_failure(start, whole=True))
        if not self.branch_exists:
            retried(lambda: api.create_branch(repo, branch=branch, revision=start, exist_ok=True))
            if not made:
                undo.enter_context(self._undone_on_failure(start, whole=False))
        return start

    @contextmanager
    def _undone_on_failure(self, start: str, *, whole: bool) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self._remove(start, whole=whole) or not isinstance(error, TokextError):
                raise
            kept = f"The new {'repo' if whole else 'branch'} was made, and is still there."
            raise TokextError(f"{error.message.removesuffix(UNCHANGED).rstrip()} {kept}") from None

    def _remove(self, start: str, *, whole: bool) -> bool:
        """Removes the repo or branch that this push made, but only if nothing was committed to it."""
        with suppress(Exception):
            heads = map(self._snapshot, {self.revision, None} if whole else {self.revision})
            if all(head is None or head.commit == start for head in heads):
                if whole:
                    self.api.delete_repo(self.repo)
                else:
                    self.api.delete_branch(self.repo, branch=str(self.revision))
                return True
        return False

    def _after_failure(
        self, error: Exception, add: Mapping[str, Path], remove: Sequence[str], create_pr: bool
    ) -> tuple[str, str]:
        """Returns the commit if it arrived although its answer was lost, and otherwise raises."""
        sentence = explain(error, self.repo)
        if sentence is None:
            if isinstance(error, UnicodeError) or (isinstance(error, ValueError) and "README" in str(error)):
                reason = one_line(error)
                raise TokextError(f"README.md is no valid model card ({reason}). {UNCHANGED}") from None
            raise error
        if create_pr and is_transient(error):
            raise TokextError(f"{self.repo}: {sentence} First see whether the pull request was opened.")
        if not create_pr and status_of(error) not in (401, 403, 429):
            with explained(self.repo, "The commit may have arrived: push again to find out."):
                head = self._snapshot(self.revision)
            if head and all(map(head.holds, add, add.values())) and not head.files.keys() & remove:
                return head.commit, f"{self.url}/commit/{head.commit}"
        raise TokextError(f"{self.repo}: {sentence} {UNCHANGED}") from None

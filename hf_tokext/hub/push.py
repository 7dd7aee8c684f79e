"""Puts a checked tokenizer folder on the Hub in one commit."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from ..checkpoints.files import (
    ADAPTER_FILE,
    COMPANIONS,
    GENERATION_FILE,
    INDEX,
    LICENCES,
    MODEL_CONFIG_FILE,
    MODULES_FILE,
    PROCESSOR_FILES,
    PROCESSOR_TEMPLATE_FILE,
    TEMPLATE_FOLDER,
    TOKENIZER_FILES,
    foreign_tokenizer_files,
    foreign_weight_files,
    matching,
    model_files,
    read_modules,
    shard_names,
    tokenizer_files,
    weight_files,
)
from ..checkpoints.model import Checkpoint, Mismatch
from ..checkpoints.weights import EMBEDDING, SAFE, Shapes
from ..downloads import LOGIN
from ..errors import Message, Option, TokextError
from ..files.reading import peek_json
from ..formats.ranks import TEKKEN_FILE
from ..inspecting.check import check
from ..progress import Progress, as_progress, silent
from ..reading.read import read_vocabulary
from ..runtime.tokenizer.saving import TEMPLATE_FILE
from ..runtime.tokenizer.settings import CONFIG_FILE
from ..summaries import Result, note_lines
from ..vocabulary import Vocabulary
from ..writing.inspection import Inspection
from ..writing.weights import (
    adapt_command,
    model_fault,
    outranking_fault,
    tokenizer_beside,
    trained_vocabulary,
)
from .card import model_card
from .remote import UNCHANGED, Remote

CARD = "README.md"
_WITH_MODEL, _PRIVATE = Option("with_model", True), Option("private", True)
#: The files of a repo that decide how its tokenizer loads, and which ids its weights were trained for.
_DECIDING = (
    *TOKENIZER_FILES,
    MODEL_CONFIG_FILE,
    GENERATION_FILE,
    ADAPTER_FILE,
    TEKKEN_FILE,
    f"*{INDEX}",
    f"{TEMPLATE_FOLDER}/*.jinja",
    *("*.model", "*.tiktoken", "tokenization_*.py"),
)
#: The files that a sentence-transformers module keeps in its subfolder.
_MODULE_FILES = (MODEL_CONFIG_FILE, "model.safetensors", "pytorch_model.bin")
#: A model card or a licence that the repo already has is never replaced.
_KEPT = re.compile(r"README\.md|.*LICEN[CS]E.*|NOTICE.*|USE_POLICY.*")


@dataclass(frozen=True)
class Pushed(Result):
    """What a push to `repo` did, or would do: its `commit` (None after a dry run), `url` and `notes`.

    `new_repo` says that the repo did not exist, and `private` that it is private. Each file was `added`,
    `replaced`, `removed` or `unchanged` there, or `left_out` of the push.
    """

    repo: str
    url: str
    commit: str | None
    new_repo: bool
    private: bool
    added: tuple[str, ...]
    replaced: tuple[str, ...]
    removed: tuple[str, ...]
    unchanged: tuple[str, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[str]:
        dry_run = self.commit is None
        has_weights = any(name.endswith((".safetensors", ".bin")) for name in self.left_out)
        for label, names in {
            "Would add" if dry_run else "Added": self.added,
            "Would replace" if dry_run else "Replaced": self.replaced,
            "Would remove" if dry_run else "Removed": self.removed,
            "Already there": self.unchanged,
            "Left out (--with-model uploads weights)" if has_weights else "Left out": self.left_out,
        }.items():
            if names:
                yield f"{label}: {', '.join(names)}"
        yield from note_lines(self.notes)
        place = (
            f"the {'new ' if self.new_repo else ''}{'private' if self.private else 'public'} repo {self.repo}"
        )
        if dry_run:
            yield f"Dry run: nothing was sent to {place}."
        elif self.added or self.replaced or self.removed:
            yield f"Pushed to {place}, downloaded again and compared: {self.url}"
        else:
            yield f"Nothing to push: {place} is up to date."


def push(
    folder: str | os.PathLike[str],
    repo: str,
    *,
    private: bool = False,
    public: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    with_model: bool = False,
    progress: Progress | bool = silent,
) -> Pushed:
    """Check a tokenizer folder, put it on the Hub in one commit, and compare what arrived.

    It refuses to leave a tokenizer beside weights that were trained for other ids.

    Args:
        folder (DIR): A tokenizer folder.
        repo: OWNER/NAME, or a NAME in your own account.
        private: Refuse a repo that is public. A new repo is private anyway.
        public: Make a new repo public. An existing repo keeps its visibility.
        revision (BRANCH): The branch to commit to. It is made if it is missing.
        create_pr: Open a pull request instead of committing to the branch.
        dry_run: Only report what would change.
        with_model: Also upload the weights and config.json in the folder.

    Example:
        >>> hf_tokext.push("base", "me/my-tokenizer").url  # doctest: +SKIP
    """
    progress = as_progress(progress)
    path = Path(os.path.expanduser(folder))
    _refuse_bad_arguments(path, repo, dry_run)
    if private and public:
        raise TokextError(_PRIVATE, " and ", Option("public", True), " contradict each other. Pass one.")
    progress("Checking the folder", 0, None)
    for finding in check(path).findings:
        if finding.status == "fail":
            raise TokextError(f"{folder}: not pushed, since it failed its check. {finding.message}")
    model = _model_files(path) if with_model else {}
    others = [*tokenizer_files(path), *foreign_tokenizer_files(path), *matching(path, [CARD, *LICENCES])]
    files = dict(sorted((_named(path, others) | model).items()))

    progress("Reading the repo", 0, None)
    remote = Remote(repo, revision)
    held = remote.head.files if remote.head else {}
    _refuse_unsafe(remote, private, create_pr)
    with tempfile.TemporaryDirectory() as scratch:
        mirror = Path(scratch, "repo")
        mirror.mkdir()
        remote.mirror(mirror, _DECIDING, files)
        files = {name: file for name, file in files.items() if not (_KEPT.fullmatch(name) and name in held)}
        if CARD not in files and not held.keys() - {".gitattributes"}:
            files[CARD] = Path(scratch, CARD)
            files[CARD].write_bytes(model_card(path, remote.repo).encode())
        add = {
            name: file for name, file in files.items() if not (remote.head and remote.head.holds(name, file))
        }
        owned = _named(mirror, tokenizer_files(mirror)).keys()
        replaceable = {*owned, *_named(mirror, foreign_tokenizer_files(mirror)), *model}
        if strangers := sorted(add.keys() & held.keys() - replaceable):
            raise TokextError(
                f"{remote.repo}: push would replace its {', '.join(strangers)}, which is no part of its "
                f"tokenizer. Rename or delete that there, or push to a new repo. {UNCHANGED}"
            )
        stale = sorted(owned - files.keys())
        if held and (add or stale):
            progress("Checking the repo as it would be", 0, None)
            if fault := _Outcome(path, os.fspath(folder), remote, mirror, files, stale).fault():
                raise TokextError(f"{remote.repo}: not pushed, since ", *fault, f" {UNCHANGED}")
        logged_out = f"You are not logged in, so a private repo looks like a new one. To push, {LOGIN}."
        visible = (file.name for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
        plan = Pushed(
            repo=remote.repo,
            url=remote.url,
            commit=None,
            new_repo=remote.head is None,
            private=remote.head.private if remote.head else not public,
            added=tuple(sorted(add.keys() - held.keys())),
            replaced=tuple(sorted(add.keys() & held.keys())),
            removed=tuple(stale),
            unchanged=tuple(sorted(files.keys() - add.keys())),
            left_out=tuple(sorted(name for name in visible if name not in files)),
            notes=() if get_token() else (logged_out,),
        )
        if dry_run:
            return plan
        if remote.head and not add and not stale:
            return replace(plan, commit=remote.head.commit if remote.branch_exists else remote.branch())
        progress("Uploading", 0, None)
        message = f"Upload {'model and tokenizer' if model else 'tokenizer'} with hf-tokext"
        commit, url = remote.commit(add, stale, message=message, private=plan.private, create_pr=create_pr)
        progress("Comparing the commit", 0, None)
        remote.verify(commit, files, [*files.keys() - _named(path, weight_files(path))], stale)
    return replace(plan, commit=commit, url=url)


def _refuse_bad_arguments(folder: Path, repo: str, dry_run: bool) -> None:
    if not folder.is_dir():
        raise TokextError(f"{folder}: no such folder. The folder comes first, and the repo second.")
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise TokextError(
            f"{repo}: not a repo's name. Write OWNER/NAME, in letters, digits and -_."
        ) from None
    if not dry_run and not get_token():
        raise TokextError(f"{repo}: you are not logged in to the Hub: {LOGIN}. {UNCHANGED}")


def _refuse_unsafe(remote: Remote, private: bool, create_pr: bool) -> None:
    if create_pr and not remote.branch_exists:
        raise TokextError(
            f"{remote.repo}: no branch {remote.revision} for a pull request to go to. {UNCHANGED}"
        )
    if private and remote.head and not remote.head.private:
        raise TokextError(
            f"{remote.repo}: it exists and is public. Make it private on the Hub, or leave out ",
            _PRIVATE,
            f". {UNCHANGED}",
        )


def _named(folder: Path, paths: Collection[Path]) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _model_files(folder: Path) -> dict[str, Path]:
    """Lists what --with-model uploads: only what the model needs, since a folder may hold secrets."""
    weights = weight_files(folder)
    if not weights:
        raise TokextError(f"{folder}: holds no weights. Leave out ", _WITH_MODEL, ".")
    for index in (path for path in weights if path.name.endswith(INDEX)):
        if missing := [name for name in shard_names(index) if folder / name not in weights]:
            raise TokextError(f"{folder}: {index.name} lists {missing[0]}, which is not there. Put it back.")
    files = [*model_files(folder), *matching(folder, [MODULES_FILE, *COMPANIONS])]
    for module in read_modules(folder):
        files += matching(folder / module["path"], _MODULE_FILES) if module["path"] else []
    return _named(folder, files)


@dataclass(frozen=True)
class _Outcome:
    """Checks a repo as it would be after the push, with `files` added and the `stale` ones removed.

    `mirror` holds the repo as it is now. `shown` is `folder` as the user named it.
    """

    folder: Path
    shown: str
    remote: Remote
    mirror: Path
    files: Mapping[str, Path]
    stale: Collection[str]

    def fault(self) -> Message:
        """Says why the push must not be made, and what to do. It is empty if the push is safe."""
        new = read_vocabulary(self.folder, words=True)
        if fault := outranking_fault(self.mirror, new):
            return (f"{fault}. Delete it there, or push to a new repo.",)
        if message := self._weights_fault(new):
            return message
        fault = self._template_fault(new) or self._loading_fault(new)
        return (fault,) if fault else ()

    def _weights_fault(self, new: Vocabulary) -> Message:
        staying = [path.name for path in weight_files(self.mirror) if path.name not in self.files]
        if staying and self.files.keys() & _named(self.folder, weight_files(self.folder)):
            return (
                f"its {staying[0]} could be loaded in place of your weights, and push removes no weights. "
                "Delete it there, or push to a new repo.",
            )
        if not foreign_weight_files(self.mirror) and (not staying or self._has_our_weights()):
            return ()
        model = Checkpoint(self.mirror, self._shapes())
        cure: Message = ("Pass ", _WITH_MODEL, ", or push to a new repo.")
        if not staying:
            cure = (f"Delete its {foreign_weight_files(self.mirror)[0].name}, or push to a new repo.",)
        elif not weight_files(self.folder):
            adapt = adapt_command(self.remote.repo, self.shown, self.shown)
            cure = (f"Run {adapt}, and push that with ", _WITH_MODEL, ".")
        try:
            trained = trained_vocabulary(model, new)
        except Mismatch as mismatch:
            return f"the weights there would not suit the tokenizer: {mismatch} ", *cure
        # Some models ship with control tokens that only a larger model has rows for. If the repo's tokenizer
        # has those already, the push makes nothing worse.
        there = tokenizer_beside(Checkpoint(self.mirror), new.conventions.family)
        controls = {token.id for token in new.added if token.special}
        excused = controls if there is not None and len(there) == len(new) else set()
        if excused.issuperset(range(len(trained), len(new))):
            return ()
        return f"the weights there know {len(trained):,} tokens, and the tokenizer has {len(new):,}. ", *cure

    def _has_our_weights(self) -> bool:
        """Says whether the repo's weights equal the folder's, which `check` has passed already."""
        ours, head = _named(self.folder, weight_files(self.folder)), self.remote.head
        same_names = ours.keys() == _named(self.mirror, weight_files(self.mirror)).keys()
        return bool(head and same_names and all(map(head.holds, ours, ours.values())))

    def _shapes(self) -> Shapes:
        """Returns the shapes in the repo's file that holds the embedding."""
        homes = peek_json(self.mirror / (SAFE + INDEX)).get("weight_map") or {}
        names = {SAFE, *(file for tensor, file in homes.items() if EMBEDDING.fullmatch(tensor))}
        present = (path.name for path in weight_files(self.mirror) if path.name in names)
        return {tensor: shape for name in present for tensor, shape in self.remote.shapes(name).items()}

    def _template_fault(self, new: Vocabulary) -> str | None:
        files = matching(self.mirror, [TEMPLATE_FILE, f"{TEMPLATE_FOLDER}/*.jinja"])
        has_one = peek_json(self.mirror / CONFIG_FILE).get("chat_template") or any(
            f.read_bytes() for f in files
        )
        processor_files = {TEMPLATE_FILE, PROCESSOR_TEMPLATE_FILE}
        has_processor = matching(self.mirror, [PROCESSOR_FILES]) and processor_files.intersection(self.stale)
        if has_processor and processor_files.isdisjoint(self.files):
            return (
                "the repo's processor would lose its chat template. Copy the repo's "
                f"{has_processor.pop()} into {self.shown}."
            )
        if has_one and not new.conventions.config.get("chat_template"):
            return (
                "the repo would lose its chat template, which the folder lacks. Give the folder one with "
                "`hf-tokext edit --chat-template`, or delete the repo's first."
            )
        return None

    def _loading_fault(self, new: Vocabulary) -> str | None:
        """Checks `mirror` with our files in it, since its config.json can choose a class with other ids."""
        if MODEL_CONFIG_FILE in self.files or not peek_json(self.mirror / MODEL_CONFIG_FILE):
            return None
        for name in self.stale:
            (self.mirror / name).unlink()
        for name, file in self.files.items():
            (self.mirror / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, self.mirror / name)
        prefix = f"beside the repo's {MODEL_CONFIG_FILE} the tokenizer fails its check:"
        try:
            findings = Inspection(self.mirror, new, self.mirror, is_staged=False).findings()
            cause = next((finding.message for finding in findings if finding.status == "fail"), None)
        except TokextError as error:
            cause = error.message
        if cause:
            return (
                f"{prefix} {cause.replace(str(self.mirror), self.remote.repo)} Put a copy of that file into "
                f"{self.shown}, and convert it in place; or push to a new repo."
            )
        # The weights were checked earlier. If the repo has none, its config.json still declares a vocabulary
        # size and stop tokens.
        if not weight_files(self.mirror) and (fault := model_fault(Checkpoint(self.mirror), new, self.shown)):
            return f"{prefix} {fault.cause} Delete that file there, or push to a new repo."
        return None

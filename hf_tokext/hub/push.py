"""Puts a checked tokenizer folder on the Hub in one commit."""

import os
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from ..errors import TokextError
from ..files.hub_errors import LOGIN, explained
from ..files.reading import read_json
from ..folders.check import check
from ..folders.filenames import (
    CODE_FILES,
    CURVE_FILE,
    ID_MAP_FILE,
    MODEL_CONFIG_FILE,
    PROVENANCE_FILE,
    TEMPLATE_FOLDER,
    TOKENIZER_FILES,
    WORD_CODE_FILES,
    declared_rows,
)
from ..folders.own_files import own_tokenizer_files
from ..folders.portability import code_slots
from ..folders.read import read_vocabulary
from ..progress import Progress, silent
from ..runtime.tokenizer.saving import OVERRULING_FILES
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY, JSON_FILE, MODEL_FILE, WORDS_FILE
from .card import model_card
from .remote import UNCHANGED, Remote

CARD = "README.md"
_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?")
_MODEL_FILES = re.compile(
    r"(generation_|adapter_|\w*processor_|sentence_\w+_|audio_tokenizer_)?config\.json"
    r"|(modules|normalizer|chat_template|config_sentence_transformers)\.json"
    r"|(modeling_|configuration_|quantization)\w*\.py"
)
#: The files of sentence-transformers' modules, such as 1_Pooling/config.json.
_MODULE_FILES = ("[0-9]*_*/config.json", "[0-9]*_*/model.safetensors", "[0-9]*_*/pytorch_model.bin")
_VOCABULARIES = {"vocab.json", "merges.txt", "vocab.txt"}
_FOREIGN = re.compile(r"tokenization_\w+\.py|[^/]+\.(model|tiktoken)")
_CARD_AND_LICENCE = re.compile(r"README\.md|(MODEL_)?LICEN[CS]E(\.\w+)?|NOTICE(\.\w+)?")


@dataclass(frozen=True)
class Pushed:
    """What a push to `repo` did, or would do: its `commit` (None after a dry run), `url` and `notes`.

    `new_repo` says that the repo did not exist. Files were `added`, `removed` or `unchanged` there, or
    `left_out` of the push. `replaced` are those of `added` that the repo held with other contents.
    """

    repo: str
    url: str
    commit: str | None
    new_repo: bool
    added: tuple[str, ...]
    removed: tuple[str, ...]
    unchanged: tuple[str, ...]
    left_out: tuple[str, ...]
    notes: tuple[str, ...]
    replaced: tuple[str, ...] = ()


def push(
    folder: str | os.PathLike[str],
    repo: str,
    *,
    private: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    with_model: bool = False,
    progress: Progress = silent,
) -> Pushed:
    """Checks a tokenizer folder, uploads its files in one commit, and compares what arrived.

    Args:
        folder, repo: The folder, and OWNER/NAME or a NAME in your own account.
        private: Make a new repo private.
        revision: The branch to commit to. It is made if it is missing.
        create_pr: Open a pull request instead.
        dry_run: Only report what would change.
        with_model: Also upload the weights and config.json in the folder.
        progress: Called with the stage, the work done and the total.

    Example:
        >>> hf_tokext.push("base", "me/my-tokenizer", private=True).url  # doctest: +SKIP
    """
    if not isinstance(folder, str | os.PathLike):
        raise TokextError(
            f"push takes a folder, not {type(folder).__name__}. Save it with save_pretrained()."
        )
    path = Path(os.path.expanduser(folder))
    _refuse_bad_arguments(path, repo, dry_run)
    progress("Checking the folder", 0, None)
    for finding in check(path).findings:
        if finding.status == "fail":
            raise TokextError(f"{folder}: not pushed, since it failed its check. {finding.message}")
    files, model = _choose_files(path, with_model)

    progress("Reading the repo", 0, None)
    remote = Remote(repo, revision)
    held = remote.head.files if remote.head else {}
    _refuse_unsafe(remote, model, private, create_pr)
    with tempfile.TemporaryDirectory() as scratch:
        # A model card or a licence that the repo already has is never replaced.
        files = {
            name: file
            for name, file in files.items()
            if not (_CARD_AND_LICENCE.fullmatch(name) and name in held)
        }
        if CARD not in files and not held.keys() - {".gitattributes"}:
            files[CARD] = Path(scratch, CARD)
            files[CARD].write_bytes(model_card(path, remote.repo).encode())
        add = {
            name: file for name, file in files.items() if not (remote.head and remote.head.holds(name, file))
        }
        owned = _remote_tokenizer_files(remote, scratch)
        if others := sorted(add.keys() & held.keys() - owned - model):
            raise TokextError(
                f"{remote.repo}: push would replace its {', '.join(others)}, which is no part of its "
                f"tokenizer. Rename or delete that there, or push to a new repo. {UNCHANGED}"
            )
        # Remove only standard tokenizer files and chat templates. The model may need the tokenizer's other
        # files, such as a checkpoint's own code.
        stale = sorted(name for name in owned & (TOKENIZER_FILES | _templates(held)) if name not in files)
        plan = Pushed(
            repo=remote.repo,
            url=remote.url,
            commit=None,
            new_repo=remote.head is None,
            added=tuple(sorted(add)),
            removed=tuple(stale),
            unchanged=tuple(sorted(files.keys() - add.keys())),
            left_out=tuple(sorted(_visible_files(path) - files.keys())),
            notes=tuple(_notes(path, remote, files, scratch)),
            replaced=tuple(sorted(add.keys() & held.keys())),
        )
        if dry_run:
            return plan
        if remote.head and not add and not stale:
            if remote.branch_exists:
                return replace(plan, commit=remote.head.commit)
            return replace(plan, commit=remote.branch())
        progress("Uploading", 0, None)
        message = f"Upload {'model and tokenizer' if model else 'tokenizer'} with hf-tokext"
        commit, url = remote.commit(add, stale, message=message, private=private, create_pr=create_pr)
        progress("Comparing the commit", 0, None)
        remote.verify(commit, files, [name for name in files if not _WEIGHTS.fullmatch(name)], stale)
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


def _visible_files(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")}


def _templates(names: Collection[str]) -> set[str]:
    return {name for name in names if name.startswith(f"{TEMPLATE_FOLDER}/") and name.endswith(".jinja")}


def _remote_tokenizer_files(remote: Remote, scratch: str) -> set[str]:
    """The repo's files that belong to its tokenizer. A name such as vocab.txt does not prove that."""
    held = remote.head.files if remote.head else {}
    record = _remote_json(remote, PROVENANCE_FILE, scratch)
    config = _remote_json(remote, CONFIG_FILE, scratch)
    names = {CONFIG_FILE, JSON_FILE, MODEL_FILE, *OVERRULING_FILES, *_templates(held)}
    if "command" in record:
        names.add(PROVENANCE_FILE)
        if record["command"] == "tune":
            names.add(CURVE_FILE)
        if "old_to_new" in _remote_json(remote, ID_MAP_FILE, scratch):
            names.add(ID_MAP_FILE)
    if CONFIG_KEY in config:
        names |= {*WORD_CODE_FILES, WORDS_FILE} if "Word" in str(code_slots(config)) else {*CODE_FILES}
    elif "command" not in record and held.keys() & {CONFIG_FILE, JSON_FILE, MODEL_CONFIG_FILE}:
        names |= _VOCABULARIES | {name for name in held if _FOREIGN.fullmatch(name)}
        names |= {f"{str(slot).rpartition('.')[0]}.py" for slot in code_slots(config) if slot}
    return names & held.keys()


def _remote_json(remote: Remote, name: str, scratch: str) -> dict[str, Any]:
    """Empty where the repo has no such file, or an invalid one."""
    if remote.head and name in remote.head.files:
        with explained(remote.repo, UNCHANGED):
            file = remote.read(name, remote.head.commit, scratch)
        with suppress(TokextError):
            return read_json(file)
    return {}


def _choose_files(folder: Path, with_model: bool) -> tuple[dict[str, Path], set[str]]:
    """The files to upload, and the model's among them. Only known names: a folder may hold secrets."""
    visible = _visible_files(folder)
    model = {
        name for name in visible if with_model and (_WEIGHTS.fullmatch(name) or _MODEL_FILES.fullmatch(name))
    }
    if with_model and not any(map(_WEIGHTS.fullmatch, model)):
        raise TokextError(f"{folder}: holds no weights. Leave out --with-model.")
    if "modules.json" in model:
        model |= {path.relative_to(folder).as_posix() for each in _MODULE_FILES for path in folder.glob(each)}
    names = {path.relative_to(folder).as_posix() for path in own_tokenizer_files(folder)}
    names |= model | set(filter(_CARD_AND_LICENCE.fullmatch, visible))
    config = read_json(folder / CONFIG_FILE)
    if code_slots(config) and CONFIG_KEY not in config:
        # The tokenizer's code is not ours and could open any of these files, so upload them all.
        own = {name for name in visible if name.endswith((".py", ".model", ".tiktoken"))}
        names |= {name for name in own if not _MODEL_FILES.fullmatch(name)}
    return {name: folder / name for name in sorted(names)}, model


def _refuse_unsafe(remote: Remote, model: Collection[str], private: bool, create_pr: bool) -> None:
    if create_pr and not remote.branch_exists:
        raise TokextError(
            f"{remote.repo}: no branch {remote.revision} for a pull request to go to. {UNCHANGED}"
        )
    if remote.head is None:
        return
    if private and not remote.head.private:
        raise TokextError(
            f"{remote.repo}: it exists and is public. Make it private on the Hub, or leave out --private. "
            f"{UNCHANGED}"
        )
    others = sorted(name for name in remote.head.files if _WEIGHTS.fullmatch(name) and name not in model)
    if model and others:
        raise TokextError(
            f"{remote.repo}: its {others[0]} could be loaded in place of your weights, and push removes no "
            f"weights. Delete it there, or push to a new repo. {UNCHANGED}"
        )


def _notes(folder: Path, remote: Remote, files: Collection[str], scratch: str) -> list[str]:
    notes = []
    if not get_token():
        notes.append(f"You are not logged in, so a private repo looks like a new one. To push, {LOGIN}.")
    if remote.head and MODEL_CONFIG_FILE in remote.head.files and MODEL_CONFIG_FILE not in files:
        if not (config := _remote_json(remote, MODEL_CONFIG_FILE, scratch)):
            return [*notes, f"The repo's {MODEL_CONFIG_FILE} is not valid, so its size was not compared."]
        rows = declared_rows(config)
        if rows is not None and rows < (size := len(read_vocabulary(folder, words=True))):
            notes.append(
                f"The repo's model has {rows:,} rows and this tokenizer {size:,} tokens. "
                "Run `hf-tokext adapt`, and push its result with --with-model."
            )
    return notes

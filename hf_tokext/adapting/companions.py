"""The model folders that `adapt` reads and writes, with the code, licence and modules beside the weights."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path, PurePosixPath

from ..checkpoints.files import (
    COMPANIONS,
    GENERATION_FILE,
    INDEX,
    LICENCES,
    MODEL_CONFIG_FILE,
    MODULES_FILE,
    PROVENANCE_FILE,
    TEMPLATE_FOLDER,
    TOKENIZER_FILES,
    foreign_weight_files,
    matching,
    model_files,
    read_modules,
    tokenizer_files,
    visible_names,
    weight_files,
)
from ..checkpoints.model import Checkpoint, Mismatch
from ..checkpoints.weights import read_weights
from ..downloads import commit_of, fetch
from ..errors import OUTPUT, TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json, read_json
from ..reading.locate import Source, is_loaded, locate, source_name
from ..reading.read import read_vocabulary
from ..reading.source_classes import code_slots, needs_trust
from ..resizing.model_config import Renumbering
from ..resizing.weight_files import WeightFiles
from ..runtime.tokenizer.saving import config_bytes
from ..runtime.tokenizer.settings import CONFIG_FILE, CONFIG_KEY
from ..vocabulary import Vocabulary
from ..writing.processors import inherited_template, renamed_settings

#: The files that are copied beside the weights: the model's code, its licence and its processor's configs.
_COPIED = ("*.py", *LICENCES, *COMPANIONS)
_VOCABULARIES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "whitespacetokenizer_config.json")
_VOCABULARY_FILES = ("*.model", "*.tiktoken", "tokenizer.json", "tekken.json", "vocab.json", "vocab.txt")
#: A note names at most so many files.
_LISTED = 30


class ModelFolder:
    """A model on disk. `path` holds the weights and the tokenizer.

    That is `root` itself, except in older sentence-transformers models, which keep them in a subfolder.
    """

    def __init__(self, source: Source) -> None:
        """Finds the model. For a Hub id, this fetches the weights too, and in one format only."""
        if is_loaded(source):
            raise TokextError(
                f"{source_name(source)} is a tokenizer, not a model. Pass the model's folder or Hub id first."
            )
        if not isinstance(source, str | os.PathLike):
            raise TokextError(
                f"Expected a model's folder or Hub id, not {type(source).__name__}. "
                "Save a loaded model and its tokenizer with save_pretrained, and pass that folder."
            )
        self.shown, self.root = os.fspath(source), locate(source)
        if not self.root.is_dir():
            raise TokextError(f"{source}: a file, not a model. Pass the folder that holds its config.json.")
        self._on_hub = not os.path.exists(os.path.expanduser(source))
        # huggingface_hub warns if no pattern matches, so config.json, which every model has, is listed too.
        self._fetch([MODEL_CONFIG_FILE, GENERATION_FILE, MODULES_FILE, *_COPIED], "*/*", [[GENERATION_FILE]])
        self._modules = read_modules(self.root)
        folders = [PurePosixPath(module["path"]) for module in self._modules]
        if subfolders := [f"{folder}/*" for folder in folders if folder.parts]:
            self._fetch(subfolders, "*.onnx", [])
        self.path = self.root.joinpath(*folders[:1])
        self._later_modules = [folder for folder in folders[1:] if folder.parts]
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            whole = weights.replace("*", "")
            if self.path == self.root:
                self._fetch([weights, whole + INDEX], "*/*", [[whole, whole + INDEX]])
            if any(self.path.glob(weights)):
                break
        # Few models have modules.json, so it is looked for last: an error should name missing weights first.
        self._fetch([MODEL_CONFIG_FILE, MODULES_FILE], "*/*", [[MODULES_FILE]])

    def fetch(self, names: list[str]) -> None:
        """Downloads these further files of a model on the Hub, where it has them."""
        self._fetch([MODEL_CONFIG_FILE, *names], "*/*", [])

    def _fetch(self, wanted: list[str], ignored: str, deciding: list[list[str]]) -> None:
        if self._on_hub:
            fetch(self.shown, wanted, ignored, deciding, commit_of(self.root))

    def files(self, renumbering: Renumbering, new: Vocabulary) -> dict[str, bytes]:
        """Returns the files to write besides the weights, the tokenizer and the model's two configs."""
        files, renamed = {}, renamed_settings(self.path, new)
        if not new.conventions.processor_template:
            files.update(inherited_template(self.path, new))
        for name, path in self._copied().items():
            files[name] = config_bytes(renamed[name]) if name in renamed else path.read_bytes()
            if name.endswith(("processor_config.json", f"/{MODEL_CONFIG_FILE}")):
                document = renamed.get(name) or read_json(path)
                if (renumbered := renumbering.config(document, name)) != document:
                    files[name] = config_bytes(renumbered)
        if self._modules:
            files[MODULES_FILE] = (self.root / MODULES_FILE).read_bytes()
        if self.path != self.root:
            moved = [self._modules[0] | {"path": ""}, *self._modules[1:]]
            files[MODULES_FILE] = json.dumps(moved, indent=2).encode()
        return files

    def refuse_other_vocabularies(self, rows: int) -> None:
        """Raises if a later module depends on the tokens, since only the first module is adapted."""
        for name, path in self._copied().items():
            is_weights = "/" in name and path.suffix in (".safetensors", ".bin")
            if path.name in _VOCABULARIES or (is_weights and _has_size(path, rows)):
                raise TokextError(
                    f"{self.shown}: {name} depends on the vocabulary too, and adapt changes only the first "
                    "module. Adapt the transformer by itself, and build the other modules on the result."
                )

    def _copied(self) -> dict[str, Path]:
        paths = (path for folder in (self.root, self.path) for path in matching(folder, _COPIED))
        copied = {path.name: path for path in paths if not _is_tokenizers(path.name)}
        for folder in self._later_modules:
            copied |= {
                f"{folder}/{name}": self.root / folder / name for name in visible_names(self.root / folder)
            }
        return dict(sorted(copied.items()))

    def left_out(self, checkpoint: WeightFiles, written: Collection[str]) -> str | None:
        """Returns a note that names the source's files which were neither copied nor replaced."""
        first = self.path.relative_to(self.root).as_posix() + "/"
        replaced = {
            path.name for path in weight_files(self.path) if checkpoint.files[0].suffix in path.suffixes
        }
        names = (name.removeprefix(first) for name in self._all_names())
        lost = [n for n in names if n not in written and n not in replaced and not _is_tokenizers(n)]
        kept_folders = {name.partition("/")[0] for name in written}
        shown = sorted(
            {name if (top := name.partition("/")[0]) in (name, *kept_folders) else f"{top}/" for name in lost}
        )
        more = f", and {len(shown) - _LISTED:,} more" if len(shown) > _LISTED else ""
        return f"Not copied: {', '.join(shown[:_LISTED])}{more}." if shown else None

    def _all_names(self) -> list[str]:
        import huggingface_hub as hub

        names = list(visible_names(self.root))
        if self._on_hub:
            # If the Hub does not answer, only the files in the cache are listed.
            with suppress(Exception):
                names += hub.list_repo_files(self.shown, revision=self.root.name)
        return [name for name in names if not name.startswith(".")]


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in _VOCABULARY_FILES)


def own_vocabulary(folder: Path, shown: str, family: str | None) -> Vocabulary:
    """Returns the vocabulary that the weights were trained for, even if the tokenizer has changed since."""
    if not has_tokenizer(folder):
        raise TokextError(
            f"{shown}: has no tokenizer of its own, so nothing tells what its rows stand for. "
            "Copy the tokenizer.json or tokenizer.model that it was trained with into its folder."
        )
    model, vocabulary = Checkpoint(folder), read_vocabulary(folder, family=family)
    try:
        return vocabulary if model.is_adapter else model.trained_for(vocabulary)
    except Mismatch as mismatch:
        raise TokextError(f"{shown}: ", *mismatch.args) from None


def own_class(tokenizer: Path) -> str | None:
    """Returns the class of ours that a folder needs, if any. The writer keeps optional code by itself."""
    config = read_json(tokenizer / CONFIG_FILE)
    return (
        ("fast" if code_slots(config)[-1] else "exact")
        if CONFIG_KEY in config and needs_trust(config)
        else None
    )


def file_bytes(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _has_size(weights: Path, rows: int) -> bool:
    return any(rows in weight.shape for weight in read_weights([weights]).values())


def _is_tokenizers(name: str) -> bool:
    return name in TOKENIZER_FILES or name.startswith(("tokenization_", f"{TEMPLATE_FOLDER}/"))


class ModelOutput(FolderOutput):
    """The folder that `adapt` writes."""

    def __init__(
        self,
        target: str | os.PathLike[str],
        overwrite: bool,
        sources: Iterable[object],
        inputs: Iterable[object],
    ) -> None:
        super().__init__(
            target,
            "adapt",
            "a model or a tokenizer",
            _own_files,
            overwrite=overwrite,
            names=[MODEL_CONFIG_FILE, PROVENANCE_FILE],
            inputs=inputs,
            sources=sources,
        )
        if self.in_place:
            raise TokextError(
                f"{target}: is also a source, which adapt never changes. Choose another with ", OUTPUT, "."
            )

    def _prepare(self) -> None:
        if others := foreign_weight_files(self.path):
            raise TokextError(
                f"{self.name}: its {others[0].name} would not suit the new tokenizer. Choose another with ",
                OUTPUT,
                ".",
            )
        super()._prepare()

    def claim(self, companions: Mapping[str, bytes]) -> tuple[dict[str, bytes], dict[str, str]]:
        """Returns those of the model's other files that must be written, and their hashes."""
        old, files = self.check(()), {}
        for name, content in companions.items():
            present = self.path / name
            # An equal file of the user's can stay as it is.
            if name in old or not (present.is_file() and present.read_bytes() == content):
                files[name] = content
        self.check(files)
        return files, {name: sha256(content).hexdigest() for name, content in files.items()}


def _own_files(folder: Path) -> list[Path]:
    """Lists the tokenizer's files, the model's, and those that an earlier run copied, if unchanged."""
    copied = peek_json(folder / PROVENANCE_FILE).get("settings", {}).get("copied", {})
    own = [*tokenizer_files(folder), *model_files(folder)]
    for name, digest in copied.items():
        path = folder / name
        # The record can come with a downloaded folder, so its paths are not trusted.
        is_inside = path.parent.resolve() == folder / Path(name).parent and not Path(name).anchor
        if is_inside and path.is_file() and sha256(path.read_bytes()).hexdigest() == digest:
            own.append(path)
    return own

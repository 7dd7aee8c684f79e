"""The folder that `adapt` writes, and which of the files in it belong to a model."""

import os
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path

from ..errors import TokextError
from ..files.output import FolderOutput
from ..files.reading import peek_json
from ..folders.filenames import MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..folders.own_files import own_tokenizer_files
from .checkpoint import weight_files
from .companions import GENERATION_FILE


class ModelOutput(FolderOutput):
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
                f"{target}: is also a source, which adapt never changes. Choose another with -o."
            )

    def claim(self, companions: Mapping[str, bytes]) -> tuple[dict[str, bytes], dict[str, str]]:
        """Those of the model's other files that must be written, and their hashes for the provenance."""
        old, files = self.check(()), {}
        for name, content in companions.items():
            present = self.path / name
            # An equal file of the user's can stay as it is.
            if name in old or not (present.is_file() and present.read_bytes() == content):
                files[name] = content
        self.check(files)
        return files, {name: sha256(content).hexdigest() for name, content in files.items()}


def _own_files(folder: Path) -> list[Path]:
    """The weights, their configs, the code that those name, and what an earlier run copied, if unchanged."""
    config = peek_json(folder / MODEL_CONFIG_FILE)
    copied = peek_json(folder / PROVENANCE_FILE).get("settings", {}).get("copied", {})
    own = [*own_tokenizer_files(folder), *weight_files(folder)]
    if weight_files(folder) or "model_type" in config:
        own += [folder / MODEL_CONFIG_FILE, folder / GENERATION_FILE, *folder.glob("*processor_config.json")]
        own += [path for path in folder.glob("*.py") if f"{path.stem}." in str(config.get("auto_map"))]
    for name, digest in copied.items():
        path = folder / name
        # The record can come with a downloaded folder, so its paths are not trusted.
        is_inside = path.parent.resolve() == folder / Path(name).parent and not Path(name).anchor
        if is_inside and path.is_file() and sha256(path.read_bytes()).hexdigest() == digest:
            own.append(path)
    return list(filter(Path.is_file, own))

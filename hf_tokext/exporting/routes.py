"""The three ways to a file: the vocabulary alone, with a base file's weights, or with a converter's."""

import json
import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGUFValueType

from ..checkpoints.files import ADAPTER_FILE, GENERATION_FILE, MODEL_CONFIG_FILE
from ..checkpoints.model import Checkpoint
from ..checkpoints.weights import declared_rows
from ..errors import TokextError, require
from ..files.output import FileOutput, same_file
from ..files.reading import read_json
from ..formats.encoder import Encoder
from ..progress import Progress, silent
from .algorithms import Algorithm
from .base_model import EMBEDDING, HEAD, BaseModel, has_own_head
from .gguf_file import ARCHITECTURE, Header, Value, read_header, value_of, write_gguf
from .tokenizer_metadata import TokenizerMetadata, tokenizer_metadata

_SCRIPT = "convert_hf_to_gguf.py"
#: The metadata key that marks a file as ours. It holds the file's size, because llama-quantize and other
#: tools copy the metadata into files that are not ours. It must be among the first entries.
MARK = "hf_tokext.file_size"
# The key, and then the number that GGUF gives to the type uint64.
_BEFORE_SIZE = MARK.encode() + struct.pack("<I", 10)


class GgufOutput(FileOutput):
    """The file that `export` writes, with the mark by which a later run recognises it."""

    def __init__(self, target: str | os.PathLike[str], overwrite: bool, inputs: Iterable[object]) -> None:
        super().__init__(target, "export", self._is_marked, inputs=inputs)
        self._overwrite = overwrite

    def _is_marked(self, head: bytes) -> bool:
        return head.startswith(b"GGUF") and _BEFORE_SIZE + struct.pack("<Q", self.path.stat().st_size) in head

    def _prepare(self) -> None:
        super()._prepare()
        if self.path.exists() and self.path.stat().st_size and not (self._overwrite or self.is_rerun):
            raise TokextError(f"{self.name}: already holds an export. Pass --overwrite to replace it.")

    def complete_mark(self) -> None:
        """Writes the size into the staged file, whose metadata has MARK with any value."""
        with self.staging() as path, path.open("r+b") as file:
            file.seek(file.read(4096).index(_BEFORE_SIZE) + len(_BEFORE_SIZE))
            file.write(struct.pack("<Q", path.stat().st_size))
        self.is_rerun = self.is_rerun and same_file(path, self.path)


class WrittenGguf(NamedTuple):
    tokenizer: TokenizerMetadata
    tensors: int = 0
    replaced: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def write_vocabulary(target: Path, folder: Path, encoder: Encoder, algorithm: Algorithm) -> WrittenGguf:
    tokenizer = tokenizer_metadata(encoder, algorithm, len(encoder.vocabulary), _configs(folder), None)
    # llama.cpp demands an architecture even of a vocabulary.
    write_gguf(target, _metadata(tokenizer, {ARCHITECTURE: value_of("llama")}), [], silent)
    return WrittenGguf(tokenizer)


def write_from_base(
    target: Path, folder: Path, encoder: Encoder, algorithm: Algorithm, base: Header, progress: Progress
) -> WrittenGguf:
    _refuse_adapter(folder)
    configs, model = _configs(folder), BaseModel(base, Checkpoint(folder))
    tokenizer = tokenizer_metadata(encoder, algorithm, model.rows, configs, base)
    tensors = model.tensors(tokenizer.get("tokens"), progress)
    write_gguf(target, _metadata(tokenizer, model.metadata()), tensors, progress)
    return WrittenGguf(tokenizer, len(tensors), tuple(model.replaced), tuple(model.notes))


def write_by_converter(
    target: Path,
    folder: Path,
    encoder: Encoder,
    algorithm: Algorithm,
    command: tuple[Path, Sequence[str]],
    progress: Progress,
) -> WrittenGguf:
    """Writes the file with llama.cpp's converter. `command` is its script, and the user's flags."""
    _refuse_adapter(folder)
    configs = _configs(folder)
    rows = declared_rows(configs[0])
    if rows is None:
        raise TokextError(f"has no {MODEL_CONFIG_FILE} with a vocab_size. Pass a model's folder.")
    tokenizer = tokenizer_metadata(encoder, algorithm, rows, configs, None)
    progress("Running the converter", 0, None)
    _run_converter(command[0], folder, target, _metadata(tokenizer, {}), command[1])
    header = read_header(target)
    tensors = header.tensors
    if EMBEDDING not in tensors:
        raise TokextError("the converter found no weights in it. Pass a model's folder.")
    if (found := tensors[EMBEDDING].shape[0]) != rows:
        raise TokextError(
            f"its embedding has {found:,} rows, but {MODEL_CONFIG_FILE} declares {rows:,}. "
            "Mend its vocab_size."
        )
    if (
        has_own_head(header, Checkpoint(folder))
        and HEAD not in tensors
        and "cls.output.weight" not in tensors
    ):
        raise TokextError(
            "the converter left out its head, so the file would answer with the input rows. "
            "Update the checkout of llama.cpp, or serve the model with transformers or vLLM."
        )
    return WrittenGguf(tokenizer, len(tensors))


def _refuse_adapter(folder: Path) -> None:
    if (folder / ADAPTER_FILE).exists():
        raise TokextError(
            "holds a peft adapter, which the file would lack. Merge it into its base with "
            "merge_and_unload(), save the result to a new folder, and export that with --llama-cpp."
        )


def find_converter(checkout: str | os.PathLike[str]) -> Path:
    script = Path(os.path.expanduser(checkout), _SCRIPT)
    if not script.is_file():
        raise TokextError(
            f"--llama-cpp {checkout}: holds no {_SCRIPT}. Pass a checkout of llama.cpp's source."
        )
    require("torch", extra="torch", purpose="llama.cpp's converter")
    return script.resolve()


def _run_converter(
    script: Path, folder: Path, target: Path, metadata: Mapping[str, Value], flags: Sequence[str]
) -> None:
    """Runs the converter in a process of its own, because the checkout brings its own gguf."""
    hook = Path(__file__).with_name("converter_hook.py")
    run = subprocess.run(
        [
            sys.executable,
            "-B",
            hook,
            script,
            folder.resolve(),
            "--outfile",
            target,
            "--outtype",
            "auto",
            *flags,
        ],
        input=json.dumps({key: entry[:2] for key, entry in metadata.items()}),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if run.returncode or not target.is_file():
        cause = (run.stderr.strip().splitlines() or [f"status {run.returncode}"])[-1]
        raise TokextError(
            f"{script} failed ({cause}). Check that this checkout supports the model, and that the packages "
            "of its requirements.txt are installed. If it needs a flag, such as --no-mtp, pass "
            "--converter-flag=FLAG."
        )


def _configs(folder: Path) -> list[dict[str, Any]]:
    return [read_json(folder / name) for name in (MODEL_CONFIG_FILE, GENERATION_FILE)]


def _metadata(tokenizer: TokenizerMetadata, model: Mapping[str, Value]) -> dict[str, Value]:
    entries = {key: value_of(value) for key, value in tokenizer.entries.items()}
    return {MARK: Value(0, GGUFValueType.UINT64), **model, **entries}

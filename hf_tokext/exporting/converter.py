"""Writes a model's GGUF file with llama.cpp's own converter for the weights, and our tokenizer metadata."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..checkpoints.model import Checkpoint
from ..checkpoints.weights import declared_rows
from ..errors import Option, TokextError, require
from ..vocabulary import Vocabulary
from .base_model import EMBEDDING, HEAD, has_own_head
from .gguf_file import read_header
from .tokenizer_metadata import TokenizerMetadata, WrittenGguf

_HOOK = Path(__file__).with_name("converter_hook.py")


def find_converter(checkout: Path) -> Path:
    script = checkout.expanduser() / "convert_hf_to_gguf.py"
    if not script.is_file():
        cause = f": holds no {script.name}. Pass a checkout of llama.cpp's source."
        raise TokextError(Option("llama_cpp", str(checkout)), cause)
    require("torch", extra="torch", purpose="llama.cpp's converter")
    return script.resolve()


def write_by_converter(
    target: Path, model: Checkpoint, vocabulary: Vocabulary, script: Path, flags: Sequence[str]
) -> WrittenGguf:
    """Runs the converter in a process of its own, because the checkout brings its own gguf package."""
    rows = declared_rows(model.config)
    if rows is None:
        raise TokextError(f"has no {MODEL_CONFIG_FILE} with a vocab_size. Pass a model's folder.")
    tokenizer = TokenizerMetadata(vocabulary, model.folder, rows)
    metadata = json.dumps({key: entry[:2] for key, entry in tokenizer.with_model({}).items()})
    arguments = [str(model.folder.resolve()), "--outfile", str(target), "--outtype", "auto", *flags]
    command = [sys.executable, "-B", str(_HOOK), str(script), *arguments]
    run = subprocess.run(command, input=metadata, capture_output=True, text=True, errors="replace")
    if run.returncode or not target.is_file():
        cause = (run.stderr.strip().splitlines() or [f"status {run.returncode}"])[-1]
        raise TokextError(
            f"{script} failed ({cause}). Check that this checkout supports the model, and that the packages "
            "of its requirements.txt are installed. If it needs a flag, such as --no-mtp, pass ",
            Option("converter_flags", "FLAG"),
            ".",
        )
    header = read_header(target)
    if EMBEDDING not in header.tensors:
        raise TokextError("the converter found no weights in it. Pass a model's folder.")
    if (found := header.tensors[EMBEDDING].shape[0]) != rows:
        raise TokextError(
            f"its embedding has {found:,} rows, but {MODEL_CONFIG_FILE} declares {rows:,}. "
            "Mend its vocab_size."
        )
    if has_own_head(header, model) and header.tensors.keys().isdisjoint([HEAD, "cls.output.weight"]):
        raise TokextError(
            "the converter left out its output head, so llama.cpp would use the embedding in its place. "
            "Update the checkout of llama.cpp, or serve the model with transformers or vLLM."
        )
    return WrittenGguf(tokenizer, len(header.tensors))

"""Runs the converter of a llama.cpp checkout, with our metadata in the place of its tokenizer."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ..errors import TokextError
from ..extras import require
from .gguf_file import Value

_SCRIPT = "convert_hf_to_gguf.py"


def find_converter(checkout: str | os.PathLike[str]) -> Path:
    script = Path(os.path.expanduser(checkout), _SCRIPT)
    if not script.is_file():
        raise TokextError(
            f"--llama-cpp {checkout}: holds no {_SCRIPT}. Pass a checkout of llama.cpp's source."
        )
    require("torch", extra="torch", purpose="llama.cpp's converter")
    return script.resolve()


def run_converter(script: Path, folder: Path, target: Path, metadata: Mapping[str, Value]) -> None:
    """In a process of its own, because the checkout brings its own release of gguf."""
    hook = Path(__file__).with_name("converter_hook.py")
    run = subprocess.run(
        [sys.executable, "-B", hook, script, folder.resolve(), "--outfile", target, "--outtype", "auto"],
        input=json.dumps({key: entry[:2] for key, entry in metadata.items()}),
        capture_output=True,
        text=True,
        errors="replace",
    )
    if run.returncode or not target.is_file():
        cause = (run.stderr.strip().splitlines() or [f"status {run.returncode}"])[-1]
        raise TokextError(
            f"{script} failed ({cause}). Check that this checkout supports the model, and that the packages "
            "of its requirements.txt are installed."
        )

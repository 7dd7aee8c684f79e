"""A tokenizer object as a source: it is saved to a temporary folder, and read from there."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..runtime.tokenizer.settings import JSON_FILE, MODEL_FILE


def source_name(source: Any) -> str:
    """How messages call a source."""
    return (
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"the loaded {type(source).__name__}"
    )


def is_loaded(source: Any) -> bool:
    """Whether it is a tokenizer of transformers, tokenizers or sentencepiece."""
    marks = ("added_tokens_encoder", "get_added_tokens_decoder", "serialized_model_proto")
    return any(hasattr(type(source), mark) for mark in marks)


def saved(tokenizer: Any) -> Path:
    """A folder with the tokenizer as it is now. The folder is removed when the program ends."""
    folder = Path(tempfile.mkdtemp(prefix="hf-tokext-"))
    atexit.register(_remove, folder, os.getpid())
    try:
        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(folder)
        elif hasattr(tokenizer, "serialized_model_proto"):
            (folder / MODEL_FILE).write_bytes(tokenizer.serialized_model_proto())
        else:
            tokenizer.save(str(folder / JSON_FILE), pretty=False)
    except Exception as error:  # whatever a foreign class raises
        cause = " ".join(str(error).split())[:200]
        raise TokextError(
            f"{source_name(tokenizer)} cannot be saved ({cause}). Pass the folder that it was loaded from."
        ) from None
    return folder


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)

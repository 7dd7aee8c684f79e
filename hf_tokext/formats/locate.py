"""From what the user typed to files on disk."""

import os
import re
from pathlib import Path
from typing import Any

from ..errors import TokextError
from .files import MODEL_CONFIG_FILE, TEMPLATE_FOLDER, TOKENIZER_FILES

Source = str | os.PathLike[str]

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_CODE = sorted(name for name in TOKENIZER_FILES if name.endswith(".py"))
_WANTED = [
    *sorted(TOKENIZER_FILES - {*_CODE}),
    MODEL_CONFIG_FILE,
    "*.model",
    f"{TEMPLATE_FOLDER}/*.jinja",
]


def locate(source: Source, *, with_code: bool = False, **hub_options: Any) -> Path:
    """A local path wins. For a Hub id, only the tokenizer's files are fetched, into the Hub's cache."""
    name = os.fspath(source)
    path = Path(name).expanduser()
    if name and os.path.exists(path):
        return path
    local = path.suffix in (".model", ".json") or (len(path.parts) > 1 and os.path.isdir(path.parts[0]))
    if local or not isinstance(source, str) or not _HUB_ID.fullmatch(name):
        raise TokextError(
            f"{name}: no such file or folder. Pass a tokenizer folder, a model file or a Hub id."
        )

    from huggingface_hub import errors, snapshot_download

    wanted = _WANTED + [*_CODE, "tokenization_*.py"] * with_code
    try:
        return Path(
            snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*.model", **hub_options)
        )
    except errors.GatedRepoError:
        cause = "the Hub keeps it gated. Accept its terms there, and run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "the Hub has no such repository. Check the name; for a private one, run `hf auth login`"
    except Exception as error:  # the HTTP library, and so its errors, differ between releases
        cause = f"the Hub did not give it ({type(error).__name__}). Check the name and the connection"
    raise TokextError(f"{name}: no such file or folder, and {cause}.")

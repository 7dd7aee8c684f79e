"""The format of hf_tokext.json, which records the command, base and settings that made a folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from ..checkpoints.files import PROVENANCE_FILE
from ..checkpoints.model import KNOWN
from ..errors import TokextError
from ..files.reading import peek_json, read_json
from ..formats.fingerprint import fingerprint
from ..runtime.tokenizer.saving import config_bytes
from ..vocabulary import Vocabulary

FORMAT = 1


def provenance_bytes(
    command: str,
    base: Vocabulary | None,
    settings: Mapping[str, Any] | None,
    corpus: Any,
    weights: Mapping[str, Any] | None = None,
) -> bytes:
    """Builds the file. `weights` records which of the tokens a model's weights were trained with."""
    described: Any = base and {
        "sha256": fingerprint(base),
        "tokens": len(base),
        "family": base.conventions.family,
    }
    record = {"command": command, "base": described, "settings": dict(settings or {}), "corpus": corpus}
    known = {KNOWN: weights} if weights else {}
    return config_bytes({"format": FORMAT, "version": __version__, **record, **known})


def read_provenance(folder: Path) -> dict[str, Any] | None:
    path = folder / PROVENANCE_FILE
    if not path.exists():
        return None
    record = read_json(path)
    if record.get("format") != FORMAT or not {"command", "version"} <= record.keys():
        raise TokextError(f"{path}: not format {FORMAT}, which this release reads. Upgrade hf-tokext.")
    return record


def recorded_edits(folder: Path) -> dict[str, Any]:
    """Returns the descriptions and renamed tokens that `edit` recorded and `adapt` has yet to use."""
    record = read_provenance(folder)
    settings = record.get("settings", {}) if record and record["command"] != "adapt" else {}
    return {key: settings[key] for key in ("descriptions", "renamed") if settings.get(key)}


def recorded_renames(folder: Path) -> dict[str, str]:
    """Maps each renamed token to its original name. Release 0.2.0 recorded those only in this file."""
    settings = peek_json(folder / PROVENANCE_FILE).get("settings") or {}
    adapted = (settings.get("tokenizer") or {}).get("settings") or {}
    return settings.get("renamed") or adapted.get("renamed") or {}

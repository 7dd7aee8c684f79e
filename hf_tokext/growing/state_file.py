"""Reads and writes the state file of `grow`, and checks that a tokenizer belongs to it."""

import json
import os
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.output import FileOutput
from ..files.reading import read_bytes
from ..formats.fingerprint import fingerprint
from ..reading.locate import Source, locate, source_name
from ..reading.provenance import read_provenance
from ..vocabulary import Piece, Vocabulary
from .state import Memory, Passage, State, Update, Usage

#: The versions of the state file that can be read. Version 2 also stores `boundaries`.
FORMATS = (1, 2)
_KIND = "hf-tokext grow"


def _json_bytes(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def state_bytes(state: State) -> tuple[bytes, str]:
    """Returns the file's content, and the checksum in it."""
    body = vars(state) | {
        "total": asdict(state.total),
        "recent": asdict(state.recent),
        "history": list(map(vars, state.history)),
        "memory": {"seen": state.memory.seen, "passages": sorted(state.memory.heap)},
    }
    checksum = sha256(_json_bytes(body)).hexdigest()
    document = {"kind": _KIND, "format": FORMATS[-1], "sha256": checksum, "state": body}
    return _json_bytes(document) + b"\n", checksum


def read_state(path: Path) -> tuple[State, str] | tuple[None, None]:
    """Returns the state and its checksum, unless the file is missing or empty."""
    if not path.exists() or not path.stat().st_size:
        return None, None
    try:
        document = json.loads(read_bytes(path))
        if document["kind"] == _KIND and document["format"] not in FORMATS:
            raise TokextError(f"{path}: not format 1 or 2, which this release reads. Upgrade hf-tokext.")
        body = document["state"]
        if document["sha256"] == sha256(_json_bytes(body)).hexdigest():
            return _parse(body), document["sha256"]
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    raise TokextError(
        f"{path}: damaged, or not a state of grow. Restore a copy, or name a new file to start afresh."
    )


def _parse(body: dict[str, Any]) -> State:
    def by_id(pieces: dict[str, str]) -> dict[int, str]:
        return {int(index): text for index, text in pieces.items()}

    parsed: dict[str, Any] = {
        "pieces": [Piece(text, score) for text, score, _ in body["pieces"]],
        "merges": list(map(tuple, body["merges"])),
        "total": Usage(**body["total"]),
        "recent": Usage(**body["recent"]),
        "history": [
            Update(**each | {name: by_id(each[name]) for name in ("added", "evicted")})
            for each in body["history"]
        ],
        "memory": Memory([Passage(*each) for each in body["memory"]["passages"]], body["memory"]["seen"]),
    }
    return State(**body | parsed)


def state_output(state: str | os.PathLike[str], *inputs: object) -> FileOutput:
    # Any file is accepted here, because `read_state` refuses a wrong one with a more useful message.
    return FileOutput(state, "grow", lambda head: True, inputs=inputs, private=True)


def is_one_update_ahead(
    source: Source, given: Vocabulary, state: State, checksum: str | None, name: object
) -> bool:
    """Says whether a run wrote `source` from this state, and then did not save the state.

    Raises if `source` is neither such a folder, nor the state's original base, nor the last folder that it
    wrote. `name` is the state's file.
    """
    if fingerprint(given, state.base, state.current) in (state.base, state.current):
        return False
    record = read_provenance(locate(source)) or {}
    if record.get("command") == "grow" and record.get("settings", {}).get("state") == checksum:
        return True
    raise TokextError(
        f"{name}: belongs to another tokenizer than {source_name(source)}. Pass its first base or the last "
        "folder that it wrote, or name a new state file."
    )

"""The size and the stop tokens of the model whose tokenizer another one takes, to serve as its draft."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoints.files import GENERATION_FILE
from ..checkpoints.model import Checkpoint, Mismatch
from ..checkpoints.weights import text_section
from ..downloads import commit_of, fetch
from ..files.reading import read_json
from ..reading.locate import Source, is_loaded
from ..vocabulary import Vocabulary


class OtherModel(NamedTuple):
    rows: int
    #: The ids of bos, eos and padding in the model's configs, by keys such as eos_token_id.
    stops: dict[str, Any]


def other_model(source: Source, folder: Path, vocabulary: Vocabulary) -> OtherModel | None:
    """Returns the rows and stop tokens of `source`, if it holds weights that match its tokenizer."""
    model = Checkpoint(folder)
    if not model.rows or is_loaded(source):
        return None
    with suppress(Mismatch):
        if model.trained_for(vocabulary).entries == vocabulary.entries:
            if not os.path.exists(os.path.expanduser(source)):
                fetch(os.fspath(source), ["*config.json"], "*/*", [[GENERATION_FILE]], commit_of(folder))
            configs = text_section(model.config) | read_json(folder / GENERATION_FILE)
            keys = ("bos_token_id", "eos_token_id", "pad_token_id")
            return OtherModel(model.rows, {key: configs[key] for key in keys if configs.get(key) is not None})
    return None


def with_stops(config: dict[str, Any], stops: Mapping[str, Any]) -> dict[str, Any]:
    for section in (config, text_section(config)):
        section.update({k: v for k, v in stops.items() if k in section or section is text_section(config)})
    return config

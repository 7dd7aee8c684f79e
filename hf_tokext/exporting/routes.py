"""The three ways to a file: the vocabulary alone, with a base file's weights, or with a converter's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gguf import GGUFValueType

from ..errors import TokextError
from ..files.reading import read_json
from ..folders.filenames import MODEL_CONFIG_FILE, declared_rows
from ..formats.encoder import Encoder
from ..progress import Progress, silent
from .algorithms import Algorithm
from .base_model import EMBEDDING, BaseModel
from .converter import run_converter
from .gguf_file import ARCHITECTURE, Header, Value, read_header, value_of, write_gguf
from .gguf_output import MARK
from .tokenizer_metadata import TokenizerMetadata, tokenizer_metadata


class Written(NamedTuple):
    tokenizer: TokenizerMetadata
    tensors: int = 0
    replaced: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def write_vocabulary(target: Path, folder: Path, encoder: Encoder, algorithm: Algorithm) -> Written:
    tokenizer = tokenizer_metadata(encoder, algorithm, len(encoder.vocabulary), _configs(folder), None)
    # llama.cpp demands an architecture even of a vocabulary.
    write_gguf(target, _metadata(tokenizer, {ARCHITECTURE: value_of("llama")}), [], silent)
    return Written(tokenizer)


def write_from_base(
    target: Path, folder: Path, encoder: Encoder, algorithm: Algorithm, base: Header, progress: Progress
) -> Written:
    configs = _configs(folder)
    model = BaseModel(base, folder, configs[0])
    tokenizer = tokenizer_metadata(encoder, algorithm, model.rows, configs, base)
    tensors = model.tensors(tokenizer.get("tokens"), progress)
    write_gguf(target, _metadata(tokenizer, model.metadata()), tensors, progress)
    return Written(tokenizer, len(tensors), tuple(model.replaced), tuple(model.notes))


def write_by_converter(
    target: Path, folder: Path, encoder: Encoder, algorithm: Algorithm, script: Path, progress: Progress
) -> Written:
    configs = _configs(folder)
    rows = declared_rows(configs[0])
    if rows is None:
        raise TokextError(f"has no {MODEL_CONFIG_FILE} with a vocab_size. Pass a model's folder.")
    tokenizer = tokenizer_metadata(encoder, algorithm, rows, configs, None)
    progress("Running the converter", 0, None)
    run_converter(script, folder, target, _metadata(tokenizer, {}))
    tensors = read_header(target).tensors
    if EMBEDDING not in tensors:
        raise TokextError("the converter found no weights in it. Pass a model's folder.")
    if (found := tensors[EMBEDDING].shape[0]) != rows:
        raise TokextError(
            f"its embedding has {found:,} rows, but {MODEL_CONFIG_FILE} declares {rows:,}. "
            "Mend its vocab_size."
        )
    return Written(tokenizer, len(tensors))


def _configs(folder: Path) -> list[dict[str, Any]]:
    return [read_json(folder / name) for name in (MODEL_CONFIG_FILE, "generation_config.json")]


def _metadata(tokenizer: TokenizerMetadata, model: Mapping[str, Value]) -> dict[str, Value]:
    entries = {key: value_of(value) for key, value in tokenizer.entries.items()}
    return {MARK: Value(0, GGUFValueType.UINT64), **model, **entries}

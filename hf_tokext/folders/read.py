"""Reads any source into a Vocabulary. It never runs the source's code."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json
from ..formats.ranks import GAP, is_ranks
from ..formats.readers import blamed_on, kind_named, read_model_file
from ..runtime.tokenizer.settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    MODEL_FILE,
    WORDS_FILE,
    ClassSettings,
)
from ..vocabulary import Conventions, Vocabulary
from .configs import Configs, with_configs
from .families import (
    named_family,
    original_values,
    recognise,
    refuse_other_size,
    renumbers,
    with_family,
    with_images,
)
from .filenames import declared_rows
from .locate import Source, locate

# The stored settings that describe the model or the template. All others are the family's behaviour.
_ENGINE_SETTINGS = {
    "engine",
    "family",
    "single",
    "pair",
    "pattern",
    "dummy_prefix",
    "collapses_spaces",
    "needs",
}


def read_vocabulary(source: Source, *, family: str | None = None, words: bool = False) -> Vocabulary:
    """A folder or a Hub id is read with its configs. A file is read alone.

    Only a caller that passes `words` can be given a word tokenizer.
    """
    path = locate(source)
    configs = Configs.read(path) if path.is_dir() else Configs()
    file = model_file(path, configs) if path.is_dir() else path
    if file.name == WORDS_FILE and not (words and path.is_dir()):
        raise TokextError(
            f"{source}: a word tokenizer, which cannot be converted, edited or given to a trained model. "
            "For that, train with --segmenter and another --algorithm."
        )
    vocabulary, own_document = read_model_file(file)
    document = own_document or (read_json(path / JSON_FILE) if path.is_dir() else {})
    with blamed_on(source):
        if not own_document and not same_pieces(vocabulary, document, configs):
            document = {}
        if CONFIG_KEY in configs.tokenizer:
            vocabulary = _with_stored(vocabulary, configs.tokenizer[CONFIG_KEY], family)
        elif family or not own_document:
            vocabulary = _with_recognised(vocabulary, path, configs, family)
        vocabulary = with_configs(vocabulary, configs, document)
        if GAP in vocabulary.pieces:
            raise TokextError(
                f"no piece or token has id {vocabulary.pieces.index(GAP)}. Restore {CONFIG_FILE}."
            )
    return vocabulary


def model_file(folder: Path, configs: Configs) -> Path:
    """The file that decides the ids. Beside a model file, tokenizer.json is only a translation of it."""
    stored = configs.tokenizer.get(CONFIG_KEY)
    if isinstance(stored, dict):
        with blamed_on(folder):
            return folder / kind_named(stored.get("engine", ClassSettings.engine)).file_name
    json_only = renumbers(str(configs.tokenizer.get("tokenizer_class")))
    names = [JSON_FILE] if json_only else [*original_values("file"), MODEL_FILE, JSON_FILE]
    for name in names:
        if (folder / name).exists() and not (name == MODEL_FILE and _is_foreign_ranks(folder, configs)):
            return folder / name
    others = [] if json_only else sorted(folder.glob("*.model"))
    if len(others) > 1:
        raise TokextError(f"{folder}: holds {', '.join(path.name for path in others)}. Pass one of them.")
    if not others:
        wanted = (
            JSON_FILE if json_only else f"{MODEL_FILE}, {', '.join(original_values('file'))} or {JSON_FILE}"
        )
        raise TokextError(
            f"{folder}: holds no {wanted}. Pass the folder that has the checkpoint's tokenizer."
        )
    return others[0]


def has_readable_model(folder: Path, configs: Configs) -> bool:
    try:
        model_file(folder, configs)
    except TokextError:
        return False
    return True


def _is_foreign_ranks(folder: Path, configs: Configs) -> bool:
    """Whether the model file is ranks of no family, as Llama 3's is. Only tokenizer.json has its pattern."""
    known = any(
        mark in str(configs.tokenizer.get("tokenizer_class")) for mark in original_values("class_mark")
    )
    return not known and (folder / JSON_FILE).exists() and is_ranks(read_bytes(folder / MODEL_FILE))


def same_pieces(model: Vocabulary, document: dict[str, Any], configs: Configs) -> bool:
    """Whether a tokenizer.json is as large as the model file, and so not left over from an older one."""
    images = configs.tokenizer.get(CONFIG_KEY, {}).get("image_tokens", 0)
    size = len(document.get("model", {}).get("vocab", ())) - images
    return size in (len(model.pieces), model.model.json_size(model))


def _with_stored(vocabulary: Vocabulary, stored: dict[str, Any], family: str | None) -> Vocabulary:
    try:
        settings = ClassSettings.read(stored)
    except ValueError as error:
        raise TokextError(str(error)) from None
    if family and family.lower() != settings.family:
        raise TokextError(
            f"already converted, as {settings.family or 'a plain tokenizer'}. Leave out --family."
        )
    defaults = ClassSettings().stored()
    behaviour = {k: v for k, v in settings.stored().items() if k not in _ENGINE_SETTINGS and v != defaults[k]}
    conventions = Conventions(
        settings.family, {}, tuple(settings.single), tuple(settings.pair), {}, behaviour
    )
    if vocabulary.model.engine != settings.engine:
        raise TokextError(
            f"{CONFIG_FILE} expects a {settings.engine} model. Restore the folder's {MODEL_FILE}."
        )
    model = vocabulary.model.with_pattern(settings.pattern) if settings.pattern else vocabulary.model
    return with_images(replace(vocabulary, model=model, conventions=conventions), behaviour)


def _with_recognised(model: Vocabulary, path: Path, configs: Configs, family: str | None) -> Vocabulary:
    files = [file for name in original_values("code") for file in path.glob(name)]
    code = [read_bytes(file).decode(errors="replace") for file in files]
    evidence = "\n".join([json.dumps(configs.tokenizer), json.dumps(configs.model), *code])
    name = named_family(model, family) if family else recognise(model, evidence)
    if name is None:
        return model
    vocabulary = with_family(model, name)
    images = vocabulary.conventions.behaviour.get("image_tokens", 0)
    if configs.tokenizer.get("num_image_tokens", images) != images:
        raise TokextError(
            f"{CONFIG_FILE} has {configs.tokenizer['num_image_tokens']} image tokens, but the model file is "
            f"{name}'s, with {images}. Use the files of one release."
        )
    refuse_other_size(model, vocabulary, declared_rows(configs.model))
    return vocabulary

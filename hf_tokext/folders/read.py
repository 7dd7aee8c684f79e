"""Reads any source into a Vocabulary. It never runs the source's code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json
from ..formats.pipeline import parse_pipeline
from ..formats.ranks import GAP, is_ranks, parse_ranks
from ..formats.sentencepiece import parse_sentencepiece
from ..formats.tokenizer_json import json_model_size
from ..formats.word_model import read_words_file
from ..runtime.tokenizer.settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    MODEL_FILE,
    WORDS_FILE,
    ClassSettings,
)
from ..vocabulary import Conventions, RanksModel, Vocabulary
from .configs import Configs, with_configs
from .families import named_family, recognise, refuse_other_size, with_family, with_images
from .filenames import ICE_FILE, declared_rows
from .locate import Source, locate

_ENGINE_SETTINGS = (
    "engine",
    "family",
    "single",
    "pair",
    "pattern",
    "dummy_prefix",
    "collapses_spaces",
    "needs",
)
# These classes renumber the model's pieces or append their own, so the model file alone gives wrong ids.
_RENUMBERING = (
    "XLMRoberta",
    "MBart",
    "Camembert",
    "Nllb",
    "T5",
    "MT5",
    "Pegasus",
    "M2M100",
    "Albert",
    "XLNet",
)


def read_vocabulary(source: Source, *, family: str | None = None, words: bool = False) -> Vocabulary:
    """A folder or a Hub id is read with its configs. A file is read alone.

    Only a caller that passes `words` can be given a WordModel.
    """
    path = locate(source)
    configs = Configs.read(path) if path.is_dir() else Configs()
    file = model_file(path, configs) if path.is_dir() else path
    if file.name == WORDS_FILE:
        if not (words and path.is_dir()):
            raise TokextError(
                f"{source}: a word tokenizer, which cannot be converted, edited or given to a trained model. "
                "For that, train with --segmenter and another --algorithm."
            )
        vocabulary, document = read_words_file(file), {}
    elif file.suffix.lower() == ".json":
        document = read_json(file)
        with blamed_on(file):
            vocabulary = parse_pipeline(document)
    else:
        vocabulary = read_model(file)
        document = read_json(path / JSON_FILE) if path.is_dir() else {}
    with blamed_on(source):
        if file.suffix.lower() != ".json" and not same_pieces(vocabulary, document, configs):
            document = {}
        if CONFIG_KEY in configs.tokenizer:
            vocabulary = _with_stored(vocabulary, configs.tokenizer[CONFIG_KEY], family)
        elif family or file.suffix.lower() != ".json":
            vocabulary = _with_recognised(vocabulary, path, configs, family)
        vocabulary = with_configs(vocabulary, configs, document)
        if GAP in vocabulary.pieces:
            raise TokextError(
                f"no piece or token has id {vocabulary.pieces.index(GAP)}. Restore {CONFIG_FILE}."
            )
    return vocabulary


@contextmanager
def blamed_on(place: object) -> Iterator[None]:
    """Puts the place before a message, and makes one for JSON of a shape that no saver writes."""
    try:
        yield
    except TokextError as error:
        raise TokextError(f"{place}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TokextError(
            f"{place}: a config entry has the wrong form ({error!r}). Restore the original JSON files."
        ) from error


def read_model(file: Path) -> Vocabulary:
    data = read_bytes(file)
    with blamed_on(file):
        return parse_ranks(data) if is_ranks(data) else parse_sentencepiece(data)


def model_file(folder: Path, configs: Configs) -> Path:
    """The file that decides the ids. Beside a model file, tokenizer.json is only a translation of it."""
    stored = configs.tokenizer.get(CONFIG_KEY)
    if isinstance(stored, dict):
        return folder / {"tokenizers": JSON_FILE, "words": WORDS_FILE}.get(
            str(stored.get("engine")), MODEL_FILE
        )
    renumbers = str(configs.tokenizer.get("tokenizer_class")).startswith(_RENUMBERING)
    for name in (JSON_FILE,) if renumbers else (ICE_FILE, MODEL_FILE, JSON_FILE):
        if (folder / name).exists():
            if name == MODEL_FILE and _is_foreign_ranks(folder, configs):
                continue
            return folder / name
    others = [] if renumbers else sorted(folder.glob("*.model"))
    if len(others) > 1:
        raise TokextError(f"{folder}: holds {', '.join(path.name for path in others)}. Pass one of them.")
    if not others:
        wanted = JSON_FILE if renumbers else f"{MODEL_FILE}, {ICE_FILE} or {JSON_FILE}"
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
    """Such as Llama 3's: only tokenizer.json knows their split pattern."""
    is_glm = "GLM" in str(configs.tokenizer.get("tokenizer_class"))
    return not is_glm and (folder / JSON_FILE).exists() and is_ranks(read_bytes(folder / MODEL_FILE))


def same_pieces(model: Vocabulary, document: dict[str, Any], configs: Configs) -> bool:
    """Whether a tokenizer.json is as large as the model file, and so not left over from an older one."""
    images = configs.tokenizer.get(CONFIG_KEY, {}).get("image_tokens", 0)
    size = len(document.get("model", {}).get("vocab", ())) - images
    return size in (len(model.pieces), json_model_size(model))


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
    if isinstance(vocabulary.model, RanksModel) != (settings.engine == "tiktoken"):
        raise TokextError(
            f"{CONFIG_FILE} expects a {settings.engine} model. Restore the folder's {MODEL_FILE}."
        )
    model = RanksModel(settings.pattern) if settings.pattern else vocabulary.model
    return with_images(replace(vocabulary, model=model, conventions=conventions), behaviour)


def _with_recognised(model: Vocabulary, path: Path, configs: Configs, family: str | None) -> Vocabulary:
    code = [read_bytes(file).decode(errors="replace") for file in path.glob("tokenization_chatglm.py")]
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

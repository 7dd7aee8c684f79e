"""Reads any source into a Vocabulary. It never runs the source's code."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..checkpoints.weights import declared_rows
from ..errors import Option, TokextError
from ..files.reading import read_bytes, read_json
from ..formats.pipeline import as_pipeline
from ..formats.ranks import GAP, TEKKEN_FILE, is_ranks, with_extra_ranks
from ..formats.readers import READABLE, blamed_on, kind_named, read_model_file
from ..formats.tokenizer_json import collector_paused
from ..runtime.tokenizer.settings import (
    CONFIG_FILE,
    CONFIG_KEY,
    JSON_FILE,
    MODEL_FILE,
    WORDS_FILE,
    ClassSettings,
)
from ..vocabulary import Behaviour, Conventions, Vocabulary
from .configs import VOCAB_TEXT, Configs, with_configs, with_prefix
from .families import (
    FAMILY,
    families,
    is_family_file,
    named_family,
    original_values,
    recognise,
    refuse_other_size,
    with_family,
    with_images,
)
from .locate import Source, locate, source_name
from .source_classes import GENERIC_CLASSES
from .vocab_files import VOCAB_JSON, built_pipeline, is_class_file, read_class_files, refuse_python_class


def read_vocabulary(source: Source, *, family: str | None = None, words: bool = False) -> Vocabulary:
    """Reads a source. A folder or a Hub id is read with its configs, and a file is read alone.

    A word tokenizer is refused unless `words` is set, since most commands cannot work on one.
    """
    return read_located(locate(source), source_name(source), family=family, words=words)


@collector_paused()
def read_located(path: Path, name: str, *, family: str | None, words: bool) -> Vocabulary:
    """Reads the `path` that `locate` returned. Messages call the source `name`."""
    configs = Configs.read(path) if path.is_dir() else Configs()
    file = model_file(path, configs) if path.is_dir() else path
    if file.name == WORDS_FILE and not (words and path.is_dir()):
        raise TokextError(
            f"{name}: a word tokenizer, which cannot be converted, edited or given to a trained model. "
            "For that, train with ",
            Option("segmenter"),
            " and another ",
            Option("algorithm"),
            ".",
        )
    # The result can later be compared with the source only if transformers loads the same vocabulary from the
    # source. That needs a known class, and rules out tekken.json, which transformers reads differently.
    is_comparable = path.is_dir() and configs.class_name and file.name != TEKKEN_FILE
    if is_class_file(file, configs):
        vocabulary, own_document, configs = read_class_files(file, configs)
    else:
        vocabulary, own_document = read_model_file(file)
    is_json = vocabulary.model.is_json
    document = own_document if is_json or not path.is_dir() else read_json(path / JSON_FILE)
    with blamed_on(name):
        if not is_json and not _same_pieces(vocabulary, document, configs):
            # tokenizer.json is missing or outdated. transformers would still load an outdated one, and
            # PreTrainedTokenizerFast cannot load without one, so in those cases the source is not compared
            # later.
            is_generic = configs.class_name in GENERIC_CLASSES
            document, is_comparable = {}, is_comparable and not document and not is_generic
        if CONFIG_KEY in configs.tokenizer:
            vocabulary = _with_stored(vocabulary, configs.tokenizer[CONFIG_KEY], family)
        elif family or not is_json:
            vocabulary = _with_recognised(vocabulary, path, configs, family)
        vocabulary = with_configs(vocabulary, configs, document, path if is_comparable else None)
        if GAP in vocabulary.pieces:
            raise TokextError(
                f"no piece or token has id {vocabulary.pieces.index(GAP)}. Restore {CONFIG_FILE}."
            )
    return vocabulary


def model_file(folder: Path, configs: Configs) -> Path:
    """Finds the file that decides the ids. A SentencePiece or tiktoken file outranks a tokenizer.json."""
    stored = configs.tokenizer.get(CONFIG_KEY)
    if isinstance(stored, dict):
        with blamed_on(folder):
            return folder / kind_named(stored.get("engine", ClassSettings.engine)).file_name
    source = configs.source_class
    if source.is_python_only and not (folder / JSON_FILE).exists():
        refuse_python_class(folder, source)
    for name in (JSON_FILE, *source.files) if source.has_own_files else ():
        if (folder / name).exists():
            return folder / name
    # A family's original file, such as qwen.tiktoken, stays in the folder after conversion. Ignore it once
    # the config names PreTrainedTokenizerFast.
    is_replaced = configs.tokenizer.get("tokenizer_class") in GENERIC_CLASSES
    names = [*([] if is_replaced else original_values("file")), MODEL_FILE, JSON_FILE, TEKKEN_FILE]
    for name in names:
        if (folder / name).exists() and not (name == MODEL_FILE and _is_foreign_ranks(folder, configs)):
            return folder / name
    others = sorted([*folder.glob("*.model"), *folder.glob("*.tiktoken")])
    if len(others) > 1:
        raise TokextError(f"{folder}: holds {', '.join(path.name for path in others)}. Pass one of them.")
    others += filter(Path.exists, [folder / VOCAB_JSON, folder / VOCAB_TEXT])
    if not others:
        inner = sorted(folder.glob(f"*/{CONFIG_FILE}"))
        cure = f"Pass {inner[0].parent}." if inner else "Pass the folder that has the checkpoint's tokenizer."
        raise TokextError(
            f"{folder}: holds no {MODEL_FILE}, {JSON_FILE} or other tokenizer. {READABLE} {cure}"
        )
    return others[0]


def has_readable_model(folder: Path, configs: Configs) -> bool:
    """Says whether the folder's vocabulary can be read without transformers."""
    try:
        file = model_file(folder, configs)
        return not is_class_file(file, configs) or built_pipeline(file, configs) is not None
    except TokextError:
        return False


def _is_foreign_ranks(folder: Path, configs: Configs) -> bool:
    """Says whether tokenizer.model holds ranks of no known family, so tokenizer.json must be read."""
    known = any(
        mark in str(configs.tokenizer.get("tokenizer_class")) for mark in original_values("class_mark")
    )
    return not known and (folder / JSON_FILE).exists() and is_ranks(read_bytes(folder / MODEL_FILE))


def _same_pieces(model: Vocabulary, document: dict[str, Any], configs: Configs) -> bool:
    """Says whether a tokenizer.json has as many pieces as the model file, and so is not out of date."""
    images = configs.tokenizer.get(CONFIG_KEY, {}).get("image_tokens", 0)
    size = len(document.get("model", {}).get("vocab", ())) - images
    return size in (len(model.pieces), model.model.json_size(model))


def _with_stored(vocabulary: Vocabulary, stored: dict[str, Any], family: str | None) -> Vocabulary:
    """Applies the settings that tokenizer_config.json stores for GLMTokenizer and GLMTokenizerFast."""
    try:
        settings = ClassSettings.read(stored)
    except ValueError as error:
        raise TokextError(str(error)) from None
    if family and family.lower() != settings.family:
        converted = settings.family or "a plain tokenizer"
        raise TokextError(f"already converted, as {converted}. Leave out ", FAMILY, ".")
    defaults = asdict(ClassSettings())
    changed = {key: value for key, value in asdict(settings).items() if value != defaults[key]}
    behaviour: Any = {key: value for key, value in changed.items() if key in Behaviour.__annotations__}
    conventions = Conventions(
        settings.family, {}, tuple(settings.single), tuple(settings.pair), {}, behaviour
    )
    if vocabulary.model.engine != settings.engine:
        raise TokextError(
            f"{CONFIG_FILE} expects a {settings.engine} model. Restore the folder's {MODEL_FILE}."
        )
    model = vocabulary.model.with_pattern(settings.pattern) if settings.pattern else vocabulary.model
    vocabulary = with_images(replace(vocabulary, model=model, conventions=conventions), behaviour)
    return with_prefix(vocabulary, settings.prefix_scheme)


def _with_recognised(model: Vocabulary, path: Path, configs: Configs, family: str | None) -> Vocabulary:
    files = [file for name in original_values("code") for file in path.glob(name)]
    code = [read_bytes(file).decode(errors="replace") for file in files]
    evidence = "\n".join([json.dumps(configs.tokenizer), json.dumps(configs.model), *code])
    names = {token.id: token.text for token in configs.declared_tokens()}
    if family and is_family_file(family):
        return as_pipeline(with_family(model, family, names))
    name = named_family(model, family) if family else recognise(model, evidence)
    if name is None:
        return model
    vocabulary = with_family(model, name, names)
    images = vocabulary.conventions.behaviour.get("image_tokens", 0)
    if configs.tokenizer.get("num_image_tokens", images) != images:
        raise TokextError(
            f"{CONFIG_FILE} has {configs.tokenizer['num_image_tokens']} image tokens, but the model file is "
            f"{name}'s, with {images}. Use the files of one release."
        )
    if extra := configs.tokenizer.get("extra_vocab_file"):
        file = path / Path(extra).name
        if not (vocabulary.byte_level and file.is_file()):
            raise TokextError(
                f"{CONFIG_FILE} names the extra_vocab_file {file.name}. Put those tiktoken ranks beside it."
            )
        with blamed_on(file.name):
            vocabulary = with_extra_ranks(vocabulary, read_bytes(file))
    else:
        refuse_other_size(model, vocabulary, declared_rows(configs.model))
    return as_pipeline(vocabulary) if families()[name].get("stock") else vocabulary

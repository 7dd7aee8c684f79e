"""Keeps the processor of a multimodal model in step with its tokenizer.

A processor does not read the chat template in tokenizer_config.json. It takes chat_template.json, or else
chat_template.jinja and the templates beside that.
"""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..alignment import first_names
from ..checkpoints.files import PROCESSOR_FILES, PROCESSOR_TEMPLATE_FILE, TEMPLATE_FOLDER, matching
from ..errors import TokextError
from ..files.reading import peek_json
from ..reading.loading import quiet
from ..runtime.tokenizer.saving import TEMPLATE_FILE, config_bytes
from ..vocabulary import Vocabulary
from .records import describe
from .renaming import renamed


def _with_new_names(config: dict[str, Any], vocabulary: Vocabulary) -> dict[str, Any]:
    names = {first: text for text, first in first_names(vocabulary).items() if first not in vocabulary.ids}
    return renamed(config, names, vocabulary.conventions.roles)


def renamed_settings(folder: Path, vocabulary: Vocabulary) -> dict[str, dict[str, Any]]:
    """Returns, by file name, the updated form of each processor config that has a token's old name."""
    configs = {path.name: peek_json(path) for path in matching(folder, [PROCESSOR_FILES])}
    return {name: new for name, old in configs.items() if (new := _with_new_names(old, vocabulary)) != old}


def inherited_template(folder: Path, vocabulary: Vocabulary) -> dict[str, bytes]:
    """Returns a model's chat_template.json, if it has one, with the vocabulary's names for its tokens."""
    path = folder / PROCESSOR_TEMPLATE_FILE
    if not (old := peek_json(path)).get("chat_template"):
        return {}
    new = _with_new_names(old, vocabulary)
    return {path.name: path.read_bytes() if new == old else config_bytes(new)}


def template_files(vocabulary: Vocabulary, homes: Sequence[Path]) -> dict[str, bytes]:
    """Returns the files from which a processor gets its chat template, if the tokenizer belongs to one.

    `homes` are the staged folder and the target, whose files will end up together.
    """
    conventions = vocabulary.conventions
    if conventions.processor_template:
        return {PROCESSOR_TEMPLATE_FILE: config_bytes({"chat_template": conventions.processor_template})}
    if "processor_class" not in conventions.config and not _processor_configs(homes):
        return {}
    for home in homes:
        if inherited := inherited_template(home, vocabulary):
            return inherited
    template = describe(vocabulary)["chat_template"] or {}
    named = {"default": template} if isinstance(template, str) else template
    return {
        TEMPLATE_FILE if name == "default" else f"{TEMPLATE_FOLDER}/{Path(name).name}.jinja": text.encode()
        for name, text in named.items()
    }


def _processor_configs(homes: Sequence[Path]) -> list[Path]:
    return [path for home in reversed(homes) for path in matching(home, [PROCESSOR_FILES])]


def require_processor_template(vocabulary: Vocabulary, homes: Sequence[Path]) -> None:
    """Raises if the processor would lack its chat template, or load another than the one written for it.

    Only the config loading that all processors share is run, since the rest may need torchvision or the
    model's code.
    """
    own, configs = vocabulary.conventions.processor_template, _processor_configs(homes)
    if not (configs and (own or "chat_template" in vocabulary.conventions.config)):
        return
    from transformers import ProcessorMixin

    with tempfile.TemporaryDirectory() as folder, quiet():
        for path in [*configs, *matching(homes[0], [PROCESSOR_TEMPLATE_FILE, TEMPLATE_FILE])]:
            shutil.copyfile(path, Path(folder, path.name))
        settings, options = ProcessorMixin.get_processor_dict(folder)
    found = settings.get("chat_template") or options.get("chat_template")
    if not found or found != (own or found):
        raise TokextError(
            "Its processor would not get the chat template. If processor_config.json has the key "
            "chat_template, delete that."
        )

"""Loads a folder with the installed transformers, as its user would. No foreign code is run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..files.reading import peek_json
from ..formats.ranks import TEKKEN_FILE
from .source_classes import GENERIC_CLASS, class_named


def is_version_4() -> bool:
    import transformers

    return str(transformers.__version__).startswith("4.")


def can_skip_auto_tokenizer(model: Path | None) -> bool:
    """Says whether to load with the class directly, which avoids AutoTokenizer's slow import of torch.

    AutoTokenizer imports torch if that is installed. Without a config.json, all it adds is a lookup of the
    class.
    """
    return model is None and "torch" not in sys.modules and find_spec("torch") is not None


def load_auto(folder: Path, model: Path | None, *, trust: bool) -> Any:
    """Calls AutoTokenizer.from_pretrained as if `folder` also held the config.json in `model`.

    `trust` runs the folder's code, so pass it only for a folder that we have just written.
    """
    import transformers

    options: dict[str, Any] = {"trust_remote_code": trust, "local_files_only": True}
    if not is_version_4() and (folder / TEKKEN_FILE).exists():
        options["mistral_format"] = False
    with quiet():
        if model:
            # Pass the config in, since with trust_remote_code AutoTokenizer would run the model's code to
            # read it.
            model_type = peek_json(model / MODEL_CONFIG_FILE).get("model_type", "")
            options["config"] = transformers.PretrainedConfig.from_dict({"model_type": model_type})
            with suppress(Exception):  # A config that transformers rejects is not the tokenizer's fault.
                options["config"] = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
        return transformers.AutoTokenizer.from_pretrained(str(folder), **options)


def load_class(folder: Path, name: object, **options: Any) -> Any:
    """Loads a folder with the fast version of the transformers class `name`."""
    import transformers

    stem = class_named(name).name
    name = GENERIC_CLASS if not stem else f"{stem}Fast" if is_version_4() else stem
    with quiet():
        # transformers 5 uses PreTrainedTokenizerFast in place of the classes that it has removed.
        cls = getattr(transformers, name, None if is_version_4() else transformers.PreTrainedTokenizerFast)
        return cls.from_pretrained(str(folder), local_files_only=True, **options)  # type: ignore[union-attr]


@contextmanager
def quiet() -> Iterator[None]:
    """Silences transformers' log, whose warnings about a source's config are not our user's concern."""
    from transformers.utils import logging

    logger = logging.get_logger()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)

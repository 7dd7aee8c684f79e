"""The tokenizer classes of transformers: loading a folder with one, and what they do on the other versions.

The installed version is asked directly. What the others do is in tokenizer_configs/source_classes.json, which
tests/folders/derive_classes.py derives from them.
"""

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..files.reading import CONFIGS, peek_json
from ..formats.exactness import cuts_alike
from ..formats.ranks import TEKKEN_FILE
from ..runtime.tokenizer.settings import MODEL_FILE
from ..vocabulary import Vocabulary, steps

#: The class that takes tokenizer.json as it is. transformers 5 has a second name for it, which 4 lacks.
GENERIC_CLASS = "PreTrainedTokenizerFast"
GENERIC_CLASSES = (GENERIC_CLASS, "TokenizersBackend")
#: These classes come with a checkpoint's own code, which is known to do no more than LLaMA's class does.
_LIKE_LLAMA = ("InternLM2", "InternLM", "Baichuan", "BaiChuan", "Yi")
#: We build the pipelines of these classes around their vocab.txt or vocab.json ourselves.
BERT = ("BertTokenizer", "ElectraTokenizer", "DistilBertTokenizer")
ROBERTA = ("RobertaTokenizer", "BartTokenizer")
QWEN = ("Qwen2Tokenizer", "Qwen3_5Tokenizer")
GPT2 = ("GPT2Tokenizer", "GPTNeoXTokenizer")
CLIP = "CLIPTokenizer"


@dataclass(frozen=True)
class SourceClass:
    """What one class adds to a folder's files. Unless a field says otherwise, that is on version 4.57."""

    #: The name without "Fast" at its end. It is empty for the generic class.
    name: str = ""
    #: The files that hold its vocabulary where there is no tokenizer.json.
    files: tuple[str, ...] = ()
    #: The special tokens that it assumes where the config is silent, and the other settings likewise.
    roles: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The default of add_bos_token, for a class that makes its template from that and add_eos_token.
    adds_bos: bool | None = None
    #: Whether it fills in additional_special_tokens where the config has none.
    lists_tokens: bool = False
    #: The kind of model that it builds on transformers 5, which takes only the pieces, merges and template
    #: from tokenizer.json. For a byte-level model, also the steps. It is empty if the file is taken as it is.
    builds: Mapping[str, Any] = field(default_factory=dict)
    #: The special tokens that it assumes on transformers 5.
    roles_on_5: Mapping[str, str] = field(default_factory=dict)
    #: The versions of transformers that have it, and those of them in which it runs on tokenizers.
    versions: frozenset[str] = frozenset()
    fast_versions: frozenset[str] = frozenset()

    @property
    def own_code(self) -> bool:
        """Whether it is the checkpoint's own class, and one that we know."""
        return self.name.removesuffix("Tokenizer") in _LIKE_LLAMA

    @property
    def is_python_only(self) -> bool:
        return "4.57" in self.versions - self.fast_versions

    @property
    def has_own_files(self) -> bool:
        """Whether only the class knows what its files mean. T5's, for one, renumbers its model's pieces."""
        return bool(self.files) and MODEL_FILE not in self.files

    @property
    def builds_by_version(self) -> bool:
        """Whether only transformers can read its files. Each version then makes its own tokenizer of them."""
        return self.has_own_files and self.name not in (*BERT, *ROBERTA, *QWEN, *GPT2, CLIP)

    def misreads_on_5(self, vocabulary: Vocabulary, config: Mapping[str, Any]) -> bool:
        """Says whether transformers 5 builds another kind of model, or other byte-level steps."""
        model = vocabulary.model
        if not self.builds.get("model"):
            return False
        if self.builds["model"].lower() != model.algorithm:
            return True
        if not (model.byte_level and "pre_tokenizer" in self.builds):
            return model.byte_level or "pre_tokenizer" in self.builds
        built = copy.deepcopy(self.builds)
        for step in steps(built["pre_tokenizer"]):
            if step["type"] == "ByteLevel" and config.get("add_prefix_space") is not None:
                step["add_prefix_space"] = config["add_prefix_space"]
        return bool(model.needed_flags()) or not cuts_alike(model.pipeline, built)


@cache
def _table() -> dict[str, Any]:
    return json.loads((CONFIGS / "source_classes.json").read_bytes())


def class_named(name: object) -> SourceClass:
    """Looks up a class of transformers. One that no version has is assumed to add nothing."""
    if not isinstance(name, str) or name in GENERIC_CLASSES:
        return SourceClass()
    name = name.removesuffix("Fast")
    if SourceClass(name).own_code:
        return SourceClass(name, adds_bos=True)
    on_4, on_5 = (_table()[version]["classes"].get(name, {}) for version in ("4.57", "5"))
    return SourceClass(
        name,
        **{**on_4, "files": tuple(on_4.get("files", ()))},
        builds=on_5.get("builds", {}),
        roles_on_5=on_5.get("roles", {}),
        versions=frozenset(version for version, part in _table().items() if name in part["classes"]),
        fast_versions=frozenset(version for version, on in (("4.57", on_4), ("5", on_5)) if "roles" in on),
    )


def class_name(tokenizer_config: Mapping[str, Any], model_config: Mapping[str, Any]) -> str | None:
    """Names the class that AutoTokenizer takes on transformers 4.57, or None if nothing decides."""
    named = tokenizer_config.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = named or _table()["4.57"]["model_types"].get(str(model_config.get("model_type")))
    return name if isinstance(name, str) else None


def class_on_5(name: object, model_type: object, *, has_code: bool) -> SourceClass:
    """Returns the class that AutoTokenizer takes on transformers 5 without trust.

    Some values of the model's `model_type` overrule the `name` in the tokenizer's config, unless that config
    also names code.
    """
    return class_named(name if has_code else _table()["5"]["model_types"].get(str(model_type), name))


def is_version_4() -> bool:
    import transformers

    return str(transformers.__version__).startswith("4.")


def load_stock_class(folder: Path, name: object, model: Path | None, **options: Any) -> Any:
    """Loads a folder as AutoTokenizer does for a user who does not trust its code.

    Args:
        folder: Where the tokenizer's files are.
        name: The class that its config names. With None, AutoTokenizer finds that out.
        model: The folder of the config.json that lies beside those files, or that will.
        options: Load options, such as add_eos_token.
    """
    import transformers

    options.update(trust_remote_code=False, local_files_only=True)
    if not is_version_4() and (folder / TEKKEN_FILE).exists():
        name, options["mistral_format"] = None, False
    model_type = model and peek_json(model / MODEL_CONFIG_FILE).get("model_type")
    source, version = class_named(name), "4.57" if is_version_4() else "5"
    with _quiet():
        if isinstance(model_type, str):
            options["config"] = transformers.PretrainedConfig.from_dict({"model_type": model_type})
            # A config that needs code, or that transformers rejects, is not the tokenizer's fault.
            with suppress(Exception):
                options["config"] = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
        # Only model_type can overrule a name, and AutoTokenizer takes seconds to import.
        elif name == GENERIC_CLASS:
            return transformers.PreTrainedTokenizerFast.from_pretrained(str(folder), **options)
        elif version in source.fast_versions and (cls := _fast_class(source.name)):
            return cls.from_pretrained(str(folder), **options)
        return transformers.AutoTokenizer.from_pretrained(str(folder), **options)


def _fast_class(name: str) -> Any:
    import transformers

    return getattr(transformers, f"{name}Fast" if is_version_4() else name, None)


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back what transformers says about a source's config, which is advice for those who load it."""
    from transformers.utils import logging

    logger = logging.get_logger()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def class_ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Encodes texts with a loaded class, which adds no token and matches every control token."""
    options = {"add_special_tokens": False, "split_special_tokens": False, "verbose": False}
    try:
        return tokenizer(texts, **options)["input_ids"]
    except Exception:  # LayoutLM's classes, for example, take only words with their boxes.
        return [tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids for text in texts]

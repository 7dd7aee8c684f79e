"""What the tokenizer classes of transformers do with a folder's files, on versions 4.57 and 5.

It is all in tokenizer_configs/source_classes.json, which tests/reading/derive_classes.py derives from them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..files.reading import CONFIGS
from ..formats.exactness import cuts_alike
from ..runtime.tokenizer.saving import ENTRY
from ..runtime.tokenizer.settings import MODEL_FILE
from ..vocabulary import Vocabulary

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
#: The argument by which transformers 5 passes a source's character map to a class.
_CHARSMAP = "_spm_precompiled_charsmap"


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
    #: Its choice of languages and its own methods, which the generic class lacks.
    extras: tuple[str, ...] = ()
    #: On transformers 5 most classes take only the pieces, merges and template from tokenizer.json, and build
    #: the rest. These are the options that they heed in that, and the pipeline for each set of options.
    options: Mapping[str, Any] = field(default_factory=dict)
    pipelines: Mapping[str, str] = field(default_factory=dict)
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

    @property
    def makes_frame(self) -> bool:
        """Whether the class, and not the files, may decide the tokens around a text, as NLLB's does."""
        return bool(self.name) and self.adds_bos is None

    @property
    def has_languages(self) -> bool:
        return not {"src_lang", "language"}.isdisjoint(self.extras)

    def built_on_5(self, config: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """Returns the parts of tokenizer.json that transformers 5 builds, or None if it takes the file's."""
        changed = (
            f"{name}={config[name]}"
            for name, usual in self.options.items()
            if config.get(name) not in (None, usual)
        )
        number = self.pipelines.get(" ".join(changed), self.pipelines.get(""))
        return _table()["5"]["pipelines"].get(number)

    def misreads_on_5(self, vocabulary: Vocabulary, config: Mapping[str, Any]) -> bool:
        """Says whether transformers 5 builds a tokenizer with other ids than the vocabulary's."""
        if not self.pipelines:
            return False
        parts = vocabulary.model.pipeline or vocabulary.model.json_parts(vocabulary)
        has_charsmap = '"Precompiled"' in json.dumps(parts["normalizer"])
        return not cuts_alike(parts, self.built_on_5({**config, _CHARSMAP: has_charsmap}) or parts)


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
        **{**on_4, **{key: tuple(on_4.get(key, ())) for key in ("files", "extras")}},
        options=on_5.get("options", {}),
        pipelines=on_5.get("pipelines", {}),
        roles_on_5=on_5.get("roles", {}),
        versions=frozenset(version for version, part in _table().items() if name in part["classes"]),
        fast_versions=frozenset(version for version, on in (("4.57", on_4), ("5", on_5)) if "roles" in on),
    )


def class_name(tokenizer_config: Mapping[str, Any], model_config: Mapping[str, Any]) -> str | None:
    """Names the class that AutoTokenizer takes on transformers 4.57, or None if nothing decides."""
    named = tokenizer_config.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = named or _table()["4.57"]["model_types"].get(str(model_config.get("model_type")))
    return name if isinstance(name, str) else None


def imposed_on_5(model_type: object) -> SourceClass | None:
    """Returns the class that transformers 5 takes for this model_type, unless the tokenizer names code."""
    name = _table()["5"]["model_types"].get(str(model_type))
    return class_named(name) if name else None


def code_slots(config: dict[str, Any]) -> list[str | None]:
    """Returns the exact and the fast class that auto_map names; empty for a stock folder."""
    auto_map = config.get("auto_map") or {}
    slots = auto_map.get("AutoTokenizer") or [] if isinstance(auto_map, dict) else auto_map
    return [slots] if isinstance(slots, str) else list(slots)


def needs_trust(config: dict[str, Any]) -> bool:
    """Says whether a folder loads only with trust. One with code and the generic class needs none.

    Where the code is ours, any other class of transformers will do as well.
    """
    slots, name = code_slots(config), config.get("tokenizer_class")
    is_optional = f"{ENTRY}." in str(slots) and bool(class_named(name).versions)
    return bool(slots) and name not in GENERIC_CLASSES and not is_optional

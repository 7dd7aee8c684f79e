"""What the tokenizer classes of transformers do with a folder's files, on versions 4.57 and 5.

It is all in tokenizer_configs/source_classes.json, which tests/reading/derive_classes.py derives from them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ..files.reading import CONFIGS
from ..formats.exactness import cuts_alike
from ..runtime.tokenizer.saving import ENTRY
from ..runtime.tokenizer.settings import MODEL_FILE
from ..vocabulary import Vocabulary

#: The generic class, which loads tokenizer.json unchanged. transformers 5 has a second name for it.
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
    """The defaults and behaviour of one tokenizer class, on transformers 4.57 unless a field says 5."""

    #: The name without "Fast" at its end. It is empty for the generic class.
    name: str = ""
    #: Whether either version of transformers has the class.
    exists: bool = False
    #: Whether it has a fast form, or only a form in Python. Both are false if 4.57 lacks the class.
    has_fast_form: bool = False
    is_python_only: bool = False
    #: The files that hold its vocabulary where there is no tokenizer.json.
    files: Sequence[str] = ()
    #: Its default special tokens, and its other defaults, such as padding_side.
    roles: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it builds its template from add_bos_token and add_eos_token, and the default of the first.
    has_end_flags: bool = False
    adds_bos: bool = False
    #: Whether it fills in additional_special_tokens where the config has none.
    lists_tokens: bool = False
    #: The language options and the methods that it has and the generic class lacks.
    extras: Sequence[str] = ()
    #: On transformers 5 most classes take only the pieces, merges and template from tokenizer.json, and build
    #: the other steps. `options` are the config keys that affect those steps, with their defaults, and
    #: `pipelines` says which entry of the table each combination of values builds.
    options: Mapping[str, Any] = field(default_factory=dict)
    pipelines: Mapping[str, str] = field(default_factory=dict)
    #: Its default special tokens on transformers 5.
    roles_on_5: Mapping[str, str] = field(default_factory=dict)

    @property
    def assumed_roles(self) -> dict[str, str]:
        """The default special tokens of either version. Where the two differ, 4.57's count."""
        return {**self.roles_on_5, **self.roles}

    @property
    def own_code(self) -> bool:
        """Whether it is a checkpoint's own class, such as Baichuan's, that is known to behave as LLaMA's."""
        return self.name.removesuffix("Tokenizer") in _LIKE_LLAMA

    @property
    def has_own_files(self) -> bool:
        """Whether only the class knows what its files mean. T5's, for one, renumbers its model's pieces."""
        return bool(self.files) and MODEL_FILE not in self.files

    @property
    def builds_by_version(self) -> bool:
        """Whether we need transformers to read its files, so that the result depends on the version."""
        return self.has_own_files and self.name not in (*BERT, *ROBERTA, *QWEN, *GPT2, CLIP)

    @property
    def makes_frame(self) -> bool:
        """Whether the class may build its own template and ignore the file's, as NLLB's does."""
        return bool(self.name) and not self.has_end_flags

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
        return SourceClass(name, has_end_flags=True, adds_bos=True)
    on_4, on_5 = (_table()[version]["classes"].get(name, {}) for version in ("4.57", "5"))
    return SourceClass(
        name,
        exists=any(name in version["classes"] for version in _table().values()),
        has_fast_form="roles" in on_4,
        is_python_only=name in _table()["4.57"]["classes"] and "roles" not in on_4,
        has_end_flags="adds_bos" in on_4,
        options=on_5.get("options", {}),
        pipelines=on_5.get("pipelines", {}),
        roles_on_5=on_5.get("roles", {}),
        **on_4,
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
    """Returns the slow and the fast class that a config's auto_map names, or nothing if it has none."""
    auto_map = config.get("auto_map") or {}
    slots = auto_map.get("AutoTokenizer") or [] if isinstance(auto_map, dict) else auto_map
    return [slots] if isinstance(slots, str) else list(slots)


def needs_trust(config: dict[str, Any]) -> bool:
    """Says whether a folder loads only with trust_remote_code.

    Code is optional if the config names the generic class, or if it is our code and the config names any
    class of transformers.
    """
    slots, name = code_slots(config), config.get("tokenizer_class")
    is_optional = f"{ENTRY}." in str(slots) and class_named(name).exists
    return bool(slots) and name not in GENERIC_CLASSES and not is_optional

"""Derives tokenizer_configs/source_classes.json from the three versions of transformers.

`python -m tests.folders.derive_classes` rewrites the file. Each version runs this script for its own part.
"""

import inspect
import json
import subprocess
import sys

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
GENERIC = ("TokenizersBackend", "PythonBackend", "PreTrainedTokenizerFast", "MistralCommonBackend")


def class_names(transformers):
    names = {name.removesuffix("Fast") for name in dir(transformers) if "Tokenizer" in name}
    others = {f"{name}Tokenizer" for name in ("Auto", "PreTrained", "Basic", "Wordpiece", "MistralCommon")}
    return sorted(name for name in names - others if name.endswith("Tokenizer"))


def real_class(transformers, name):
    """None where the class is missing, or needs a package that is not installed."""
    cls = getattr(transformers, name, None)
    return cls if type(cls) is type else None


def defaults(cls):
    """The default of each argument of the constructor, and of those that it passes on."""
    signatures = (inspect.signature(base.__init__) for base in reversed(cls.__mro__))
    return {name: each.default for signature in signatures for name, each in signature.parameters.items()}


def roles(cls):
    return {role: text for role, text in defaults(cls).items() if role in ROLES and isinstance(text, str)}


def on_4_33(transformers):
    return {"classes": class_names(transformers)}


def on_4_57(transformers):
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    classes = {}
    for name in class_names(transformers):
        slow, fast = (real_class(transformers, name + ending) for ending in ("", "Fast"))
        files = getattr(slow, "vocab_files_names", {}).values()
        entry = {"files": [file for file in files if file not in ("tokenizer_config.json", "tokenizer.json")]}
        if fast:
            arguments = defaults(fast)
            entry["roles"] = roles(fast)
            entry["settings"] = {key: getattr(fast, key) for key in ("padding_side", "model_input_names")}
            if "add_eos_token" in arguments:
                entry["adds_bos"] = arguments["add_bos_token"]
            if "additional_special_tokens" in arguments:
                entry["lists_tokens"] = True
        classes[name] = entry
    types = {kind: (fast or slow or "") for kind, (slow, fast) in TOKENIZER_MAPPING_NAMES.items()}
    types = {kind: name.removesuffix("Fast") for kind, name in types.items() if name not in ("", *GENERIC)}
    return {"classes": classes, "model_types": types}


def on_5(transformers):
    from transformers.models.auto import tokenization_auto as auto

    classes = {}
    for name in sorted({*class_names(transformers), *sys.argv[2:]}):
        cls = auto.tokenizer_class_from_name(name)
        if not (isinstance(cls, type) and issubclass(cls, transformers.TokenizersBackend)):
            continue
        entry = classes[name] = {"roles": roles(cls)}
        if cls is not transformers.TokenizersBackend and "__init__" in vars(cls):
            entry["builds"] = built_by(cls)
    types = {}
    for kind, name in auto.TOKENIZER_MAPPING_NAMES.items():
        if name in GENERIC:
            types[kind] = "PreTrainedTokenizerFast"
        elif name and kind in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS:
            types[kind] = name
    return {"classes": classes, "model_types": dict(sorted(types.items()))}


def built_by(cls):
    """The kind of model, and for a byte-level one its steps. Other steps depend on too many options."""
    try:
        built = json.loads(cls().backend_tokenizer.to_str())
    except Exception:  # The class needs files or a package.
        return {"model": getattr(cls.model, "__name__", None)}
    steps = {name: built[name] for name in ("normalizer", "pre_tokenizer", "decoder")}
    is_byte_level = '"ByteLevel"' in json.dumps(built["pre_tokenizer"])
    return {"model": built["model"]["type"], **(steps if is_byte_level else {})}


def derive():
    from tests.support import stacks

    def run(stack, part, *names):
        command = [stacks.python(stack), "-I", __file__, part, *names]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    table = {"4.33": run("t433", "on_4_33"), "4.57": run("t457", "on_4_57")}
    return {**table, "5": run("t5", "on_5", *table["4.57"]["classes"])}


def as_text(value, depth=0):
    """JSON with a line for each class."""
    if depth == 3 or not isinstance(value, dict) or all(isinstance(each, str) for each in value.values()):
        return json.dumps(value, ensure_ascii=False)
    indent = "\n" + "  " * depth
    lines = (f"{indent}  {json.dumps(key)}: {as_text(each, depth + 1)}" for key, each in value.items())
    return "{" + ",".join(lines) + indent + "}"


if __name__ == "__main__" and sys.argv[1:]:
    json.dump(globals()[sys.argv[1]](__import__("transformers")), sys.stdout)
elif __name__ == "__main__":
    from hf_tokext.files.reading import CONFIGS

    (CONFIGS / "source_classes.json").write_text(as_text(derive()) + "\n", "utf-8")

"""Derives tokenizer_configs/source_classes.json from transformers 4.57 and 5.

`python -m tests.reading.derive_classes` rewrites the file. Each version runs this script for its own part.
"""

import inspect
import io
import itertools
import json
import subprocess
import sys

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
GENERIC = ("TokenizersBackend", "PythonBackend", "PreTrainedTokenizerFast", "MistralCommonBackend")
SPARE = 200
CHARSMAP = "_spm_precompiled_charsmap"
#: Any class may define these methods. They do no more than encoding and saving, which every folder can do.
COMMON_METHODS = {
    *("update_post_processor", "build_inputs_with_special_tokens", "create_token_type_ids_from_sequences"),
    *("get_special_tokens_mask", "save_vocabulary"),
}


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


def extras(cls):
    """What a folder loses with the class: its choice of languages, and methods that the generic one lacks."""
    from transformers import PreTrainedTokenizerFast

    methods = {name for name, member in vars(cls).items() if inspect.isfunction(member) and name[0] != "_"}
    options = [
        name for name in ("src_lang", "tgt_lang", "language", "task", "fill_token") if name in defaults(cls)
    ]
    options += ["pad_token_type_id"] if "_pad_token_type_id" in inspect.getsource(cls) else []
    return options + sorted(methods - COMMON_METHODS - {*dir(PreTrainedTokenizerFast)})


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
            if extras(fast):
                entry["extras"] = extras(fast)
        classes[name] = entry
    types = {kind: (fast or slow or "") for kind, (slow, fast) in TOKENIZER_MAPPING_NAMES.items()}
    types = {kind: name.removesuffix("Fast") for kind, name in types.items() if name not in ("", *GENERIC)}
    return {"classes": classes, "model_types": types}


def on_5(transformers):
    from transformers.models.auto import tokenization_auto as auto

    classes, pipelines, charsmap = {}, [], some_charsmap()
    for name in sorted({*class_names(transformers), *sys.argv[2:]}):
        cls = auto.tokenizer_class_from_name(name)
        if not (isinstance(cls, type) and issubclass(cls, transformers.TokenizersBackend)):
            continue
        entry = classes[name] = {"roles": roles(cls)}
        if cls is not transformers.TokenizersBackend and "__init__" in vars(cls):
            entry.update(built_by(cls, charsmap, pipelines))
    types = {}
    for kind, name in auto.TOKENIZER_MAPPING_NAMES.items():
        if name in GENERIC:
            types[kind] = "PreTrainedTokenizerFast"
        elif name and kind in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS:
            types[kind] = name
    numbered = {str(number): parts for number, parts in enumerate(pipelines)}
    return {"classes": classes, "pipelines": numbered, "model_types": dict(sorted(types.items()))}


def some_charsmap():
    import sentencepiece
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    file, options = io.BytesIO(), {"vocab_size": 6, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(["a b"]), model_writer=file, **options)
    return ModelProto.FromString(file.getvalue()).normalizer_spec.precompiled_charsmap


def built_by(cls, charsmap, pipelines):
    """The options that change the class's pipeline, and the number in `pipelines` for each set of them."""

    def build(options):
        options = {**options, CHARSMAP: charsmap} if options.get(CHARSMAP) else options
        built = json.loads(cls(**pieces, **options).backend_tokenizer.to_str())
        flags = ("type", "byte_fallback", "ignore_merges", "end_of_word_suffix")
        parts = {name: built[name] for name in ("normalizer", "pre_tokenizer", "decoder")}
        parts["model"] = {flag: built["model"][flag] for flag in flags if built["model"].get(flag)}
        if built["model"].get("unk_id", SPARE) < SPARE:  # The class has not looked the token up.
            parts["model"]["unk_id"] = built["model"]["unk_id"]
        return json.loads(json.dumps(parts), object_hook=without_charsmap)

    texts = dict.fromkeys([*map(str, range(SPARE)), *roles(cls).values()])
    pieces = (
        {"vocab": [(text, 0.0) for text in texts]} if getattr(cls.model, "__name__", "") == "Unigram" else {}
    )
    try:
        plain = build({})
    except Exception:  # The class needs files or a package.
        return {}
    flags = {name: each for name, each in defaults(cls).items() if isinstance(each, bool)}
    flags |= {
        name: None for name in ("add_prefix_space", "strip_accents") if defaults(cls).get(name, 0) is None
    }
    options = {
        name: default
        for name, default in {**flags, CHARSMAP: False}.items()
        if any(build({name: value}) != plain for value in {True, False} - {default})
    }
    numbers = {}
    for values in itertools.product(*(dict.fromkeys([each, True, False]) for each in options.values())):
        changed = {name: value for name, value in zip(options, values) if value != options[name]}  # noqa: B905
        if (parts := build(changed)) not in pipelines:
            pipelines.append(parts)
        numbers[" ".join(f"{name}={value}" for name, value in changed.items())] = str(pipelines.index(parts))
    return {"options": options, "pipelines": numbers}


def without_charsmap(step):
    return {"type": "Precompiled"} if step.get("type") == "Precompiled" else step


def derive():
    from tests.support import stacks

    def run(stack, part, *names):
        command = [stacks.python(stack), "-I", __file__, part, *names]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    table = {"4.57": run("t457", "on_4_57")}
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

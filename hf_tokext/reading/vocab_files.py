"""Reads files such as vocab.txt, vocab.json and spiece.model, which say nothing of how text is split.

The tokenizer's class determines the splitting. We build the pipelines of the commonest classes ourselves, and
ask transformers for the others.
"""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from ..errors import TokextError, one_line
from ..files.reading import read_bytes, read_json, read_text
from ..formats.pipeline import parse_pipeline
from ..formats.readers import blamed_on
from ..formats.tokenizer_json import split_step
from ..runtime.tokenizer.settings import CONFIG_FILE, JSON_FILE, AddedToken
from ..vocabulary import Conventions, Vocabulary, steps, to_text
from .configs import BERT_KEYS, VOCAB_TEXT, Configs, token_text
from .loading import load_class
from .source_classes import BERT, CLIP, GPT2, QWEN, ROBERTA, SourceClass, class_named

VOCAB_JSON, MERGES_FILE = "vocab.json", "merges.txt"
#: The sizes by which a vocab.json is recognised without a config.
_CLASS_BY_SIZE = {151_643: QWEN[0], 50_265: ROBERTA[0]}
#: An uncased vocabulary may hold a few words with capitals. In a cased one, a third of the pieces have some.
_CASED_SHARE = 0.05
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def is_class_file(path: Path, configs: Configs) -> bool:
    source = configs.source_class
    return path.name in (VOCAB_JSON, VOCAB_TEXT) or (source.has_own_files and path.name in source.files)


def refuse_python_class(folder: Path, source: SourceClass) -> NoReturn:
    models = [folder / name for name in source.files if name.endswith((".model", ".spm"))]
    model = next(filter(Path.exists, models), None)
    alone = f" To use its SentencePiece model alone, with that file's own ids, pass {shlex.quote(str(model))}"
    raise TokextError(
        f"{folder}: {source.name} works only in Python, so no {JSON_FILE} can give its ids. Load the folder "
        f"as it is with AutoTokenizer, or measure it with `hf-tokext evaluate`.{alone if model else ''}"
    )


def read_class_files(path: Path, configs: Configs) -> tuple[Vocabulary, dict[str, Any], Configs]:
    """Returns the vocabulary, the tokenizer.json that its class builds, and configs that name that class."""
    document, source = built_pipeline(path, configs) or (
        _ask_transformers(path, configs),
        configs.source_class,
    )
    with blamed_on(path):
        vocabulary = parse_pipeline(document)
    if not configs.source_class.name:
        note = (
            f"No config names the class of {path.name}, so it was read as {source.name} reads it. "
            f"For another, pass a folder whose {CONFIG_FILE} sets tokenizer_class."
        )
        vocabulary = replace(vocabulary, conventions=Conventions(notes=(note,)))
        configs = replace(configs, tokenizer={**configs.tokenizer, "tokenizer_class": source.name})
    return vocabulary, document, configs


def _ask_transformers(path: Path, configs: Configs) -> dict[str, Any]:
    try:
        return json.loads(load_class(path.parent, configs.class_name).backend_tokenizer.to_str())
    except Exception as error:  # A class of transformers can raise anything.
        raise TokextError(
            f"{path}: only {configs.source_class.name} can read it, and transformers could not make a "
            f"{JSON_FILE} with that class ({one_line(error)}). Pass a folder that has that file."
        ) from None


def built_pipeline(path: Path, configs: Configs) -> tuple[dict[str, Any], SourceClass] | None:
    """Builds the file's tokenizer.json without transformers, or returns None if we do not know how.

    The class is returned with it, since it is guessed where no config names one.
    """
    source = configs.source_class
    read_bytes(path)  # This refuses an empty file, a huge one and a Git LFS pointer.
    known = {VOCAB_TEXT: BERT, VOCAB_JSON: (*GPT2, *ROBERTA, *QWEN, CLIP)}.get(path.name, ())
    if source.name and (source.name not in known or configs.tokenizer.get("add_bos_token")):
        return None
    if path.name == VOCAB_TEXT:
        vocab = {line: index for index, line in enumerate(read_text(path).removesuffix("\n").split("\n"))}
        source = source if source.name else class_named(BERT[0])
        fits = {*_roles(source, configs).values()} <= vocab.keys()
    else:
        vocab = read_json(path)
        source = source if source.name else class_named(_CLASS_BY_SIZE.get(len(vocab), GPT2[0]))
        fits = "a</w>" in vocab
        if source.name != CLIP:
            fits = not fits and {*to_text(bytes(range(32, 127)))} <= vocab.keys()
    if not fits and configs.source_class.name:
        return None
    if not fits:
        raise TokextError(
            f"{path}: a vocabulary of a kind other than GPT-2's or BERT's. Pass the folder that has it "
            f"together with its {CONFIG_FILE}, which names its tokenizer_class."
        )
    roles = _roles(source, configs)
    if path.name == VOCAB_TEXT:
        parts = _bert(path, vocab, roles, configs)
    else:
        parts = _bpe(path, vocab, source, roles, configs.tokenizer.get("pretokenize_regex"))
    tokens = {
        text: AddedToken(vocab[text], text, lstrip=role == "mask_token" and source.name in ROBERTA)
        for role, text in roles.items()
        if text in vocab
    }
    tokens.update((token.text, token) for token in configs.declared_tokens() if token.text in tokens)
    added = [{"id": token.id, **token.entry()} for token in sorted(tokens.values())]
    return {"version": "1.0", "added_tokens": added, **parts}, source


def _roles(source: SourceClass, configs: Configs) -> dict[str, str]:
    defaults = source.roles or source.roles_on_5
    return {role: token_text(configs.tokenizer.get(role)) or text for role, text in defaults.items()}


def _bert(path: Path, vocab: dict[str, int], roles: dict[str, str], configs: Configs) -> dict[str, Any]:
    flags = {flag: configs.tokenizer.get(key, default) for key, (default, flag) in BERT_KEYS.items()}
    is_cased = sum(text.isalpha() and text != text.lower() for text in vocab) > _CASED_SHARE * len(vocab)
    if is_cased and not configs.source_class.name and "do_lower_case" not in configs.tokenizer:
        raise TokextError(
            f"{path}: many of its pieces have capitals, and nothing says whether text is lowercased first. "
            f'Put {{"do_lower_case": false}}, or true, in a {CONFIG_FILE} beside it, and pass their folder.'
        )
    # If a line occurs twice, BERT's class uses the later id. The earlier one gets a placeholder.
    free = sorted({*range(max(vocab.values()))} - {*vocab.values()})
    vocab = {**vocab, **{f"[repeated line {index}]": index for index in free}}
    model = {"unk_token": roles["unk_token"], "continuing_subword_prefix": "##"}
    return {
        "normalizer": {"type": "BertNormalizer", "clean_text": True, **flags},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _processor("Bert", vocab, roles["cls_token"], roles["sep_token"]),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", **model, "max_input_chars_per_word": 100, "vocab": vocab},
    }


def _processor(kind: str, vocab: dict[str, int], cls: str, sep: str) -> dict[str, Any]:
    return {"type": f"{kind}Processing", "sep": [sep, vocab[sep]], "cls": [cls, vocab[cls]]}


def _bpe(
    path: Path, vocab: dict[str, int], source: SourceClass, roles: dict[str, str], pattern: str | None
) -> dict[str, Any]:
    file = path.with_name(MERGES_FILE)
    if not file.exists():
        raise TokextError(f"{path}: needs its {MERGES_FILE} beside it. Copy that from the same checkpoint.")
    read_bytes(file)
    merges = []
    for number, line in enumerate(read_text(file).split("\n"), start=1):
        if line.strip() and not line.startswith("#version"):
            pair = line.split()
            if len(pair) != 2 or not {*pair, "".join(pair)} <= vocab.keys():
                raise TokextError(
                    f"{file}, line {number}: not two pieces of {VOCAB_JSON} that join to a third. "
                    "Download both files again, from one checkpoint."
                )
            merges.append(" ".join(pair))
    parts: dict[str, Any] = {
        "normalizer": None,
        "pre_tokenizer": _BYTE_LEVEL,
        "post_processor": {**_BYTE_LEVEL, "trim_offsets": False},
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }
    flags = {"trim_offsets": source.name != CLIP, "add_prefix_space": False}
    if source.name in ROBERTA:
        parts["post_processor"] = _processor("Roberta", vocab, roles["cls_token"], roles["sep_token"]) | flags
    built = source.built_on_5({}) or {}
    if source.name == CLIP:
        parts.update({name: built[name] for name in ("normalizer", "pre_tokenizer", "decoder")})
        parts["model"].update(
            unk_token=roles["unk_token"], continuing_subword_prefix="", end_of_word_suffix="</w>"
        )
        parts["post_processor"] = _processor("Roberta", vocab, roles["bos_token"], roles["eos_token"]) | flags
    if source.name in QWEN:
        pattern = pattern or next(steps(built["pre_tokenizer"]))["pattern"]["Regex"]
        cutters = [split_step(pattern), {**_BYTE_LEVEL, "use_regex": False}]
        parts.update(normalizer={"type": "NFC"}, pre_tokenizer={"type": "Sequence", "pretokenizers": cutters})
    return parts

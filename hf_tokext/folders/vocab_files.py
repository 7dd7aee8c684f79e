"""vocab.json with merges.txt, and BERT's vocab.txt: vocabularies whose pipeline only their class knows."""

from pathlib import Path
from typing import Any

from ..errors import TokextError
from ..files.reading import read_bytes, read_json, read_text
from ..formats.bytelevel import to_text
from ..formats.tokenizer_json import split_step
from ..runtime.tokenizer.settings import JSON_FILE, AddedToken
from .class_options import BERT_KEYS
from .configs import Configs, token_text
from .families import families
from .source_classes import SourceClass, class_named, source_classes

VOCAB_JSON, MERGES_FILE, VOCAB_TEXT = "vocab.json", "merges.txt", "vocab.txt"
#: The advice for any tokenizer that transformers reads and we do not.
RESAVE = (
    "If transformers loads it as a fast tokenizer, run AutoTokenizer.from_pretrained(FOLDER)"
    f".save_pretrained(NEW), which writes a {JSON_FILE}, and pass NEW."
)
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def read_vocab_files(path: Path, configs: Configs) -> tuple[dict[str, Any], SourceClass]:
    """The tokenizer.json that the source's class would make, and that class, guessed if none is named."""
    source = configs.source_class
    read_bytes(path)  # refuses an empty file, a huge one and a Git LFS pointer
    if path.name == VOCAB_TEXT:
        vocab = {line: index for index, line in enumerate(read_text(path).removesuffix("\n").split("\n"))}
        source = source if source.name else class_named("BertTokenizer")
        fits = source.files == "bert" and {*_roles(source, configs).values()} <= vocab.keys()
    else:
        vocab = read_json(path)
        sized = (each for each in source_classes().values() if each.pieces == len(vocab))
        source = source if source.name else next(sized, class_named("GPT2Tokenizer"))
        is_byte_level = {*to_text(bytes(range(32, 127)))} <= vocab.keys()
        fits = source.files not in (None, "bert") and is_byte_level
    if not fits:
        kind = source.name if configs.source_class.name else "a kind other than GPT-2's or BERT's"
        raise TokextError(f"{path}: a vocabulary of {kind}, which we read only as a {JSON_FILE}. {RESAVE}")
    roles = _roles(source, configs)
    parts = _bert(vocab, roles, configs) if path.name == VOCAB_TEXT else _bpe(path, vocab, source, roles)
    tokens = {
        text: AddedToken(vocab[text], text, lstrip=role == "mask_token" and source.files == "roberta")
        for role, text in roles.items()
        if text in vocab
    }
    tokens.update((token.text, token) for token in configs.declared_tokens() if token.text in tokens)
    added = [{"id": token.id, **token.entry()} for token in sorted(tokens.values())]
    return {"version": "1.0", "added_tokens": added, **parts}, source


def _roles(source: SourceClass, configs: Configs) -> dict[str, str]:
    return {role: token_text(configs.tokenizer.get(role)) or text for role, text in source.roles.items()}


def _bert(vocab: dict[str, int], roles: dict[str, str], configs: Configs) -> dict[str, Any]:
    flags = {flag: configs.tokenizer.get(key, default) for key, (default, flag) in BERT_KEYS.items()}
    if not configs.source_class.name and "do_lower_case" not in configs.tokenizer:
        # Only a cased model has pieces with capitals, apart from its tokens in brackets.
        flags["lowercase"] = not any(text.isascii() and text.isalpha() and text.istitle() for text in vocab)
    # BERT's class lets the later of two equal lines win, and the earlier id then stands for nothing.
    free = sorted({*range(max(vocab.values()))} - {*vocab.values()})
    vocab = {**vocab, **{f"[repeated line {index}]": index for index in free}}
    model = {"unk_token": roles["unk_token"], "continuing_subword_prefix": "##"}
    return {
        "normalizer": {"type": "BertNormalizer", "clean_text": True, **flags},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **_ends(vocab, roles)},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", **model, "max_input_chars_per_word": 100, "vocab": vocab},
    }


def _ends(vocab: dict[str, int], roles: dict[str, str]) -> dict[str, Any]:
    return {name: [roles[f"{name}_token"], vocab[roles[f"{name}_token"]]] for name in ("sep", "cls")}


def _bpe(path: Path, vocab: dict[str, int], source: SourceClass, roles: dict[str, str]) -> dict[str, Any]:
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
    if source.files == "roberta":
        flags = {"trim_offsets": True, "add_prefix_space": False}
        parts["post_processor"] = {"type": "RobertaProcessing", **_ends(vocab, roles), **flags}
    if source.files == "qwen2":
        cutters = [split_step(families()["qwen"]["pattern"]), {**_BYTE_LEVEL, "use_regex": False}]
        parts.update(normalizer={"type": "NFC"}, pre_tokenizer={"type": "Sequence", "pretokenizers": cutters})
    return parts

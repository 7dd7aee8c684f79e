"""Byte-level BPE, WordPiece and characters, as pipelines of tokenizers' stock parts."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import regex
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from ..errors import TokextError
from ..formats import llama_cpp
from ..formats.pipeline import parse_pipeline
from ..learning.evidence import Evidence
from ..learning.words import count_characters, recut
from ..runtime.tokenizer.engines import to_text
from ..runtime.tokenizer.json_parts import template_processor
from ..vocabulary import AddedToken, Vocabulary
from .fixed_tokens import Fixed, with_spare_ids
from .merges import byte_merges, covering, filled, word_pieces
from .passages import word_pattern
from .settings import TrainingSettings, too_small

_BYTES = frozenset(pre_tokenizers.ByteLevel.alphabet())


def learn_pipeline(
    counts: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence
) -> Vocabulary:
    learn = {"byte-bpe": _byte_bpe, "wordpiece": _wordpiece, "char": _characters}[settings.algorithm]
    document = learn(counts, settings, fixed, evidence)
    model = document["model"]
    controls, given = set(fixed.controls), len({*fixed.controls, *fixed.words})
    learned = [text for text in sorted(model["vocab"], key=model["vocab"].get) if text not in controls]
    # Do not add a word that the model has already: tokenizers 0.13 would ignore the added token. Only a
    # single character can be in both.
    words = [word for word in fixed.words if word not in model["vocab"]]
    size = len(controls) + len(learned) + len(words)
    if size > settings.vocab_size:
        raise too_small(settings, size, size - given, given)
    if settings.algorithm != "char":
        fixed = with_spare_ids(fixed, settings, size)
    ids = model["vocab"] = {text: index for index, text in enumerate([*fixed.controls, *learned])}
    added = [AddedToken(ids[text], text) for text in fixed.controls]
    added += [AddedToken(index, word, special=False) for index, word in enumerate(words, len(ids))]
    document["added_tokens"] = [{"id": token.id, **token.entry()} for token in added]
    conventions = fixed.conventions
    document["post_processor"] = template_processor(conventions.single, conventions.pair, ids)
    return replace(parse_pipeline(document), conventions=conventions)


def _known_patterns(words: Counter[str], settings: TrainingSettings) -> Sequence[str]:
    """Returns split patterns that llama.cpp knows by name, so that the result runs there."""
    counts = count_characters(words)
    marks = sum(count for character, count in counts.items() if unicodedata.category(character)[0] == "M")
    # Llama 3's pattern, which llama.cpp also calls dbrx, gives the fewest tokens, but splits words at
    # combining marks. The other two do not.
    name = "qwen35" if settings.split_digits else "deepseek-v3" if marks * 1000 > counts.total() else "dbrx"
    return llama_cpp.pre_tokenizers()[name].splits


def _byte_bpe(
    words: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence
) -> dict[str, Any]:
    if settings.rules:
        try:
            splits = [
                *_digits(settings),
                pre_tokenizers.Split(Regex(word_pattern(settings.rules)), "isolated"),
            ]
        except Exception as error:  # tokenizers raises nothing narrower
            raise TokextError(f"tokenizers cannot read the preset's rules ({error}). Correct them.") from None
    else:
        patterns = _known_patterns(words, settings)
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
        words = recut(words, _isolating(patterns))

    terms = set(fixed.words)
    alphabet = [character for character in settings.alphabet if character not in terms]
    forced = {c.encode()[:end] for c in alphabet for end in range(2, len(c.encode()) + 1)}
    room = settings.vocab_size - len({*fixed.controls, *terms} - _BYTES)
    learned = islice(byte_merges(words, settings, evidence, alphabet), max(room - len(_BYTES), len(forced)))
    merges = [(to_text(left), to_text(right)) for left, right in learned]
    pieces = _numbered([*sorted(_BYTES), *map("".join, merges)])
    if shared := pieces.keys() & _misread(fixed):
        raise TokextError(f"byte-bpe spells other bytes as {min(shared)!r}. Take that token off your list.")

    tokenizer = Tokenizer(models.BPE(pieces, merges))
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False, trim_offsets=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, byte_level])
    respelled = [
        decoders.Replace(Regex(rf"\A{_escaped(text)}\z"), to_text(text.encode())) for text in _misread(fixed)
    ]
    tokenizer.decoder = (
        decoders.Sequence([*respelled, decoders.ByteLevel()]) if respelled else decoders.ByteLevel()
    )
    return json.loads(tokenizer.to_str())


def _isolating(patterns: Sequence[str]) -> Callable[[str], list[str]]:
    """Splits a text as a sequence of tokenizers' `Split` steps does, into matches and the rest."""
    splits = [regex.compile(f"({pattern})").split for pattern in patterns]

    def cut(text: str) -> list[str]:
        parts = [text]
        for split in splits:
            parts = [each for part in parts for each in split(part) if each]
        return parts

    return cut


def _misread(fixed: Fixed) -> list[str]:
    """Lists the given tokens, such as café, that a byte-level decoder would misread as raw bytes."""
    return [
        text for text in (*fixed.controls, *fixed.words) if not text.isascii() and _BYTES.issuperset(text)
    ]


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _wordpiece(
    words: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence
) -> dict[str, Any]:
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), *_digits(settings)])
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    normalize, split = tokenizer.normalizer.normalize_str, tokenizer.pre_tokenizer.pre_tokenize_str
    words = recut(words, lambda text: [word for word, _ in split(normalize(text))])

    forced = re.sub(r"\s", "", settings.alphabet)
    alphabet = list(dict.fromkeys([*covering(count_characters(words), settings, evidence), *forced]))
    inner = set("".join(word[1:] for word in words)) | {c for c in forced if _continues(tokenizer, c)}
    given = [*fixed.controls, *fixed.words]
    texts = [*given, *alphabet, *(f"##{character}" for character in alphabet if character in inner)]
    learned = (
        text[1:] if text[0] == " " else f"##{text}"
        for text in word_pieces(words, settings, evidence, alphabet)
    )
    pieces = filled(texts, learned, settings.vocab_size)[len(set(given)) :]
    tokenizer.model = models.WordPiece(_numbered(pieces), unk_token=fixed.conventions.roles["unk_token"])
    return json.loads(tokenizer.to_str())


def _continues(tokenizer: Tokenizer, character: str) -> bool:
    """Says whether the character can stand inside a word, where WordPiece needs a second piece for it."""
    words = tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(f"a{character}"))
    return [word for word, _ in words] == [f"a{character}"]


def _characters(
    words: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence
) -> dict[str, Any]:
    """Builds a BPE with no merges, which needs no pre-tokenizer and can be extended later."""
    alphabet = dict.fromkeys([*covering(count_characters(words), settings, evidence), *settings.alphabet])
    tokenizer = Tokenizer(models.BPE(_numbered(alphabet), [], unk_token=fixed.conventions.roles["unk_token"]))
    tokenizer.decoder = decoders.Fuse()
    return json.loads(tokenizer.to_str())


def _numbered(pieces: Iterable[str]) -> dict[str, int]:
    return {text: index for index, text in enumerate(pieces)}


def _digits(settings: TrainingSettings) -> list[Any]:
    return [pre_tokenizers.Digits(individual_digits=True)] if settings.split_digits else []

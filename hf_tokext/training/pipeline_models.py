"""Byte-level BPE, WordPiece and characters, as pipelines of tokenizers' stock parts."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from ..errors import TokextError
from ..formats import llama_cpp
from ..formats.pipeline import parse_pipeline
from ..runtime.tokenizer.engines import to_text
from ..runtime.tokenizer.json_parts import template_processor
from ..vocabulary import AddedToken, Vocabulary
from .fixed_tokens import Fixed
from .passages import count_characters, word_pattern
from .settings import TrainingSettings
from .size_errors import too_large, too_small

_BYTES = frozenset(pre_tokenizers.ByteLevel.alphabet())


def learn_pipeline(texts: list[str], settings: TrainingSettings, fixed: Fixed) -> Vocabulary:
    learn = {"byte-bpe": _byte_bpe, "wordpiece": _wordpiece, "char": _characters}[settings.algorithm]
    document = learn(texts, settings, fixed)
    model = document["model"]
    controls, given = set(fixed.controls), len({*fixed.controls, *fixed.words})
    learned = [text for text in sorted(model["vocab"], key=model["vocab"].get) if text not in controls]
    # Do not add a word that the model has already: tokenizers 0.13 would ignore the added token. Only a
    # single character can be in both.
    words = [word for word in fixed.words if word not in model["vocab"]]
    size = len(controls) + len(learned) + len(words)
    if size > settings.vocab_size:
        raise too_small(settings, size, size - given, given)
    if size < settings.vocab_size and settings.algorithm != "char":
        raise too_large(settings, size)
    ids = model["vocab"] = {text: index for index, text in enumerate([*fixed.controls, *learned])}
    added = [AddedToken(ids[text], text) for text in fixed.controls]
    added += [AddedToken(index, word, special=False) for index, word in enumerate(words, len(ids))]
    document["added_tokens"] = [{"id": token.id, **token.entry()} for token in added]
    conventions = fixed.conventions
    document["post_processor"] = template_processor(conventions.single, conventions.pair, ids)
    return replace(parse_pipeline(document), conventions=conventions)


def _splits(texts: list[str], settings: TrainingSettings) -> list[Any]:
    """A preset's rules, or else a pattern that llama.cpp knows by name, so that the result runs there."""
    if settings.rules:
        try:
            return [*_digits(settings), pre_tokenizers.Split(Regex(word_pattern(settings.rules)), "isolated")]
        except Exception as error:  # tokenizers raises nothing narrower
            raise TokextError(f"tokenizers cannot read the preset's rules ({error}). Correct them.") from None
    counts = count_characters(texts)
    marks = sum(count for character, count in counts.items() if unicodedata.category(character)[0] == "M")
    # Llama 3's pattern, here called dbrx, gives the fewest tokens, but only the others keep marks in words.
    name = "qwen35" if settings.split_digits else "deepseek-v3" if marks * 1000 > counts.total() else "dbrx"
    return [pre_tokenizers.Split(Regex(each), "isolated") for each in llama_cpp.pre_tokenizers()[name].splits]


def _byte_bpe(texts: list[str], settings: TrainingSettings, fixed: Fixed) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False, trim_offsets=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*_splits(texts, settings), byte_level])
    respelled = [
        decoders.Replace(Regex(rf"\A{_escaped(text)}\z"), to_text(text.encode())) for text in _misread(fixed)
    ]
    tokenizer.decoder = (
        decoders.Sequence([*respelled, decoders.ByteLevel()]) if respelled else decoders.ByteLevel()
    )

    length = None
    if settings.max_piece_length:
        # The trainer's limit is in bytes, and is exclusive.
        width = sum(len(text.encode()) for text in texts) / sum(map(len, texts))
        length = math.ceil(settings.max_piece_length * round(width)) + 1
    room = settings.vocab_size - len({*fixed.controls, *fixed.words} - _BYTES)
    trainer = trainers.BpeTrainer(
        vocab_size=max(room, 0),
        min_frequency=settings.min_frequency,
        initial_alphabet=sorted(_BYTES),
        max_token_length=length,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    document = json.loads(tokenizer.to_str())
    if shared := {*document["model"]["vocab"]} & {*_misread(fixed)}:
        raise TokextError(f"byte-bpe spells other bytes as {min(shared)!r}. Take that token off your list.")
    _force_characters(document["model"], settings.alphabet, room, {*fixed.words})
    return document


def _misread(fixed: Fixed) -> list[str]:
    """Given tokens, such as café, that the decoder would take for GPT-2's spelling of other bytes."""
    return [
        text for text in (*fixed.controls, *fixed.words) if not text.isascii() and _BYTES.issuperset(text)
    ]


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _force_characters(model: dict[str, Any], alphabet: str, room: int, words: set[str]) -> None:
    """Joins the bytes of each character by merges that rank last, in the place of the last learned ones."""
    spelled = [to_text(character.encode()) for character in dict.fromkeys(alphabet) if character not in words]
    if all(len(text) == 1 for text in spelled):
        return
    learned = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in model["merges"]]
    surplus = 0
    while True:
        del learned[max(len(learned) - surplus, 0) :]
        ranks = {merge: rank for rank, merge in enumerate(learned)}
        for text in spelled:
            _join(list(text), ranks)
        pieces = dict.fromkeys([*sorted(_BYTES), *map("".join, ranks)])
        # Dropping a learned merge can make a forced one necessary, so repeat until the pieces fit.
        surplus = len(pieces) - room
        if surplus <= 0 or not learned:
            break
    model["vocab"], model["merges"] = {text: index for index, text in enumerate(pieces)}, list(ranks)


def _join(parts: list[str], ranks: dict[Any, int]) -> None:
    """Merges as the model would, and adds a merge to `ranks` wherever that stops early."""
    while len(parts) > 1:
        pairs = list(zip(parts, parts[1:], strict=False))  # noqa: RUF007
        first = min(range(len(pairs)), key=lambda place: ranks.get(pairs[place], len(ranks)))
        ranks.setdefault(pairs[first], len(ranks))
        parts[first : first + 2] = ["".join(pairs[first])]


def _wordpiece(texts: list[str], settings: TrainingSettings, fixed: Fixed) -> dict[str, Any]:
    tokenizer = Tokenizer(models.WordPiece(unk_token=fixed.conventions.roles["unk_token"]))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), *_digits(settings)])
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    counts = count_characters(texts)
    visible = Counter({c: n for c, n in counts.items() if tokenizer.normalizer.normalize_str(c).strip()})
    alphabet = _alphabet(visible, settings.character_coverage, 0, re.sub(r"\s", "", settings.alphabet))
    # The trainer counts its special tokens toward the size, whether or not it would have learned them.
    given = [
        *fixed.controls,
        *fixed.words,
        *(f"##{c}" for c in settings.alphabet if _continues(tokenizer, c)),
    ]
    trainer = trainers.WordPieceTrainer(
        vocab_size=settings.vocab_size,
        min_frequency=settings.min_frequency,
        special_tokens=list(dict.fromkeys(given)),
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    document = json.loads(tokenizer.to_str())
    for word in fixed.words:
        del document["model"]["vocab"][word]
    return document


def _continues(tokenizer: Tokenizer, character: str) -> bool:
    """Whether the character can stand inside a word, where WordPiece needs a second piece for it."""
    words = tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalizer.normalize_str(f"a{character}"))
    return [word for word, _ in words] == [f"a{character}"]


def _characters(texts: list[str], settings: TrainingSettings, fixed: Fixed) -> dict[str, Any]:
    """BPE with no merges, which needs no pre-tokenizer and can be extended later."""
    counts = count_characters(texts)
    alphabet = _alphabet(counts, settings.character_coverage, settings.min_frequency, settings.alphabet)
    vocab = {character: index for index, character in enumerate(alphabet)}
    tokenizer = Tokenizer(models.BPE(vocab, [], unk_token=fixed.conventions.roles["unk_token"]))
    tokenizer.decoder = decoders.Fuse()
    return json.loads(tokenizer.to_str())


def _alphabet(
    counts: Counter[str], coverage: float | None, min_frequency: int, forced: Iterable[str]
) -> list[str]:
    ranked = [(character, count) for character, count in counts.most_common() if count >= min_frequency]
    wanted = (coverage or 1) * counts.total()
    before = accumulate((count for _, count in ranked), initial=0)
    covering = [character for (character, _), done in zip(ranked, before, strict=False) if done < wanted]
    return list(dict.fromkeys([*covering, *forced]))


def _digits(settings: TrainingSettings) -> list[Any]:
    return [pre_tokenizers.Digits(individual_digits=True)] if settings.split_digits else []

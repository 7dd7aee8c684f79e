"""BPE and Unigram through SentencePiece's trainer, set so that no text is dropped, folded or lost."""

import io
import re
import string
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sentencepiece import SentencePieceTrainer

from ..errors import TokextError
from ..folders.families import with_family
from ..formats.sentencepiece import ModelProto, parse_sentencepiece
from ..vocabulary import SPACE, PieceType, Vocabulary
from .fixed_tokens import Fixed
from .passages import count_characters, word_finder
from .settings import TrainingSettings
from .size_errors import too_large, too_small

LOSSLESS = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
    "byte_fallback": True,
    "max_sentence_length": 1 << 30,
}
#: The trainer's own pieces: its unknown token, which we replace, and the bytes.
_META = 1 + 256
# The trainer drops any row that holds this character, but keeps a NUL out of every piece.
_DROPS_ROW = "▅"
# Where a row is one word, the trainer would cut it at whitespace. Noncharacters stand in for that.
_HIDDEN = "\ufdd2\ufdd3\ufdd4\ufdd5"
_HIDE, _SHOW = str.maketrans(" \t\r\n", _HIDDEN), str.maketrans(_HIDDEN, f"{SPACE}\t\r\n")
# Unigram's result depends on the number of threads, so that is the same on every machine.
_UNIGRAM_THREADS = 8


def learn_sentencepiece(texts: list[str], settings: TrainingSettings, fixed: Fixed) -> Vocabulary:
    given = len(fixed) + 256
    room = settings.vocab_size - given
    words = [word.replace(" ", SPACE) for word in fixed.words]
    forced = [character for character in _forced(texts, settings) if character not in words]
    if room < len(forced) and _automatic_coverage(settings):
        characters = len({*count_characters(texts), " "} | set(settings.alphabet))
        raise too_small(settings, given + characters, characters, given, minimum=given + len(forced))
    try:
        proto = _run_trainer(texts, settings, max(room, 1))
    except RuntimeError as error:
        if not (found := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))):
            raise TokextError(f"SentencePiece could not learn from this corpus: {error}") from None
        # The size is too small for the required characters. Train again on characters alone to learn which
        # they are, since the forced ones may be among them.
        proto = _run_trainer(texts, replace(settings, max_piece_length=1), int(found[1]) - _META)
    learned = {piece.piece: piece.score for piece in proto.pieces[_META:]}
    if settings.rules:
        learned = {text.translate(_SHOW): score for text, score in learned.items()}
    lowest = min(learned.values(), default=0.0)
    for character in forced:
        if character not in learned:
            learned[character] = lowest = lowest - 1
    _drop_surplus(learned, room, forced, drop_characters=_automatic_coverage(settings))
    if len(learned) > room:
        raise too_small(settings, given + len(learned), len(learned), given)
    if len(learned) < room:
        raise too_large(settings, given + len(learned))

    _fill(proto, settings, fixed, words, learned)
    vocabulary = replace(parse_sentencepiece(proto.SerializeToString()), conventions=fixed.conventions)
    return with_family(vocabulary, settings.family) if settings.family else vocabulary


def _automatic_coverage(settings: TrainingSettings) -> bool:
    """Whether the trainer ranks rare characters against longer pieces, by the tokens that each saves."""
    return settings.algorithm == "bpe" and settings.character_coverage is None


def _forced(texts: list[str], settings: TrainingSettings) -> list[str]:
    # Without the piece ▁, a space would be encoded as the bytes of "▁", and decode as "▁".
    characters = " " + settings.alphabet
    if _automatic_coverage(settings):
        # An ASCII piece saves nothing over its byte and would be dropped, but byte tokens never merge.
        characters += "".join(c for c in string.printable if any(c in text for text in texts))
    return list(dict.fromkeys(characters.replace(" ", SPACE)))


def _run_trainer(texts: list[str], settings: TrainingSettings, room: int) -> Any:
    options: dict[str, Any] = {}
    if _automatic_coverage(settings):
        options["auto_character_coverage"] = True
    else:
        options["character_coverage"] = settings.character_coverage or _worthwhile_coverage(texts)
    rows: Iterable[str] = (text.replace(_DROPS_ROW, "\0") for text in texts)
    if settings.rules:
        find = word_finder(settings.rules)
        options.update(split_by_unicode_script=False, split_by_number=False)
        words = (word for row in rows for word in find(row))
        if settings.algorithm == "bpe":
            rows = (f"{_hidden(word)}\t{count}" for word, count in Counter(words).items())
            options["input_format"] = "tsv"
        else:
            # Unigram picks its candidates by their number of rows, so a table of counts would mislead it.
            rows = map(_hidden, words)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(rows),
        model_writer=model,
        model_type=settings.algorithm,
        vocab_size=room + _META,
        hard_vocab_limit=False,
        max_sentencepiece_length=settings.max_piece_length or 16,
        split_digits=settings.split_digits,
        # A row is not always the start of a document, so the caller has added any leading space.
        add_dummy_prefix=False,
        bos_id=-1,
        eos_id=-1,
        num_threads=_UNIGRAM_THREADS if settings.algorithm == "unigram" else 1,
        minloglevel=2,
        **LOSSLESS,
        **options,
    )
    return ModelProto.FromString(model.getvalue())


def _hidden(word: str) -> str:
    return word.replace(" ", _HIDDEN[0]) if word.isprintable() else word.translate(_HIDE)


def _worthwhile_coverage(texts: list[str]) -> float:
    """The character coverage that keeps each character with a frequency of at least one in a million.

    A rarer one saves fewer tokens than the piece that it displaces.
    """
    counts = count_characters(texts).values()
    total = sum(counts)
    return max(sum(count for count in counts if count * 1_000_000 >= total) / total, 0.98)


def _drop_surplus(learned: dict[str, float], room: int, forced: list[str], *, drop_characters: bool) -> None:
    """Makes way for forced characters. The last merge goes first, since no other piece is built on it."""
    if len(learned) > room:
        spare = [text for text in learned if text not in forced and (drop_characters or len(text) > 1)]
        spare.sort(key=lambda text: (len(text) == 1, learned[text]))
        for text in spare[: len(learned) - room]:
            del learned[text]


def _fill(
    proto: Any, settings: TrainingSettings, fixed: Fixed, words: list[str], learned: dict[str, float]
) -> None:
    """Replaces the pieces of `proto`, with the control tokens first and the user's words last.

    So the control ids do not depend on the size, and tokenizer.json can hold the words as added tokens.
    """
    roles, spec = fixed.conventions.roles, proto.trainer_spec
    del proto.pieces[:]
    add = proto.pieces.add
    for text in fixed.controls:
        add(piece=text, type=int(PieceType.UNKNOWN if text == roles["unk_token"] else PieceType.CONTROL))
    for byte in range(256):
        add(piece=f"<0x{byte:02X}>", type=int(PieceType.BYTE))
    for text, score in learned.items():
        add(piece=text, score=score)
    for text in (*fixed.placeholders, *words):
        add(piece=text, type=int(PieceType.USER_DEFINED))
    for role in ("unk", "bos", "eos", "pad"):
        setattr(spec, f"{role}_piece", roles[f"{role}_token"])
        setattr(spec, f"{role}_id", fixed.controls.index(roles[f"{role}_token"]))
    spec.ClearField("input_format")
    spec.vocab_size = settings.vocab_size
    proto.normalizer_spec.add_dummy_prefix = settings.leading_space

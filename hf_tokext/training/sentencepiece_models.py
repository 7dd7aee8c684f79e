"""Trains BPE and Unigram as SentencePiece models, with settings that keep all text unchanged.

BPE comes from our merge learner, and Unigram from SentencePiece's trainer.
"""

import io
import random
import re
import string
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import regex
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from ..errors import TokextError
from ..formats.encoder import flat
from ..formats.sentencepiece import ModelProto, parse_sentencepiece
from ..learning.evidence import Evidence
from ..learning.words import count_characters, recut
from ..reading.families import with_family
from ..vocabulary import SPACE, PieceType, Vocabulary
from .fixed_tokens import Fixed, with_spare_ids
from .merges import character_pieces, covering, filled
from .settings import TrainingSettings, too_small

_LONGEST = 16
# As in SentencePiece, a word is a run of Han and kana, of other letters, or of anything else.
_HAN = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_SCRIPT_RUN = regex.compile(rf"(?V1) *(?:[{_HAN}]+|[\p{{L}}\p{{M}}--[{_HAN}]]+|[^ \p{{L}}]+)| +")
# SentencePiece refuses a NUL, and tokenizers would decode a piece such as <0x41> as a byte.
_UNUSABLE = re.compile("\0|^<0x[0-9a-fA-F]{2}>$")
#: The number of pieces that SentencePiece's trainer adds itself: its unknown token, and the 256 bytes.
_META = 1 + 256
# The trainer drops any row that holds this character. It is replaced by a NUL, which enters no piece.
_DROPS_ROW = "▅"
# With a preset's rules each row is one word, which the trainer would split at whitespace. So whitespace is
# replaced by Unicode noncharacters during training.
_HIDDEN = "\ufdd2\ufdd3\ufdd4\ufdd5"
_HIDE, _SHOW = str.maketrans(" \t\r\n", _HIDDEN), str.maketrans(_HIDDEN + SPACE, " \t\r\n ")
# Unigram's result depends on the number of threads, so the number is fixed on every machine.
_UNIGRAM_THREADS = 8
#: Unigram is trained with this share of extra pieces, since pieces that occur too rarely are dropped
#: afterwards.
_SURPLUS = 0.02


def learn_sentencepiece(
    words: Counter[str], settings: TrainingSettings, fixed: Fixed, evidence: Evidence
) -> Vocabulary:
    given = len(fixed) + 256
    room, characters = settings.vocab_size - given, count_characters(words)
    # Without a piece for the space, it would be encoded as the bytes of "▁", and decode as "▁".
    forced = [" ", *settings.alphabet.replace(SPACE, " ")]
    if settings.algorithm == "bpe":
        # An ASCII character is one token as a byte too, but it needs a piece to be merged with others.
        forced += [c for c in string.printable if c in characters and not evidence.bars(c)]
        forced += covering(characters, settings, evidence) if settings.character_coverage else []
    forced = [c for c in dict.fromkeys(forced) if c not in fixed.words and c != "\0"]
    if settings.algorithm == "bpe" and room < len(forced) and not settings.character_coverage:
        every = len({*characters, *forced})
        raise too_small(settings, given + every, every, given, minimum=given + len(forced))
    learned = (_bpe if settings.algorithm == "bpe" else _unigram)(words, settings, evidence, forced, room)
    if len(learned) > room:
        raise too_small(settings, given + len(learned), len(learned), given)
    model = _model_file(settings, with_spare_ids(fixed, settings, given + len(learned)), learned)
    vocabulary = replace(parse_sentencepiece(model), conventions=fixed.conventions)
    return with_family(vocabulary, settings.family) if settings.family else vocabulary


def _bpe(
    words: Counter[str], settings: TrainingSettings, evidence: Evidence, forced: list[str], room: int
) -> dict[str, float]:
    """Returns the BPE pieces and their scores. A smaller vocabulary is a prefix of a larger one."""

    def allowed(piece: str) -> bool:
        spaces_fit = bool(settings.rules) or " " not in piece[1:] or not piece.strip(" ")
        return spaces_fit and not _UNUSABLE.search(piece)

    if not settings.rules:
        words = recut(words, _SCRIPT_RUN.findall)
    settings = replace(settings, max_piece_length=settings.max_piece_length or _LONGEST)
    learned = character_pieces(words, settings, evidence, forced, allowed)
    return {text: float(-rank) for rank, text in enumerate(filled(forced, learned, room))}


def _unigram(
    words: Counter[str], settings: TrainingSettings, evidence: Evidence, forced: list[str], room: int
) -> dict[str, float]:
    """Returns Unigram's pieces and scores. If too many are too rare to keep, it retrains at a larger size."""
    coverage = settings.character_coverage or _worthwhile_coverage(words)
    rows = [word.replace(_DROPS_ROW, "\0") for word in words.elements()]
    if settings.rules:
        rows = [row.translate(_HIDE) for row in rows]
    # SentencePiece's trainer finds repeated substrings across rows too, so equal rows must not be adjacent.
    random.Random(0).shuffle(rows)
    size = max(room, 1) + int(room * _SURPLUS) * evidence.independent
    recurs = evidence.recurring(words)
    while True:
        model = _train_unigram(rows, settings, coverage, size)
        pieces = ModelProto.FromString(model).pieces[_META:]
        uses = _uses(model, rows)[_META:].tolist() if evidence.independent else None
        learned = {}
        for index, piece in enumerate(pieces):
            text = piece.piece.translate(_SHOW)
            supported = not uses or len(text) == 1 or uses[index] >= evidence.contexts(text)
            if (supported or (recurs and recurs(text))) and not evidence.bars(text):
                learned[text] = piece.score
        lowest = min(learned.values(), default=0.0)
        for character in forced:
            if character not in learned:
                learned[character] = lowest = lowest - 1
        if len(learned) >= room or len(pieces) < size:
            break
        size += max(3 * (room - len(learned)), size // 20)
    spare = sorted((text for text in learned if len(text) > 1), key=learned.__getitem__)
    for text in spare[: len(learned) - room if len(learned) > room else 0]:
        del learned[text]
    return learned


def _train_unigram(rows: list[str], settings: TrainingSettings, coverage: float, size: int) -> bytes:
    """Trains a model file of up to `size` pieces, or of the covered characters if those are more."""
    model = io.BytesIO()
    options = {
        "model_type": "unigram",
        "vocab_size": size + _META,
        "hard_vocab_limit": False,
        "character_coverage": coverage,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "max_sentence_length": 1 << 30,
        # A row is not always the start of a document, so the caller has added any leading space.
        "add_dummy_prefix": False,
        "bos_id": -1,
        "eos_id": -1,
        "num_threads": _UNIGRAM_THREADS,
        "minloglevel": 2,
        **_piece_options(settings),
    }
    try:
        _interruptible(
            lambda: SentencePieceTrainer.train(sentence_iterator=iter(rows), model_writer=model, **options)
        )
    except RuntimeError as error:
        # The trainer refuses a size that the covered characters do not fit in. All characters always fit.
        if size < (characters := len(set(chain(" ", *rows)))):
            alphabet = _train_unigram(rows, replace(settings, max_piece_length=1), coverage, characters)
            if len(ModelProto.FromString(alphabet).pieces) > size + _META:
                return alphabet
        raise TokextError(f"SentencePiece could not learn from this corpus: {error}") from None
    return model.getvalue()


def _piece_options(settings: TrainingSettings) -> dict[str, Any]:
    """Returns the options that limit pieces, as SentencePiece's trainer and model file name them."""
    return {
        "byte_fallback": True,
        "allow_whitespace_only_pieces": True,
        "max_sentencepiece_length": settings.max_piece_length or _LONGEST,
        "split_digits": settings.split_digits,
        "split_by_unicode_script": not settings.rules,
        "split_by_number": not settings.rules,
    }


def _interruptible(work: Callable[[], None]) -> None:
    """Runs SentencePiece's trainer in a thread, so that the main thread can still receive Ctrl-C."""
    result: Future[None] = Future()

    def run() -> None:
        try:
            work()
            result.set_result(None)
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    result.result()


def _uses(model: bytes, rows: list[str]) -> np.ndarray:
    """Returns how often the model uses each of its pieces to encode the rows."""
    processor, remaining = SentencePieceProcessor(model_proto=model), iter(rows)
    uses = np.zeros(len(processor), np.int64)
    while batch := list(islice(remaining, 10_000)):
        uses += np.bincount(flat(processor.encode(batch)), minlength=len(uses))
    return uses


def _worthwhile_coverage(words: Counter[str]) -> float:
    """Returns the character coverage that keeps each character with a frequency of at least one in a million.

    A rarer character saves fewer tokens than the piece that it would displace.
    """
    counts = count_characters(words).values()
    total = sum(counts)
    return max(sum(count for count in counts if count * 1_000_000 >= total) / total, 0.98)


def _model_file(settings: TrainingSettings, fixed: Fixed, learned: dict[str, float]) -> bytes:
    """Builds the model file, with the control tokens first and the user's words last.

    The control ids therefore do not depend on the size, and tokenizer.json can hold the words as added
    tokens.
    """
    roles = fixed.conventions.roles
    spec = {"model_type": settings.algorithm.upper(), "vocab_size": settings.vocab_size}
    for role in ("unk", "bos", "eos", "pad"):
        text = roles[f"{role}_token"]
        spec |= {f"{role}_piece": text, f"{role}_id": fixed.controls.index(text)}
    normalizer = {
        "name": "identity",
        "add_dummy_prefix": settings.leading_space,
        "remove_extra_whitespaces": False,
    }
    proto = ModelProto(trainer_spec=spec | _piece_options(settings), normalizer_spec=normalizer)
    add = proto.pieces.add
    for text in fixed.controls:
        add(piece=text, type=int(PieceType.UNKNOWN if text == roles["unk_token"] else PieceType.CONTROL))
    for byte in range(256):
        add(piece=f"<0x{byte:02X}>", type=int(PieceType.BYTE))
    for text, score in learned.items():
        add(piece=text.replace(" ", SPACE), score=score)
    for text in (*fixed.placeholders, *fixed.words):
        add(piece=text.replace(" ", SPACE), type=int(PieceType.USER_DEFINED))
    return proto.SerializeToString()

"""SentencePiece and tiktoken behind one interface, from plain text to ids, with no control tokens."""

from __future__ import annotations

import os
import re
import unicodedata
from binascii import a2b_base64
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import import_module
from itertools import chain
from typing import Any

from .settings import ClassSettings

SPACE = "▁"
NEWLINE = "<n>"
TAB = "<|tab|>"
#: sentencepiece 0.2.3 refuses a piece that is the NUL character, which InternLM2 has. The model file holds it
#: under this name, which no text can reach, since a space in a text becomes ▁.
NUL_PIECE = "<NUL piece>"

# GPT-2's alphabet: printable bytes stand for themselves, and the others for the letters from U+0100.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_SPELL = {byte: 256 + index for index, byte in enumerate(_UNPRINTABLE)}
_UNSPELL = {letter: byte for byte, letter in _SPELL.items()}
LAST_BYTE_LETTER = chr(max(_UNSPELL))

_SPACES = re.compile("  +")
# Starting threads costs more than encoding fewer characters than this.
_WORTH_THREADS = 20_000
# Encoding each distinct word once is about this many times as fast, but uses one thread. With more threads
# than this, plain encoding is faster.
_WORDS_GAIN = 4
_LONGEST_MEAN_WORD = 12
# tiktoken's regex engine backtracks through a run of whitespace, and aborts after a million steps.
MAX_WHITESPACE_RUN = 500_000


class TooMuchWhitespace(ValueError):
    """A text has a longer run of whitespace than tiktoken can split."""


def to_text(raw: bytes) -> str:
    """Returns how a byte-level vocabulary spells these bytes."""
    return raw.decode("latin-1").translate(_SPELL)


def to_bytes(piece: str) -> bytes:
    return piece.translate(_UNSPELL).encode("latin-1")


def blank(length: int) -> str:
    return f"<|blank_{length}|>"


def image(index: int) -> str:
    return f"<image_{index}>"


def placeholders(max_blank: int) -> dict[str, str]:
    """Maps whitespace to ChatGLM-6B's pieces for it, such as <n>, in the order in which they replace it."""
    if not max_blank:
        return {}
    return {"\n": NEWLINE, "\t": TAB, **{" " * length: blank(length) for length in range(max_blank, 1, -1)}}


def write_placeholders(text: str, max_blank: int) -> str:
    def cut(run: re.Match[str]) -> str:
        whole, rest = divmod(len(run[0]), max_blank)
        return blank(max_blank) * whole + (blank(rest) if rest > 1 else " " * rest)

    text = text.replace("\n", NEWLINE).replace("\t", TAB)
    return _SPACES.sub(cut, text) if "  " in text else text


def glued_characters(pieces: Iterable[str]) -> str:
    """Returns the characters that some piece joins to a following space, where no split is safe."""
    inner = (piece for piece in pieces if SPACE in piece[1:])
    before = {character for piece in inner for character in re.findall(f"(?s)(.)(?={SPACE})", piece)}
    return "".join(sorted({" ", SPACE, *before}))


def usable_threads() -> int:
    """Returns the number of threads to use, under the same environment variables as tokenizers."""
    if os.environ.get("TOKENIZERS_PARALLELISM", "").lower() in ("false", "0"):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("RAYON_NUM_THREADS") or 0) or cores or 1


def _threads_for(texts: list[str], one_thread: bool) -> int:
    return 1 if one_thread or sum(map(len, texts)) <= _WORTH_THREADS else min(usable_threads(), len(texts))


def _has_many_words(texts: list[str], one_thread: bool) -> bool:
    size = sum(map(len, texts))
    if size <= _WORTH_THREADS or _threads_for(texts, one_thread) > _WORDS_GAIN:
        return False
    return sum(text.count(" ") for text in texts) * _LONGEST_MEAN_WORD > size


def package(name: str) -> Any:
    # Import by name, since transformers scans a folder's code for import statements and demands every package
    # in them.
    try:
        return import_module(name)
    except ImportError:
        raise ImportError(f"This tokenizer needs {name}: pip install {name}", name=name) from None


class SentencePieceEngine:
    #: Turns off the thread pool, for callers that already run a process on each core.
    one_thread = False

    def __init__(self, model: bytes, settings: ClassSettings) -> None:
        # Prepend an UNUSED piece for each image token, as raw protobuf, so that the engine shifts every id.
        names = (image(index).encode() for index in range(settings.image_tokens))
        images = b"".join(b"\x0a%c\x0a%c%s\x18\x05" % (len(name) + 4, len(name), name) for name in names)
        self._model = images + model
        self._max_blank = settings.max_blank
        self._dummy_prefix = settings.dummy_prefix
        self.native = package("sentencepiece").SentencePieceProcessor(model_proto=self._model)
        self.size: int = self.native.get_piece_size()
        nul = self.native.piece_to_id(NUL_PIECE)
        self._nul = nul if self.native.id_to_piece(nul) == NUL_PIECE else None
        #: Whether the SentencePiece processor alone gives the right ids, apart from ChatGLM-6B's whitespace
        #: tokens.
        self.is_native = self._nul is None

    @cached_property
    def verbatim(self) -> Any:
        # The appended bytes turn off add_dummy_prefix and remove_extra_whitespaces.
        return type(self.native)(model_proto=self._model + b"\x1a\x04\x18\x00\x20\x00")

    @cached_property
    def glued(self) -> str | None:
        """The characters that a piece joins to a following space. None if words are not independent."""
        # The appended protobuf bytes set BPE, no character map and no removal of spaces. If they leave the
        # model unchanged, it had those settings already.
        plain = type(self.native)(model_proto=self._model + b"\x12\x02\x18\x02\x1a\x04\x12\x00\x20\x00")
        if self._max_blank or plain.serialized_model_proto() != self.native.serialized_model_proto():
            return None
        ids = range(self.size)
        # Words are not independent if the model has UNUSED pieces, or if ▁ is unknown and joins an <unk>.
        if any(map(plain.is_unused, ids)) or self.index(SPACE) is None:
            return None
        return glued_characters(map(plain.id_to_piece, ids))

    def encode(self, texts: list[str], *, verbatim: bool = False) -> list[list[int]]:
        """Encodes plain texts. With `verbatim`, it neither adds a space at the start nor trims any."""
        if self._max_blank:
            texts = [write_placeholders(text, self._max_blank) for text in texts]
        elif not verbatim and _has_many_words(texts, self.one_thread) and self.glued:
            return self._encode_words(texts, self.glued)
        processor = self.verbatim if verbatim else self.native
        if len(texts) < 4 and _threads_for(texts, self.one_thread) == 1:
            rows = [processor.encode(text) for text in texts]
        else:
            rows = processor.encode(texts, num_threads=_threads_for(texts, self.one_thread))
        if self._nul is not None:
            byte = self.index("<0x00>")
            for text, ids in zip(texts, rows):
                if "\0" in text:
                    ids[:] = [self._nul if index == byte else index for index in ids]
        return rows

    def _encode_words(self, texts: list[str], glued: str) -> list[list[int]]:
        """Splits the texts at spaces, and encodes each distinct word only once."""
        split = re.compile(f" (?<![{re.escape(glued)}] )").split
        rows = [split(" " + text if text and self._dummy_prefix else text) for text in texts]
        heads = self.encode([row.pop(0) for row in rows], verbatim=True)
        words = list(set(chain.from_iterable(rows)))
        ids = dict(zip(words, self.encode([" " + word for word in words], verbatim=True))).__getitem__
        return [[*head, *chain.from_iterable(map(ids, row))] for head, row in zip(heads, rows)]

    def piece(self, index: int) -> str:
        return "\0" if index == self._nul else self.native.id_to_piece(index)

    def index(self, piece: str) -> int | None:
        index = self.native.piece_to_id(NUL_PIECE if piece == "\0" and self._nul else piece)
        return index if self.piece(index) == piece else None


class TiktokenEngine:
    one_thread = False

    def __init__(self, model: bytes, settings: ClassSettings) -> None:
        cells = model.split()
        self._ranks = dict(zip(map(a2b_base64, cells[::2]), map(int, cells[1::2])))
        self.native = package("tiktoken").Encoding(
            "glm", pat_str=settings.pattern, mergeable_ranks=self._ranks, special_tokens={}
        )
        self.size: int = self.native.n_vocab
        self._nfc = settings.nfc
        self.is_native = not settings.nfc

    def encode(self, texts: list[str], *, verbatim: bool = False) -> list[list[int]]:
        for text in texts:
            if len(text) > MAX_WHITESPACE_RUN and re.search(rf"(?<!\s)\s{{{MAX_WHITESPACE_RUN + 1}}}", text):
                raise TooMuchWhitespace(
                    f"A text has over {MAX_WHITESPACE_RUN:,} whitespace characters in a row. Shorten it."
                )
        if self._nfc:
            texts = [unicodedata.normalize("NFC", text) for text in texts]
        threads = _threads_for(texts, self.one_thread)
        if threads == 1:
            return self._encode_each(texts)
        # tiktoken's own batch call makes a future for each text, which costs more than a short text does.
        step = -(-len(texts) // (threads * 4))
        slices = [texts[start : start + step] for start in range(0, len(texts), step)]
        with ThreadPoolExecutor(threads) as pool:
            return [ids for rows in pool.map(self._encode_each, slices) for ids in rows]

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        return list(map(self.native.encode_ordinary, texts))

    def piece(self, index: int) -> str:
        return to_text(self.native.decode_single_token_bytes(index))

    def index(self, piece: str) -> int | None:
        try:
            raw = to_bytes(piece)
        except UnicodeEncodeError:
            return None
        return self._ranks.get(raw) if to_text(raw) == piece else None


def open_engine(model: bytes, settings: ClassSettings) -> SentencePieceEngine | TiktokenEngine:
    return (TiktokenEngine if settings.byte_level else SentencePieceEngine)(model, settings)

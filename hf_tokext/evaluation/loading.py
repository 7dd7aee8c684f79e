"""Wraps any Hugging Face tokenizer in the few operations that the metrics need."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ..downloads import HubPlace
from ..errors import Option, TokextError, one_line
from ..learning.editors import uneditable_kind
from ..reading.configs import Configs
from ..reading.families import FamilyNeeded
from ..reading.families import families as all_families
from ..reading.locate import Source, locate
from ..reading.read import has_readable_model, read_located
from ..reading.source_classes import code_slots
from ..vocabulary import SPACE, PieceType, Vocabulary, is_text, to_bytes

#: Sources or loaded tokenizers; a mapping gives them names.
Tokenizers = Source | Sequence[Any] | Mapping[str, Any]
#: One family, such as "chatglm3-6b", for all tokenizers whose files do not identify it, or a family for each
#: tokenizer name.
Families = str | Mapping[str, str] | None

_BYTE = re.compile("<0x[0-9A-F]{2}>")
_FAMILY, _TRUST = Option("family"), Option("trust_remote_code", True)


class Token(NamedTuple):
    """An id and its span in the text. When a character is split into tokens, each of them spans it."""

    id: int
    start: int
    end: int


class LoadedTokenizer:
    """A tokenizer to measure: the transformers object `hf`, and a `vocabulary` if we parsed its files."""

    def __init__(self, name: str, tokenizer: Any, vocabulary: Vocabulary | None) -> None:
        self.name, self.hf, self.vocabulary = name, tokenizer, vocabulary
        self.size = len(tokenizer)
        self.extendable = vocabulary is not None and not uneditable_kind(vocabulary)
        self.unknown: int | None = tokenizer.unk_token_id
        if vocabulary:
            # A byte-level config may name an unk_token that its model never produces.
            kinds = [piece.type for piece in vocabulary.pieces]
            self.unknown = kinds.index(PieceType.UNKNOWN) if PieceType.UNKNOWN in kinds else None
        self.special = sorted(set(tokenizer.all_special_ids) - {self.unknown})

    def encode(self, texts: list[str]) -> list[list[int]]:
        return self._call(texts)["input_ids"] if texts else []

    def _call(self, texts: list[str], **options: Any) -> Any:
        try:
            return self.hf(
                texts, add_special_tokens=False, return_attention_mask=False, verbose=False, **options
            )
        except ValueError as error:
            raise TokextError(f"{self.name}: {error}") from None

    def decode(self, rows: list[list[int]]) -> list[str]:
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        return self.hf.batch_decode(rows, **options) if rows else []

    def piece(self, index: int) -> str:
        if self.vocabulary:
            return self.vocabulary.readable(index)
        return str(self.hf.convert_ids_to_tokens(index))

    @cached_property
    def pieces(self) -> list[str]:
        return list(map(self.piece, range(self.size)))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, which is the same for a tokenizer's folder and for the loaded object."""
        return sha256(json.dumps(sorted(self.hf.get_vocab().items())).encode()).hexdigest()

    def is_byte(self, index: int) -> bool:
        """Says whether a token is a fallback byte, or a byte-level piece with part of a character."""
        if self.vocabulary and self.vocabulary.byte_level:
            text, _, kind = self.vocabulary.entries[index]
            return kind is PieceType.NORMAL and "\\x" in self.piece(index) and not is_text(to_bytes(text))
        return bool(_BYTE.fullmatch(self.piece(index)))

    @cached_property
    def has_bytes(self) -> bool:
        if self.vocabulary:
            return self.vocabulary.byte_level or "<0x80>" in self.vocabulary.ids
        return "<0x80>" in self.pieces

    def tokens(self, texts: list[str]) -> list[list[Token]]:
        """Returns the tokens with their spans. Pass short texts: a slow tokenizer takes quadratic time."""
        if not texts:
            return []
        if self.hf.is_fast:
            batch = self._call(texts, return_offsets_mapping=True)
            rows, spans = batch["input_ids"], batch["offset_mapping"]
        else:
            rows = self.encode(texts)
            spans = list(map(self._decoded_spans, texts, rows))
        marks = {index for index in {ids[0] for ids in rows if ids} if self.piece(index) == SPACE}
        result = [
            [Token(i, *span) for i, span in zip(ids, places, strict=True)]
            for ids, places in zip(rows, spans, strict=True)
        ]
        for text, tokens in zip(texts, result, strict=True):
            # tokenizers gives a lone dummy prefix the offsets of the first character. Make its span empty.
            if tokens and tokens[0].id in marks and not text[0].isspace():
                tokens[0] = Token(tokens[0].id, 0, 0)
        return result

    def _decoded_spans(self, text: str, ids: list[int]) -> list[tuple[int, int]]:
        """Finds offsets for a slow tokenizer, from the length of each prefix of the ids when decoded."""
        prefixes = self.decode([ids[: count + 1] for count in range(len(ids))])
        whole = prefixes[-1] if ids else ""
        place = _alignment(whole, text)
        spans, done = [], 0
        for prefix in prefixes:
            complete = len(prefix if whole.startswith(prefix) else prefix.rstrip("\ufffd"))
            end = min(complete + (complete < len(prefix)), len(whole))
            spans.append((place[min(done, end)], place[end]))
            done = complete
        return spans


def _alignment(decoded: str, text: str) -> Sequence[int]:
    """Maps each position in the output of a lossy tokenizer to a position in the original text."""
    if len(decoded) == len(text):
        return range(len(text) + 1)
    non_space = [place for place, character in enumerate(text) if not character.isspace()]
    places: list[int] = []
    if len(non_space) == len("".join(decoded.split())):
        # Only whitespace was added or dropped, so the other characters correspond one to one.
        following, end = iter(non_space), 0
        for character in decoded:
            places.append(end if character.isspace() else next(following))
            end = end if character.isspace() else places[-1] + 1
        return [*places, len(text)]
    for _, start, end, low, high in SequenceMatcher(None, decoded, text, autojunk=False).get_opcodes():
        places += [min(low + offset, high) for offset in range(end - start)]
    return [*places, len(text)]


def lost_bytes(text: str, decoded: str) -> int:
    """Returns the UTF-8 size of the characters of `text` that `decoded` lacks."""
    return 0 if decoded == text else len("".join((Counter(text) - Counter(decoded)).elements()).encode())


def _by_name(tokenizers: Tokenizers) -> dict[str, Any]:
    """Names each tokenizer by its path, or else by its class. A repeated name gets a number."""
    if isinstance(tokenizers, Mapping):
        return dict(tokenizers)
    sources: dict[str, Any] = {}
    for source in tokenizers if isinstance(tokenizers, list | tuple) else [tokenizers]:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
        name = name or getattr(source, "name_or_path", "") or type(source).__name__
        sources[f"{name} ({len(sources) + 1})" if name in sources else name] = source
    return sources


def load_tokenizers(
    tokenizers: Tokenizers, *, family: Families = None, trust_remote_code: bool = False
) -> list[LoadedTokenizer]:
    sources = _by_name(tokenizers)
    if not sources:
        raise TokextError("No tokenizer: name a folder, a model file or a Hub id.")
    families = dict(family) if isinstance(family, Mapping) else {}
    if unknown := families.keys() - sources.keys():
        raise TokextError(_FAMILY, f": {min(unknown)} is not among the tokenizers {', '.join(sources)}.")
    if isinstance(family, str) and len(sources) == 1:
        families = dict.fromkeys(sources, family)
    loaded = []
    for name, source in sources.items():
        try:
            loaded.append(_load(name, source, families.get(name), trust_remote_code))
        except FamilyNeeded:
            if name in families or not isinstance(family, str):
                raise
            families[name] = family
            loaded.append(_load(name, source, family, trust_remote_code))
        if name in families and loaded[-1].vocabulary is None:
            raise TokextError(f"{name}: transformers loads this tokenizer. Leave out ", _FAMILY, ".")
    if isinstance(family, str) and not families:
        cure = "To set one anyway, name its tokenizer too in "
        raise TokextError(f"No tokenizer needs a family. {cure}", _FAMILY, ".")
    return loaded


def _load(name: str, source: Any, family: str | None, trust: bool) -> LoadedTokenizer:
    # This is a loaded tokenizer. `locate` refuses any other value that is not a path.
    if hasattr(source, "batch_decode"):
        return LoadedTokenizer(name, source, None)
    path = locate(source)
    configs = Configs.read(path) if path.is_dir() else Configs()
    config = configs.tokenizer
    known = [each["original"]["class"] for each in all_families().values() if "original" in each]
    slots = code_slots(config)
    of_a_family = any(each.removesuffix("Tokenizer") in str(slots) for each in known)
    foreign = configs.has_own_code and not of_a_family and not configs.source_class.own_code
    if foreign and not trust:
        raise TokextError(f"{name}: this tokenizer needs its own code. If you trust that, pass ", _TRUST, ".")
    if not foreign and (not (config or configs.model) or has_readable_model(path, configs)):
        from ..writing.classes import exact_tokenizer

        vocabulary = read_located(path, name, family=family, words=True)
        return LoadedTokenizer(name, exact_tokenizer(vocabulary), vocabulary)

    from transformers import AutoTokenizer

    try:
        local = os.path.expanduser(source)
        place = None if os.path.exists(local) else HubPlace.parse(local)
        where = {"revision": place.revision, "subfolder": place.subfolder} if place else {}
        loaded = AutoTokenizer.from_pretrained(
            place.repo if place else local, trust_remote_code=trust, **where
        )
        return LoadedTokenizer(name, loaded, None)
    except Exception as error:  # transformers can raise anything on an unfamiliar folder
        cause = one_line(error)
        raise TokextError(f"{name}: transformers cannot load it ({cause}). Try `hf-tokext check`.") from None

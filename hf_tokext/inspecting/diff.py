"""`diff`: how two tokenizers differ, and whether a model trained with the first works with the second."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from ..alignment import Alignment, align, describe_change, meaning_of
from ..checkpoints.model import Checkpoint, Mismatch
from ..corpus import MAX_DOCUMENT_BYTES, CorpusLike, as_corpus
from ..errors import Option, TokextError
from ..files.reading import CONFIGS
from ..formats.encoder import Encoder
from ..formats.exactness import control_probes, probes
from ..formats.llama_cpp import split_patterns
from ..formats.tokenizer_json import collector_paused, with_old_keys
from ..progress import Progress, as_progress, silent
from ..reading.families import FamilyNeeded
from ..reading.locate import Source, source_name
from ..reading.read import read_vocabulary
from ..reading.source_classes import class_named
from ..summaries import Result, coloured_tokens, html_text, plural, table_lines
from ..text import common_start, spelled
from ..vocabulary import SPACE, Vocabulary, steps
from ..writing.records import Record, describe, differences, excerpts
from ..writing.weights import adapt_command

_PROBED_PIECES = 2000
_CONTEXT_TOKENS = 4
#: The summary's limits: the example tokens of each kind, the settings, and the characters of a value.
_EXAMPLES, _SETTINGS, _WIDTH = 3, 12, 40
_VERDICTS = {
    "same": "B is the same tokenizer as A.",
    "settings": "every id means the same in both, but they do not behave alike.",
    "extends": "B only appends tokens to A.",
    "incompatible": "some of A's ids mean something else in B, or nothing.",
}


@dataclass(frozen=True)
class Cut:
    """A stretch of `text` that two tokenizers split differently, and the pieces that `a` and `b` give."""

    text: str
    a: tuple[str, ...]
    b: tuple[str, ...]


@dataclass(frozen=True)
class Diff(Result):
    """How tokenizer B differs from tokenizer A. Every pair holds A's value, then B's.

    The `verdict` is "same"; "settings", where every id means the same; "extends", where B only appends tokens
    to A; or "incompatible". `serves` says whether A's weights can run with B as they are, and `reason` why.
    """

    verdict: Literal["same", "settings", "extends", "incompatible"]
    serves: bool
    reason: str
    sizes: tuple[int, int]
    #: Each token that both have at different ids, with those ids.
    moved: tuple[tuple[str, int, int], ...]
    #: The tokens that only B has, and that only A has, by their ids.
    added: dict[int, str]
    lost: dict[int, str]
    #: The old and new name of each renamed control token, by its id.
    renamed: dict[int, tuple[str, str]]
    settings: dict[str, tuple[Any, Any]]
    #: The first text that is tokenized differently. It is from the corpus, or else from built-in test texts.
    cut: Cut | None
    #: The number of documents, how many are tokenized differently, and both token counts. All 0 without a
    #: corpus.
    documents: int
    differing: int
    tokens: tuple[int, int]
    names: tuple[str, str]

    def _summary(self) -> Iterator[str]:
        yield f"{self.verdict}: {_VERDICTS[self.verdict]}"
        yield from table_lines(list(self._rows()), left=True)
        if self.cut:
            yield f"First cut differently: {self.cut.text!r}"
            yield f"  A  {spelled(self.cut.a)}"
            yield f"  B  {spelled(self.cut.b)}"
        if self.documents:
            yield f"Cut differently: {self.differing:,} of {plural(self.documents, 'document')}."
        yield self.reason

    def _repr_html_(self) -> str:
        rows = [list(map(html_text, row)) for row in self._rows()]
        if self.cut:
            rows.append(["First cut differently", coloured_tokens(self.cut.a), coloured_tokens(self.cut.b)])
        cells = ("".join(f'<td style="text-align:left">{cell}</td>' for cell in row) for row in rows)
        table = "".join(f"<tr>{row}</tr>" for row in cells)
        verdict = f"<b>{self.verdict}</b>: {_VERDICTS[self.verdict]}"
        return f"<p>{verdict}</p><table>{table}</table><p>{html_text(self.reason)}</p>"

    def _rows(self) -> Iterable[list[str]]:
        def first(lines: Iterable[list[str]], label: str, count: int) -> Iterable[list[str]]:
            for number, line in enumerate(islice(lines, _EXAMPLES)):
                yield ["" if number else f"{label} ({count:,})", *line]

        yield ["", f"A: {self.names[0]}", f"B: {self.names[1]}"]
        yield ["Tokens", *(f"{size:,}" for size in self.sizes)]
        if self.documents:
            yield ["Corpus tokens", *(f"{count:,}" for count in self.tokens)]
        moved = ([f"{old} {text}", f"{new} {text}"] for text, old, new in self.moved)
        yield from first(moved, "Moved", len(self.moved))
        yield from first((["", f"{i} {text}"] for i, text in self.added.items()), "Added", len(self.added))
        yield from first(([f"{i} {text}", ""] for i, text in self.lost.items()), "Lost", len(self.lost))
        renamed = ([f"{index} {name}" for name in names] for index, names in self.renamed.items())
        yield from first(renamed, "Renamed", len(self.renamed))
        for name, values in islice(self.settings.items(), _SETTINGS):
            yield [name, *excerpts(["none" if each is None else str(each) for each in values], _WIDTH)]
        if len(self.settings) > _SETTINGS:
            yield [f"{len(self.settings) - _SETTINGS:,} more settings"]


def diff(
    a: Source,
    b: Source,
    *,
    corpus: CorpusLike | None = None,
    family: str | Mapping[str, str] | None = None,
    progress: Progress | bool = silent,
) -> Diff:
    """Say how two tokenizers differ, and whether the first one's weights work with the second.

    Args:
        a: A tokenizer folder, a model file or a Hub id. If it is a model's folder, its weights say which
            vocabulary they were trained for. In Python, also a loaded tokenizer.
        b: The tokenizer to compare with `a`.
        corpus: Text on which to compare the tokenizations and count the tokens.
        family: As for `evaluate`.

    Example:
        >>> hf_tokext.diff("base", "base").verdict
        'same'
    """
    progress = as_progress(progress)
    names = source_name(a), source_name(b)
    if isinstance(family, Mapping) and (unknown := family.keys() - set(names)):
        raise TokextError(Option("family"), f": {min(unknown)} is neither {names[0]} nor {names[1]}.")
    with collector_paused():
        first, second = _read(a, family), _read(b, family)
        alignment, cuts = align(first, second), _Cuts(first, second)
    if corpus is not None:
        for batch in as_corpus(corpus).batches(1 << 18, progress, max_bytes=MAX_DOCUMENT_BYTES):
            cuts.compare(batch)
    documents, differing, tokens = cuts.documents, cuts.differing, (cuts.tokens[0], cuts.tokens[1])
    if cuts.first is None:
        samples = [(CONFIGS / "samples" / name).read_text("utf-8") for name in ("zh.txt", "en.txt")]
        added = [second.readable(index).replace(SPACE, " ") for index in alignment.added[:_PROBED_PIECES]]
        cuts.compare([*"\n".join(samples).splitlines(), *added, *probes(second, most_pieces=_PROBED_PIECES)])
        cuts.compare_beside_controls()
    settings = {name: (x, y) for name, x, y in differences(_record(first), _record(second))}
    settings |= {name: (x, y) for name, x, y in _model_settings(first, second, alignment) if x != y}

    verdict: Any = "settings" if settings or alignment.renamed or cuts.first else "same"
    if alignment.added or not alignment.keeps_ids:
        verdict = "extends" if alignment.keeps_ids else "incompatible"
    serves, reason = _weights_verdict(a, first, second, alignment, names)
    return Diff(
        verdict,
        serves,
        reason,
        (len(first), len(second)),
        tuple((first.readable(old), old, new) for old, new in alignment.moved),
        {index: second.readable(index) for index in alignment.added},
        {index: first.readable(index) for index in alignment.lost},
        {index: (first.readable(index), second.readable(index)) for index in alignment.renamed},
        settings,
        cuts.first,
        documents,
        differing,
        tokens,
        names,
    )


def _read(source: Source, family: str | Mapping[str, str] | None) -> Vocabulary:
    named = family.get(source_name(source)) if isinstance(family, Mapping) else None
    try:
        return read_vocabulary(source, family=named, words=True)
    except FamilyNeeded:
        if not isinstance(family, str):
            raise
        return read_vocabulary(source, family=family, words=True)


def _weights_verdict(
    a: Source, first: Vocabulary, second: Vocabulary, alignment: Alignment, names: tuple[str, str]
) -> tuple[bool, str]:
    model = Checkpoint(Path(os.path.expanduser(a))) if isinstance(a, str | os.PathLike) else None
    trained, cure = first, "`hf-tokext adapt`"
    if model and model.has_weights:
        cure = adapt_command(*names)
        try:
            trained = model.trained_for(first)
        except Mismatch:
            if not model.recognises(second):
                return False, "A's weights were trained for another vocabulary than either tokenizer's."
            trained = model.recorded_part(second)
    if trained is not first:
        alignment = align(trained, second)
    if not alignment.keeps_ids:
        change = describe_change(trained, second, alignment)
        return False, f"A's weights cannot serve B: {change}. {cure} moves the rows."
    if alignment.added:
        count = len(alignment.added)
        return False, f"A's weights can serve B once {cure} has given them rows for its {count:,} new tokens."
    return True, "A's weights can serve B, in which every id means the same."


class _Cuts:
    """Compares how two vocabularies split texts. It compares each token's bytes, since the ids may differ."""

    def __init__(self, first: Vocabulary, second: Vocabulary) -> None:
        self.encoders = [Encoder(each, added_tokens="words") for each in (first, second)]
        self._meanings = meaning_of(first), meaning_of(second)
        self.first: Cut | None = None
        self.documents = self.differing = 0
        self.tokens = [0, 0]

    def compare(self, texts: list[str]) -> None:
        self.documents += len(texts)
        for rows in zip(*(encoder.encode(texts) for encoder in self.encoders), strict=True):
            a, b = (list(map(meaning, ids)) for meaning, ids in zip(self._meanings, rows, strict=True))
            self.tokens = [self.tokens[0] + len(a), self.tokens[1] + len(b)]
            if a != b:
                self.differing += 1
                self.first = self.first or self._around_difference(rows, a, b)

    def compare_beside_controls(self) -> None:
        first, second = (control_probes(encoder.vocabulary) for encoder in self.encoders)
        self.encoders = [Encoder(e.vocabulary, added_tokens="all", backend=e.backend) for e in self.encoders]
        self.compare([text for text in first if text in second])

    def _around_difference(self, rows: Iterable[list[int]], a: list[bytes], b: list[bytes]) -> Cut:
        place = common_start(a, b)
        start = max(place - _CONTEXT_TOKENS, 0)
        size = max(len(b"".join(each[start : place + _CONTEXT_TOKENS])) for each in (a, b))
        pieces = []
        for encoder, ids, spellings in zip(self.encoders, rows, (a, b), strict=True):
            end = next(
                (i for i in range(start, len(ids)) if len(b"".join(spellings[start:i])) >= size), len(ids)
            )
            pieces.append(tuple(map(encoder.vocabulary.readable, ids[start:end])))
        return Cut(b"".join(a[start : start + len(pieces[0])]).decode(errors="ignore"), *pieces)


def _record(vocabulary: Vocabulary) -> Record:
    """Describes a tokenizer's settings, including the steps that its class builds on transformers 5."""
    record, origin = describe(vocabulary), vocabulary.conventions.origin
    named = class_named(vocabulary.conventions.config.get("tokenizer_class"))
    if origin and (built := named.built_on_5(origin.config)):
        for part in ("normalizer", "pre_tokenizer"):
            record[f"{part} of {named.name} on transformers 5"] = _described(built[part])
    return record


def _model_settings(
    first: Vocabulary, second: Vocabulary, alignment: Alignment
) -> Iterator[tuple[str, Any, Any]]:
    """Yields the name and the two values of each setting of the models and their added tokens."""
    both = first, second
    if first.byte_level and second.byte_level:
        yield "split pattern", split_patterns(first), split_patterns(second)
    # These steps can be compared directly only between two tokenizer.json files. For other formats, a
    # difference shows in how the test texts are tokenized.
    if first.model.is_json and second.model.is_json:
        for part in ["normalizer", "decoder", *([] if first.byte_level else ["pre_tokenizer"])]:
            yield part, _described(first.model.pipeline[part]), _described(second.model.pipeline[part])
    if not alignment.keeps_ids:
        return
    if first.model.merges and second.model.merges:
        pairs = zip(first.model.merges, second.model.merges, strict=False)
        if changed := next((pair for pair in pairs if pair[0] != pair[1]), None):
            yield "first merge that differs", " ".join(changed[0]), " ".join(changed[1])
    flags = [{token.id: token.entry() for token in each.added} for each in both]
    for index in sorted(flags[0].keys() & flags[1].keys()):
        for flag in ("special", "lstrip", "rstrip", "single_word"):
            yield f"{flag} of {second.readable(index)}", flags[0][index][flag], flags[1][index][flag]


def _described(part: Mapping[str, Any] | None) -> str | None:
    """Returns one part of tokenizer.json as text. ByteLevel's options are omitted: a decoder ignores them."""
    plain = (step["type"] if step["type"] == "ByteLevel" else step for step in steps(with_old_keys(part)))
    return ", ".join(json.dumps(step, ensure_ascii=False, sort_keys=True) for step in plain) or None

"""The comparison as one HTML file that needs no network and runs no script."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from .. import __version__, charts
from ..alignment import align, align_tokens
from ..text import printable
from .counters import CorpusResults
from .labels import score_basis, short_names, table
from .loading import LoadedTokenizer, Token

#: How many passages, worst characters and added pieces the report shows.
_PASSAGES, _CHARACTERS, _ADDITIONS = 2, 16, 40


class SpelledRun(NamedTuple):
    """Characters with the tokens that spell them: one token, or several for a character that is split."""

    text: str
    ids: list[int]
    unknown: bool = False


def runs(text: str, tokens: Sequence[Token], unknown: int | None) -> Iterator[SpelledRun]:
    """Splits `text` into the stretches that its tokens cover. Dropped characters join the next stretch."""
    start = end = 0
    ids: list[int] = []
    # A dummy prefix covers no character, and would make the first character look split.
    for token in (token for token in tokens if token.start < token.end):
        if ids and end <= token.start:
            yield SpelledRun(text[start:end], ids, unknown in ids)
            start, ids = end, []
        ids.append(token.id)
        end = max(end, token.end)
    yield SpelledRun(text[start:], ids, unknown in ids)


def _visible(text: str) -> str:
    # Zero-width joiners and non-joiners shape emoji and Persian words, so they are not escaped.
    marks = {"\n": "↵", "\t": "⇥", "\u200c": "\u200c", "\u200d": "\u200d"}
    return "".join(marks.get(character) or printable(character) for character in text)


def _passages(measured: CorpusResults) -> list[str]:
    return sorted(measured.passages[: _PASSAGES * 4], key=len, reverse=True)[:_PASSAGES]


def _charts(measured: CorpusResults, names: list[str]) -> dict[str, Markup]:
    def bars(key: str, form: str) -> str:
        return charts.bars(names, [result[key] or 0 for result in measured.results], form)

    lengths = {
        name: [(tally.percentile(percent), percent) for percent in range(1, 100)]
        for name, tally in zip(names, measured.tallies, strict=True)
    }
    drawn = {
        "Tokens (fewer is better)": bars("tokens", ",d"),
        "Words in one token": bars("single_token_word_share", ".0%"),
        "Documents that fit a length": charts.lines(lengths, "tokens", "% of documents"),
    }
    if measured.curves:
        curves = dict(zip(names, measured.curves, strict=True))
        drawn["A small model's learning"] = charts.lines(curves, "bytes trained on", "held-out bits per byte")
    # The SVG is safe to insert as it is, since matplotlib has escaped the tokenizers' names.
    return {title: Markup(svg) for title, svg in drawn.items()}


def _additions(
    tokenizers: Sequence[LoadedTokenizer], per_corpus: Sequence[CorpusResults]
) -> Iterator[dict[str, Any]]:
    first = tokenizers[0]
    for position, tokenizer in enumerate(tokenizers[1:], start=1):
        counts = np.sum([measured.tallies[position].counts for measured in per_corpus], axis=0)
        if first.vocabulary and tokenizer.vocabulary:
            alignment = align(first.vocabulary, tokenizer.vocabulary)
        else:
            alignment = align_tokens(first.pieces, tokenizer.pieces)
        new = list(alignment.added)
        used = sorted((index for index in new if counts[index]), key=lambda index: -counts[index])
        yield {
            "alignment": alignment,
            "used": len(used),
            "share": counts[new].sum() / max(counts.sum(), 1),
            "pieces": [(tokenizer.pieces[index], counts[index]) for index in used[:_ADDITIONS]],
        }


def render(tokenizers: Sequence[LoadedTokenizer], per_corpus: Sequence[CorpusResults]) -> str:
    names = short_names([tokenizer.name for tokenizer in tokenizers])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(visible=_visible, number=format)
    helpers = {"table": table, "basis": score_basis, "charts": _charts, "passages": _passages, "runs": runs}
    return environment.get_template("report.html", globals=helpers).render(
        tokenizers=tokenizers,
        names=names,
        colours=list(map(charts.colour, range(len(names)))),
        sections=per_corpus,
        titles=short_names([measured.name for measured in per_corpus]),
        worst_characters=_CHARACTERS,
        additions=list(_additions(tokenizers, per_corpus)),
        version=__version__,
    )

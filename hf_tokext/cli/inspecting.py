"""The commands that look at a tokenizer, and write none."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import TokextError
from ..text import common_start
from . import corpus_options as co
from .options import (
    SOURCE_HELP,
    Families,
    Family,
    Tokenizer,
    Tokenizers,
    TrustRemoteCode,
    forward,
    option,
    parse_families,
    switch,
)
from .progress import progress_bar
from .terminal import plural, print_table, printable

if TYPE_CHECKING:
    from ..folders.diff import Diff


_LABEL = 9


def show(
    tokenizer: Tokenizer,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="Texts or, with --ids, ids.")],
    ids: Annotated[bool, switch("--ids", "Decode: the arguments are one sequence of ids.")] = False,
    special_tokens: Annotated[
        bool, switch("--special-tokens", "Add the tokens that the model expects around a text.")
    ] = False,
    family: Family = None,
) -> None:
    """Print the pieces, the ids and the decoded text."""
    from ..folders.views import show

    if len(texts) > 1 and not ids and (other := next(filter(_is_tokenizer, texts), None)):
        raise TokextError(
            f"{other} is a tokenizer, and show takes one. Compare two with `hf-tokext diff` or "
            "`hf-tokext evaluate`. To see this name as a text, pass it alone."
        )
    inputs = [_parse_ids(" ".join(texts))] if ids else texts
    for number, result in enumerate(show(tokenizer, inputs, special_tokens=special_tokens, family=family)):
        if number:
            print()
        for line in _aligned(list(map(printable, result.pieces)), list(map(str, result.ids))):
            print(line.rstrip(" "))
        print(f"{'decoded':<{_LABEL}}{printable(result.decoded)}")
        print(f"{'tokens':<{_LABEL}}{len(result.ids)}")


def _is_tokenizer(text: str) -> bool:
    """Whether a text is the path of a tokenizer on this machine."""
    from ..checkpoints.files import tokenizer_files

    if os.path.isdir(text):
        return bool(tokenizer_files(Path(text)))
    return os.path.isfile(text) and text.endswith((".model", ".tiktoken", "tokenizer.json"))


def _parse_ids(text: str) -> list[int]:
    words = re.findall(r"[^\s,，\[\]]+", text)
    for word in words:
        if not re.fullmatch(r"-?\d{1,18}", word):
            raise TokextError(f"{word!r} is not an id. Pass whole numbers, or leave out --ids.")
    return list(map(int, words))


def _aligned(pieces: list[str], ids: list[str]) -> Iterator[str]:
    """Each id under its piece. Only a terminal's lines are wrapped."""
    from rich.cells import cell_len

    room = shutil.get_terminal_size().columns - _LABEL if sys.stdout.isatty() else sys.maxsize
    upper, lower = "", ""
    for piece, index in zip(pieces, ids, strict=True):
        width = max(cell_len(piece), len(index)) + 1
        if lower and len(lower) + width > room:
            yield from (f"{'pieces':<{_LABEL}}{upper}", f"{'ids':<{_LABEL}}{lower}")
            upper, lower = "", ""
        upper += piece + " " * (width - cell_len(piece))
        lower += index.ljust(width)
    yield from (f"{'pieces':<{_LABEL}}{upper}", f"{'ids':<{_LABEL}}{lower}")


def check(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A tokenizer folder or a Hub id.")],
    family: Family = None,
) -> None:
    """Test a tokenizer folder, ours or not, without running its code."""
    from ..folders.check import check

    report = check(folder, family=family)
    for finding in report.findings:
        status = finding.status.upper() if finding.status == "fail" else finding.status
        print(f"{status:<5} {finding.promise:<13} {printable(finding.message)}")
    raise typer.Exit(0 if report.ok else 1)


_EXAMPLES, _SETTINGS, _WIDTH = 3, 12, 40
_VERDICTS = {
    "same": "B is the same tokenizer as A.",
    "settings": "every id means the same in both, but they do not behave alike.",
    "extends": "B only appends tokens to A.",
    "incompatible": "some of A's ids mean something else in B, or nothing.",
}


@co.corpus_flags(without=("weights",))
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=SOURCE_HELP)],
    b: Annotated[str, typer.Argument(metavar="B", help="The tokenizer to compare with A.")],
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Compare the cuts on this text. {co.CORPUS_HELP}", "--corpus")
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print the whole result as JSON.")] = False,
    *,
    read: co.Reader,
    family: Families = None,
) -> None:
    """Say how two tokenizers differ, and whether A's weights can serve B."""
    from ..folders.diff import diff

    texts = read(*corpus) if corpus else None
    with progress_bar() as progress:
        result = diff(a, b, corpus=texts, family=parse_families(family), progress=progress)
    if as_json:
        print(json.dumps(asdict(result), ensure_ascii=False))
        return
    print(f"{result.verdict}: {_VERDICTS[result.verdict]}")
    print_table([["", printable(f"A: {a}"), printable(f"B: {b}")], *_rows(result)], left=True)
    if result.cut:
        print(printable(f"First cut differently: {result.cut.text!r}"))
        print(printable(f"  A  {' '.join(result.cut.a)}"))
        print(printable(f"  B  {' '.join(result.cut.b)}"))
    if texts:
        co.print_corpus(texts)
        print(f"Cut differently: {result.differing:,} of {plural(result.documents, 'document')}.")
    print(printable(result.reason))


def _rows(result: "Diff") -> Iterable[list[str]]:
    def first(lines: Iterable[list[str]], label: str, count: int) -> Iterable[list[str]]:
        for number, line in enumerate(islice(lines, _EXAMPLES)):
            yield ["" if number else f"{label} ({count:,})", *line]

    yield ["Tokens", *(f"{size:,}" for size in result.sizes)]
    if result.documents:
        yield ["Corpus tokens", *(f"{count:,}" for count in result.tokens)]
    moved = ([f"{old} {text}", f"{new} {text}"] for text, old, new in result.moved)
    yield from first(moved, "Moved", len(result.moved))
    yield from first((["", f"{i} {text}"] for i, text in result.added.items()), "Added", len(result.added))
    yield from first(([f"{i} {text}", ""] for i, text in result.lost.items()), "Lost", len(result.lost))
    renamed = ([f"{index} {name}" for name in names] for index, names in result.renamed.items())
    yield from first(renamed, "Renamed", len(result.renamed))
    for name, values in islice(result.settings.items(), _SETTINGS):
        yield [name, *_excerpts(values)]
    if len(result.settings) > _SETTINGS:
        yield [f"{len(result.settings) - _SETTINGS:,} more settings"]


def _excerpts(values: tuple[Any, Any]) -> list[str]:
    """The two values, or of long ones the part where they begin to differ."""
    texts = ["none" if value is None else str(value) for value in values]
    start = max(common_start(*texts) - _WIDTH // 4, 0) if max(map(len, texts)) > _WIDTH else 0
    return [
        ("…" if start else "") + text[start : start + _WIDTH] + ("…" if text[start + _WIDTH :] else "")
        for text in texts
    ]


@co.corpus_flags(without=("weights",))
def evaluate(
    tokenizers: Tokenizers,
    corpus: co.CorpusOption,
    as_json: Annotated[bool, switch("--json", "Print only a JSON list of the metrics.")] = False,
    details: Annotated[bool, switch("--details", "Also print every metric, for each corpus.")] = False,
    html: Annotated[Path | None, option("FILE", "Also write the report.")] = None,
    gold: Annotated[Path | None, option("FILE", "Labelled words or morphemes, for boundary scores.")] = None,
    parallel: Annotated[
        list[Path] | None,
        option("FILE", "The same lines in one language, for parity. The first is the reference."),
    ] = None,
    model_impact: Annotated[
        bool, switch("--model-impact", "Train a small language model with each tokenizer.")
    ] = False,
    impact_mb: Annotated[float, option("MB", "How much text that model gets.")] = 2.0,
    seeds: Annotated[int, option("N", "How many times it is trained.")] = 3,
    trust_remote_code: TrustRemoteCode = False,
    *,
    read: co.Reader,
    family: Families = None,
) -> None:
    """Measure and compare tokenizers on corpora."""
    from ..evaluation.evaluate import evaluate

    corpora = {source: read(source) for source in corpus}
    with progress_bar() as progress:
        results = forward(
            evaluate,
            locals(),
            corpus=corpora,
            parallel=parallel or (),
            encoding=read.encoding,
            family=parse_families(family),
        )
    if as_json:
        with redirect_stdout(sys.stderr):
            co.print_corpus(*corpora.values())
        print(json.dumps(results, indent=2))
        return
    _print_overview(results, len(corpora))
    co.print_corpus(*corpora.values())
    if details or gold or parallel or model_impact:
        for name in corpora:
            _print_details(name, [result for result in results if result["corpus"] == name])
    elif not html:
        print("--details prints every metric, and --html FILE writes a report.")
    if html:
        print(f"Wrote {printable(str(html))}.")


def _print_overview(results: list[dict[str, Any]], corpora: int) -> None:
    """Prints the tokens of each tokenizer on each corpus, then whatever advice there is."""
    from ..evaluation.labels import short_names

    rows = [results[start : start + corpora] for start in range(0, len(results), corpora)]
    names, columns = (
        short_names([row[0]["tokenizer"] for row in rows]),
        short_names([r["corpus"] for r in rows[0]]),
    )

    def cell(result: dict[str, Any], first: dict[str, Any]) -> str:
        change = (
            f" ({result['tokens'] / first['tokens'] - 1:+.1%})"
            if result is not first and first["tokens"]
            else ""
        )
        return f"{result['tokens']:,}{change}" + (" with unknown" if result["unk_rate"] else "")

    cells = (
        [name, f"{row[0]['vocabulary_size']:,}", *map(cell, row, rows[0])]
        for name, row in zip(names, rows, strict=True)
    )
    print_table([["Tokens", "Vocabulary", *columns], *cells])
    for name, row in zip(names, rows, strict=True):
        for column, result in zip(columns, row, strict=True):
            for verdict in (each for each in result["health"] if each["advice"]):
                print(printable(f"{name} on {column}: {verdict['level']}: {verdict['advice']}"))


def _print_details(corpus: str, results: list[dict[str, Any]]) -> None:
    from ..evaluation.labels import score_basis, short_names, table

    rows = [[corpus, *short_names([result["tokenizer"] for result in results])]]
    for group, members in table(results):
        rows += [[group], *([f"  {label}", *(cell.text for cell in cells)] for label, cells in members)]
    print()
    print_table(rows)
    print(score_basis(results[0]))


def vocab(
    tokenizer: Tokenizer,
    details: Annotated[bool, switch("--details", "Print id, piece, score and type, with tabs.")] = False,
    raw: Annotated[bool, switch("--raw", "Spell byte-level pieces as their files do.")] = False,
    unreachable: Annotated[bool, switch("--unreachable", "Only pieces that no text gives.")] = False,
    family: Family = None,
) -> None:
    """Print every piece, one a line, in id order."""
    from ..folders.views import vocab

    for entry in vocab(tokenizer, unreachable=unreachable, family=family):
        piece = printable(entry.piece if raw else entry.text)
        print(f"{entry.id}\t{piece}\t{entry.score:.9g}\t{entry.type}" if details else piece)

"""The commands that look at a tokenizer, and write none."""

import json
import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import TokextError
from ..text import printable
from .options import (
    CORPUS_HELP,
    SOURCE_HELP,
    CorpusOption,
    Families,
    Family,
    Tokenizer,
    Tokenizers,
    TrustRemoteCode,
    option,
    switch,
)
from .runner import Runner, with_runner
from .terminal import print_corpus, print_table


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
    from ..inspecting.views import show

    if len(texts) > 1 and not ids and (other := next(filter(_is_tokenizer, texts), None)):
        raise TokextError(
            f"{other} is a tokenizer, and show takes one. Compare two with `hf-tokext diff` or "
            "`hf-tokext evaluate`. To see this name as a text, pass it alone."
        )
    inputs = [_parse_ids(" ".join(texts))] if ids else texts
    print(show(tokenizer, inputs, special_tokens=special_tokens, family=family))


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


def check(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A tokenizer folder or a Hub id.")],
    family: Family = None,
) -> None:
    """Test a tokenizer folder, ours or not, without running its code."""
    from ..inspecting.check import check

    report = check(folder, family=family)
    print(report)
    raise typer.Exit(0 if report.ok else 1)


@with_runner(without=("weights",))
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=SOURCE_HELP)],
    b: Annotated[str, typer.Argument(metavar="B", help="The tokenizer to compare with A.")],
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Compare the cuts on this text. {CORPUS_HELP}", "--corpus")
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print the whole result as JSON.")] = False,
    *,
    run: Runner,
    family: Families = None,
) -> None:
    """Say how two tokenizers differ, and whether A's weights can serve B."""
    from ..inspecting.diff import diff

    if as_json:
        print(json.dumps(asdict(run.result(diff)), ensure_ascii=False))
    else:
        run(diff)


@with_runner(without=("weights",))
def evaluate(
    tokenizers: Tokenizers,
    corpus: CorpusOption,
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
    run: Runner,
    family: Families = None,
) -> None:
    """Measure and compare tokenizers on corpora."""
    from ..evaluation.evaluate import evaluate

    corpora = {source: run.read(source) for source in corpus}
    results = run.result(evaluate, corpus=corpora)
    if as_json:
        with redirect_stdout(sys.stderr):
            print_corpus(*corpora.values())
        print(json.dumps(results, indent=2))
        return
    _print_overview(results, len(corpora))
    print_corpus(*corpora.values())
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
    from ..inspecting.views import vocab

    for entry in vocab(tokenizer, unreachable=unreachable, family=family):
        piece = printable(entry.piece if raw else entry.text)
        print(f"{entry.id}\t{piece}\t{entry.score:.9g}\t{entry.type}" if details else piece)

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from .. import corpus_options as co
from ..options import Families, Tokenizers, TrustRemoteCode, forward, option, parse_families, switch
from ..progress import progress_bar
from ..terminal import print_table, printable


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
    from ...evaluation.evaluate import evaluate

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
    from ...evaluation.labels import short_names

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
    from ...evaluation.labels import score_basis, short_names, table

    rows = [[corpus, *short_names([result["tokenizer"] for result in results])]]
    for group, members in table(results):
        rows += [[group], *([f"  {label}", *(cell.text for cell in cells)] for label, cells in members)]
    print()
    print_table(rows)
    print(score_basis(results[0]))

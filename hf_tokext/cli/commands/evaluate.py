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
    for name, texts in corpora.items():
        if as_json:
            with redirect_stdout(sys.stderr):
                co.print_corpus(texts)
        else:
            co.print_corpus(texts)
            _print_comparison([result for result in results if result["corpus"] == name])
    if as_json:
        print(json.dumps(results, indent=2))
    elif html:
        print(f"Wrote {printable(str(html))}.")


def _print_comparison(results: list[dict[str, Any]]) -> None:
    from ...evaluation.labels import score_basis, short_names, table

    names = short_names([result["tokenizer"] for result in results])
    rows = [["", *names]]
    for group, members in table(results):
        rows += [[group], *([f"  {label}", *(cell.text for cell in cells)] for label, cells in members)]
    print_table(rows)
    print(score_basis(results[0]))
    for name, result in zip(names, results, strict=True):
        troubles = [f"{each['level']}: {each['advice']}" for each in result["health"] if each["advice"]]
        for line in troubles or ["good on every health check."]:
            print(printable(f"{name}: {line}"))
    print()

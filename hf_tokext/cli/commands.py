"""The commands that do more than print their function's result. The others need no code.

The keyword parameters of a function here are further flags of its command.
"""

import os
import re
import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Any

from ..errors import Option, TokextError
from ..text import printable
from .runner import Runner
from .terminal import print_corpus, print_table, progress_lines

__all__ = ["adapt", "check", "diff", "evaluate", "push", "route", "segment", "show", "train", "vocab"]


def train(run: Runner) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place, **more: print(f"Note: {message}", file=sys.stderr)
        run()


def adapt(run: Runner) -> None:
    from ..adapting.fitting import FitFailed

    runs_model = "corpus" in run.arguments or "for_training" not in run.arguments
    logged = {"progress": progress_lines()} if runs_model and not sys.stderr.isatty() else {}
    try:
        verdict, gap, figures = str(run.result(**logged)).rpartition("\n\n")
    except FitFailed as error:
        print(*map(printable, error.fit.comparison.lines()), sep="\n", flush=True)
        raise
    # Print the comparison with the base model first, before the corpus counts, since it matters most.
    print(verdict, end=gap)
    print_corpus(*run.opened)
    print(figures)


def push(run: Runner) -> None:
    from huggingface_hub.utils import disable_progress_bars, logging

    # huggingface-hub's progress bars and retry warnings would garble our own bar, and clutter logs.
    disable_progress_bars()
    logging.set_verbosity_error()
    run()


def show(run: Runner, *, ids: bool = False) -> None:
    """Prints the tokens of texts, or decodes ids.

    Args:
        ids: Read the texts as one sequence of ids, and decode it.
    """
    texts = run.arguments["texts"]
    if len(texts) > 1 and not ids and (other := next(filter(_is_tokenizer, texts), None)):
        raise TokextError(
            f"{other} is a tokenizer, and show takes one. Compare two with `hf-tokext diff` or "
            "`hf-tokext evaluate`. To see this name as a text, pass it alone."
        )
    run(texts=[_parse_ids(" ".join(texts))] if ids else texts)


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
            raise TokextError(f"{word!r} is not an id. Pass whole numbers, or leave out ", Option("ids"), ".")
    return list(map(int, words))


def check(run: Runner) -> None:
    report = run.result()
    print(report)
    sys.exit(0 if report.ok else 1)


def diff(run: Runner, *, json: bool = False) -> None:
    """Prints the summary or the JSON.

    Args:
        json: Print the whole result as JSON.
    """
    if json:
        print(dumps(asdict(run.result()), ensure_ascii=False))
    else:
        run()


def evaluate(run: Runner, *, json: bool = False, details: bool = False) -> None:
    """Measures each corpus apart, and prints tables.

    Args:
        json: Print only a JSON list of the metrics.
        details: Also print every metric, for each corpus.
    """
    corpora = {source: run.read(source) for source in run.arguments["corpus"]}
    results = run.result(corpus=corpora)
    if json:
        with redirect_stdout(sys.stderr):
            print_corpus(*corpora.values())
        print(dumps(results, indent=2))
        return
    _print_overview(results, len(corpora))
    print_corpus(*corpora.values())
    html = run.arguments.get("html")
    if details or run.arguments.keys() & {"gold", "parallel", "model_impact"}:
        for name in corpora:
            _print_details(name, [result for result in results if result["corpus"] == name])
    elif not html:
        print("--details prints every metric, and --html FILE writes a report.")
    if html:
        print(f"Wrote {printable(html)}.")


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


def vocab(run: Runner, *, details: bool = False, raw: bool = False) -> None:
    """Prints a piece on each line.

    Args:
        details: Print each token's id, piece, score and type, separated by tabs.
        raw: Spell byte-level pieces as their files do.
    """
    for entry in run.result():
        piece = printable(entry.piece if raw else entry.text)
        print(f"{entry.id}\t{piece}\t{entry.score:.9g}\t{entry.type}" if details else piece)


def route(run: Runner) -> None:
    from ..routing import json_line

    to_file = "output" in run.arguments
    chosen: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    with run.calling() as documents:
        for routed in documents:
            if not to_file:
                sys.stdout.write(json_line(routed))
            chosen[routed.tokenizer] += 1
            tokens[routed.tokenizer] += len(routed.ids)
    with redirect_stdout(sys.stdout if to_file else sys.stderr):
        print_corpus(*run.opened)
        rows = [[name, f"{count:,}", f"{tokens[name]:,}"] for name, count in chosen.most_common()]
        print_table(
            [["", "documents", "tokens"], *rows, ["all", f"{chosen.total():,}", f"{tokens.total():,}"]]
        )


def segment(run: Runner, *, json: bool = False) -> None:
    """Prints the words of each document on a line, or the scores.

    Args:
        json: Print JSON lines, with offsets.
    """
    from ..segmentation.labelled import spans

    # On a terminal, control characters are escaped and there is no progress bar. A file gets the exact text.
    on_terminal = sys.stdout.isatty()
    with run.calling(**({"progress": False} if on_terminal else {})) as result:
        if result.scores:
            print(dumps(asdict(result.scores)) if json else result.scores)
            return
        for words in result:
            if json:
                line = dumps({"words": words, "offsets": spans(words)}, ensure_ascii=False)
            else:
                line = " ".join(word for word in words if not word.isspace())
            print(printable(line) if on_terminal else line)

import json
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import corpus_options as co
from ..options import Tokenizers, TrustRemoteCode
from ..progress import progress_bar
from ..terminal import print_table


def route(
    tokenizers: Tokenizers,
    corpus: Annotated[
        list[str], typer.Option("--corpus", metavar="CORPUS", help=f"{co.CORPUS_HELP} Repeat it.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where the JSON lines go. Default: stdout."),
    ] = None,
    sample: Annotated[
        str | None, typer.Option(metavar="CORPUS", help="Learn from this, not from the corpus itself.")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The router: loaded if it exists, and saved at the end."),
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    text_column: co.TextColumn = None,
    documents: co.Documents = None,
    encoding: co.Encoding = co.DEFAULT_ENCODING,
    max_documents: co.MaxDocuments = None,
    skip_bad: co.SkipBad = False,
) -> None:
    """Choose a tokenizer for each document, and print its name and ids as a JSON line."""
    from ...corpus import Corpus
    from ...evaluation.route import route
    from ...formats.placing import ensure_file_writable, replacing

    for path in filter(None, (output, state)):
        ensure_file_writable(path)
    read = partial(
        Corpus,
        text_column=text_column,
        documents=documents,
        encoding=encoding,
        max_documents=max_documents,
        skip_bad=skip_bad,
    )
    texts = read(*corpus)
    chosen: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    with progress_bar() as progress, replacing(output) if output else nullcontext() as file:
        for name, ids in route(
            tokenizers,
            texts,
            sample=read(sample) if sample else None,
            state=state,
            trust_remote_code=trust_remote_code,
            progress=progress,
        ):
            line = json.dumps({"tokenizer": name, "input_ids": ids}, separators=(",", ":")) + "\n"
            file.write(line.encode()) if file else sys.stdout.write(line)
            chosen[name] += 1
            tokens[name] += len(ids)
    with redirect_stdout(sys.stdout if output else sys.stderr):
        co.print_corpus(texts)
        rows = [[name, f"{count:,}", f"{tokens[name]:,}"] for name, count in chosen.most_common()]
        print_table(
            [["", "documents", "tokens"], *rows, ["all", f"{chosen.total():,}", f"{tokens.total():,}"]]
        )

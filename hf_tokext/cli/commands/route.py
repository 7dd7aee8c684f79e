import sys
from collections import Counter
from contextlib import redirect_stdout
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
    from ...routing import json_line, route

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
    with progress_bar() as progress:
        for routed in route(
            tokenizers,
            texts,
            sample=read(sample) if sample else None,
            state=state,
            output=output,
            trust_remote_code=trust_remote_code,
            progress=progress,
        ):
            if not output:
                sys.stdout.write(json_line(routed))
            chosen[routed.tokenizer] += 1
            tokens[routed.tokenizer] += len(routed.ids)
    with redirect_stdout(sys.stdout if output else sys.stderr):
        co.print_corpus(texts)
        rows = [[name, f"{count:,}", f"{tokens[name]:,}"] for name, count in chosen.most_common()]
        print_table(
            [["", "documents", "tokens"], *rows, ["all", f"{chosen.total():,}", f"{tokens.total():,}"]]
        )

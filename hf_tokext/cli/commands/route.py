import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from .. import corpus_options as co
from ..options import Families, Tokenizers, TrustRemoteCode, forward, option, parse_families
from ..progress import progress_bar
from ..terminal import print_table


@co.corpus_flags(without=("weights",))
def route(
    tokenizers: Tokenizers,
    corpus: co.CorpusOption,
    output: Annotated[
        Path | None, option("FILE", "Where the JSON lines go. Default: stdout.", "--output", "-o")
    ] = None,
    sample: Annotated[str | None, option("CORPUS", "Learn from this, not from the corpus itself.")] = None,
    state: Annotated[
        Path | None, option("FILE", "The router: loaded if it exists, and saved at the end.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    *,
    read: co.Reader,
    family: Families = None,
) -> None:
    """Choose a tokenizer for each document, and print its name and ids as a JSON line."""
    from ...routing import json_line, route

    texts = read(*corpus)
    chosen: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    with progress_bar() as progress:
        for routed in forward(
            route,
            locals(),
            corpus=texts,
            sample=read(sample) if sample else None,
            family=parse_families(family),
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

from typing import Annotated

import typer

from ...errors import TokextError
from .. import corpus_options as co
from ..options import Family, Output, Tokenizer, TrustRemoteCode, forward, option, switch
from ..progress import progress_bar
from ..terminal import print_folder, print_notes


@co.corpus_flags()
def adapt(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's folder or Hub id, with its own tokenizer.")
    ],
    tokenizer: Tokenizer,
    output: Output,
    # An option takes one value, so the others of `--corpus a b c` arrive as arguments.
    more: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Fit the new rows to this text. {co.CORPUS_HELP}", "--corpus")
    ] = None,
    minutes: Annotated[float | None, option("M", "The time for fitting. Default: 10.")] = None,
    pad_to_multiple_of: Annotated[
        int | None, option("N", "Add spare rows up to a multiple of N. Default: the multiple that MODEL has.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    *,
    read: co.Reader,
    family: Family = None,
    overwrite: Annotated[bool, switch("--overwrite", "Replace a model that DIR already holds.")] = False,
) -> None:
    """Write a model with a new tokenizer, and an embedding row for each of its tokens."""
    if more and not corpus:
        raise TokextError(
            f"{more[0]}: adapt takes one MODEL and one TOKENIZER. Put --corpus before a corpus."
        )

    from ...adapting.adapt import adapt

    texts = read(*corpus, *(more or ())) if corpus else None
    with progress_bar() as progress:
        result = forward(adapt, locals(), corpus=texts)

    head = "tied to the head" if result.tied else "not tied"
    print(f"Tokens: {result.kept:,} kept, {result.added:,} new, {result.dropped:,} dropped.")
    print(f"Embedding rows, {head}: {result.old_rows:,} before, {result.rows:,} now.")
    print(f"Parameters: {result.old_parameters:,} before, {result.parameters:,} now.")
    print(f"Weights: {result.old_bytes / 1e6:,.1f} MB before, {result.bytes / 1e6:,.1f} MB now.")
    if fit := result.fit:
        co.print_corpus(texts)
        print(f"Fitted the new rows on {fit.tokens:,} tokens ({fit.device}).")
        print(f"Bits per byte on {co.format_bytes(fit.held_out_bytes)} of held-out text:")
        print(f"  base    {fit.base:.3f}\n  start   {fit.start:.3f}\n  result  {fit.result:.3f}")
    elif result.added:
        better = "--corpus makes" if result.causal else "Fine-tuning makes"
        print(f"The new rows start from the old tokens that spell them. {better} them much better.")
    print_notes(result.notes)
    print_folder(result.folder)

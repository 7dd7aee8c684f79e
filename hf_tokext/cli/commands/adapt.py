from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...errors import TokextError
from .. import corpus_options as co
from ..options import Family, Output, Tokenizer, TrustRemoteCode, forward, option, switch
from ..progress import progress_bar
from ..terminal import print_folder, print_notes, print_table

if TYPE_CHECKING:
    from ...adapting.fitting import Fit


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
    train: Annotated[
        Literal["rows", "model"],
        option(
            "rows|model", "What the fit changes: the new rows, or also the head, which writes much better."
        ),
    ] = "rows",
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
        _print_fit(fit)
    elif result.added:
        better = "--corpus makes" if result.causal else "Fine-tuning makes"
        print(f"The new rows start from the old tokens that spell them. {better} them much better.")
    print_notes(result.notes)
    print_folder(result.folder)


def _print_fit(fit: "Fit") -> None:
    print(f"Fitted the new rows on {fit.tokens:,} tokens ({fit.device}).")
    if fit.untied or fit.changed_rows:
        head = "Untied the head, and changed" if fit.untied else "Changed"
        print(f"{head} the output rows of {fit.changed_rows:,} old tokens. The layers are as they were.")
    print(f"Bits per byte on {co.format_bytes(fit.held_out_bytes)} of held-out text:")
    print(f"  base    {fit.base:.3f}\n  start   {fit.start:.3f}\n  result  {fit.result:.3f}")
    if not (fit.base_writing and fit.writing):
        return
    models = {"base": fit.base_writing, "result": fit.writing}
    print(f"Writing, where the tokenizer packs {fit.tokenizer_gain:.2f} times the text into a token:")
    rows = [
        [name, f"{w.bytes_per_step:.2f}", f"{w.steps_per_token:.2f}", f"{w.broken:.1%}", f"{w.repeated:.1%}"]
        for name, w in models.items()
    ]
    print_table([["Model", "Bytes a step", "Steps a token", "Broken UTF-8", "Repeated"], *rows])
    # repr keeps a model's control characters from the terminal.
    print(f"After {fit.writing.prompt!r}:")
    for name, writing in models.items():
        print(f"  {name:<8}{writing.sample!r}")

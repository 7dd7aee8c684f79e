import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...progress import Progress
from .. import corpus_options as co
from ..options import Family, Output, Tokenizer, TrustRemoteCode, forward, option, switch
from ..progress import progress_bar
from ..terminal import print_folder, print_notes, print_table, printable

if TYPE_CHECKING:
    from ...adapting.fit.fitting import Fit

#: The verdict's thresholds, for the largest rise in bits per byte.
_NEEDS_NOTHING, _NEEDS_TUNING = 0.02, 0.15
#: On less held-out text than this, the second decimal of bits per byte is chance.
_ENOUGH_BYTES = 5000


@co.corpus_flags()
def adapt(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's folder or Hub id, with its own tokenizer.")
    ],
    tokenizer: Tokenizer,
    output: Output,
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Fit the new rows to this text. {co.CORPUS_HELP}", "--corpus")
    ] = None,
    minutes: Annotated[float | None, option("M", "The time for fitting. Default: 10.")] = None,
    train: Annotated[
        Literal["auto", "rows", "model"],
        option(
            "auto|rows|model", "What the fit changes: the most that is safe, only new rows, or the head too."
        ),
    ] = "auto",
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
    from ...adapting.adapt import adapt

    texts = read(*corpus) if corpus else None
    with progress_bar() as bar:
        progress = _progress_lines() if corpus and not sys.stderr.isatty() else bar
        result = forward(adapt, locals(), corpus=texts)

    if result.fit:
        _print_verdict(result.fit)
    head = "tied to the head" if result.tied else "not tied"
    print(f"Tokens: {result.kept:,} kept, {result.added:,} new, {result.dropped:,} dropped.")
    print(f"Embedding rows, {head}: {result.old_rows:,} before, {result.rows:,} now.")
    print(f"Parameters: {result.old_parameters:,} before, {result.parameters:,} now.")
    print(f"Weights: {result.old_bytes / 1e6:,.1f} MB before, {result.bytes / 1e6:,.1f} MB now.")
    if fit := result.fit:
        co.print_corpus(texts)
        _print_fit(fit)
    elif result.added > result.controls:
        better = "--corpus makes" if result.causal else "Fine-tuning makes"
        print(f"The new rows start from the old tokens that spell them. {better} them much better.")
    if result.controls:
        print("New control tokens start improbable. Fine-tune to teach them: add_lora trains their rows.")
    print_notes(result.notes)
    print_folder(result.folder)


def _progress_lines() -> Progress:
    """A fit takes minutes, so a log gets a line for each stage and for each tenth of one."""
    printed = set()

    def update(stage: str, done: int, total: int | None) -> None:
        line = f"{stage}: {10 * done // total * 10}%" if total else stage
        if line not in printed:
            printed.add(line)
            print(printable(line), file=sys.stderr, flush=True)

    return update


def _change(loss: float, decimals: int = 0) -> str:
    percent = round(100 * loss, decimals)
    return f"{abs(percent):.{decimals}f}% {'worse' if percent > 0 else 'better'}" if percent else "as before"


def _print_verdict(fit: "Fit") -> None:
    loss = fit.result / fit.base - 1
    print(f"The model writes {fit.speedup:.1f} times as much text in a step as its base. It predicts")
    print(f"  text like the corpus: {_change(loss)}, give or take {max(2 * fit.error, 0.01):.0%}")
    harms = {name: harm for name, harm in (("English", fit.english), ("its own chats", fit.chats)) if harm}
    for name, harm in harms.items():
        cause = "" if harm.guarded else ", where the new tokenizer itself cuts the text differently"
        print(f"  {name}: {_change(harm.loss, 1)}{cause}")
    worst = max(loss, *(harm.loss for harm in harms.values()), 0)
    if worst > _NEEDS_TUNING:
        print("Fine-tune it before use. More --minutes narrow a gap of this size, but will not close it.")
    elif worst > _NEEDS_NOTHING:
        print("More --minutes will narrow the gap, and a fine-tune is the way to close it.")
    else:
        print("By these measures it needs neither more --minutes nor a fine-tune.")
    print()


def _print_fit(fit: "Fit") -> None:
    print(f"Fitted the new rows, reading {fit.tokens:,} tokens ({fit.device}).")
    if fit.untied or fit.changed_rows:
        head = "Untied the head, and changed" if fit.untied else "Changed"
        print(f"{head} the output rows of {fit.changed_rows:,} old tokens. The layers are as they were.")
    print(f"Bits per byte on {co.format_bytes(fit.held_out_bytes)} of held-out text:")
    decimals = 2 if fit.held_out_bytes >= _ENOUGH_BYTES else 1
    for name, bits in (("base", fit.base), ("start", fit.start), ("result", fit.result)):
        print(f"  {name:<8}{bits:.{decimals}f}")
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

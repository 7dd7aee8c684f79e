"""The commands that give a tokenizer to a model, and publish the two."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..text import printable
from .options import (
    CORPUS_HELP,
    Family,
    Output,
    Tokenizer,
    TrustRemoteCode,
    option,
    switch,
)
from .runner import Runner, with_runner
from .terminal import print_corpus, progress_lines


@with_runner()
def adapt(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's folder or Hub id, with its own tokenizer.")
    ],
    tokenizer: Tokenizer,
    output: Output,
    corpus: Annotated[
        list[str] | None, option("CORPUS...", f"Text to learn the new tokens from. {CORPUS_HELP}", "--corpus")
    ] = None,
    for_training: Annotated[
        bool, switch("--for-training", "Write a start for your own training, which need not answer well.")
    ] = False,
    minutes: Annotated[
        float | None, option("M", "Stop fitting after M minutes. Default: when it passes or stops gaining.")
    ] = None,
    steps: Annotated[int | None, option("N", "Stop fitting after N steps.")] = None,
    seed: Annotated[int, option("N", "Chooses the order of the text. Default: 0.")] = 0,
    device: Annotated[
        str | None, option("NAME", "Such as cpu, cuda:1 or mps. Default: a GPU if there is one.")
    ] = None,
    train: Annotated[
        Literal["auto", "rows", "model"],
        option(
            "auto|rows|model",
            "What the fit may change: all that is safe, only new rows, or all with an untied head.",
        ),
    ] = "auto",
    pad_to_multiple_of: Annotated[
        int | None, option("N", "Add spare rows up to a multiple of N. Default: the multiple that MODEL has.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    *,
    run: Runner,
    family: Family = None,
    overwrite: Annotated[bool, switch("--overwrite", "Replace a model that DIR already holds.")] = False,
) -> None:
    """Write a model with a new tokenizer, and an embedding row for each of its tokens."""
    from ..adapting.adapt import adapt
    from ..adapting.fitting import FitFailed

    logged = (
        {"progress": progress_lines()} if (corpus or not for_training) and not sys.stderr.isatty() else {}
    )
    try:
        verdict, gap, figures = str(run.result(adapt, **logged)).rpartition("\n\n")
    except FitFailed as error:
        print(*map(printable, error.fit.comparison.lines()), sep="\n", flush=True)
        raise
    # The comparison comes before what was read, since it is what the user has waited for.
    print(verdict, end=gap)
    print_corpus(*run.opened)
    print(figures)


@with_runner(without=("weights",))
def export(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER",
            help="A model's folder, such as adapt writes. For the vocabulary alone, any tokenizer.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .gguf or .tiktoken file.")
    ],
    base_gguf: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The GGUF of the model that was adapted, quantised or not."),
    ] = None,
    llama_cpp: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A checkout of llama.cpp, whose converter is run. For fine-tuned models."
        ),
    ] = None,
    converter_flags: Annotated[
        list[str] | None,
        typer.Option(
            "--converter-flag",
            metavar="FLAG",
            help="A flag for that converter, as in --converter-flag=--no-mtp. Repeat it.",
        ),
    ] = None,
    corpus: Annotated[
        list[str] | None,
        typer.Option(
            "--corpus", metavar="CORPUS...", help=f"Compare the ids on this text too. {CORPUS_HELP}"
        ),
    ] = None,
    *,
    run: Runner,
    family: Family = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a GGUF file for llama.cpp, with or without weights, or tiktoken's ranks."""
    from ..exporting.export import export

    run(export)


@with_runner(corpus_flags=False)
def push(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A tokenizer folder.")],
    repo: Annotated[str, typer.Argument(metavar="REPO", help="OWNER/NAME, or NAME in your own account.")],
    private: Annotated[
        bool, switch("--private", "Refuse a repo that is public. A new one is private anyway.")
    ] = False,
    public: Annotated[bool, switch("--public", "Make a new repo public.")] = False,
    revision: Annotated[
        str | None, option("R", "The branch to commit to. It is made if it is missing.")
    ] = None,
    create_pr: Annotated[bool, switch("--create-pr", "Open a pull request instead.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Say what would change, and stop.")] = False,
    with_model: Annotated[
        bool, switch("--with-model", "Also upload the weights and config.json that DIR holds.")
    ] = False,
    *,
    run: Runner,
) -> None:
    """Check a tokenizer folder, put it on the Hub in one commit, and compare what arrived."""
    from huggingface_hub.utils import disable_progress_bars, logging

    from ..hub.push import push

    # The client's own bars and retry warnings would cut across ours, and show in logs too.
    disable_progress_bars()
    logging.set_verbosity_error()
    run(push)

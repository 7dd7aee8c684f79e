"""The commands that give a tokenizer to a model, and publish the two."""

from pathlib import Path
from typing import Annotated

import typer

from . import corpus_options as co
from .options import Family, forward, option, switch
from .progress import progress_bar
from .terminal import plural, print_notes, printable


@co.corpus_flags(without=("weights",))
def export(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER",
            help="A model's folder, such as adapt writes. For the vocabulary alone, any tokenizer.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.gguf", help="The file to write.")],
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
    converter_flag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FLAG", help="A flag for that converter, as in --converter-flag=--no-mtp. Repeat it."
        ),
    ] = None,
    corpus: Annotated[
        list[str] | None,
        typer.Option(
            "--corpus", metavar="CORPUS...", help=f"Compare the ids on this text too. {co.CORPUS_HELP}"
        ),
    ] = None,
    *,
    read: co.Reader,
    family: Family = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a GGUF file that gives the same ids in llama.cpp: a model, or the vocabulary alone."""
    from ..exporting.export import export

    texts = read(*corpus) if corpus else None
    with progress_bar() as progress:
        result = export(
            folder,
            output,
            base_gguf=base_gguf,
            llama_cpp=llama_cpp,
            converter_flags=converter_flag or (),
            corpus=texts,
            family=family,
            overwrite=overwrite,
            progress=progress,
        )

    if not result.tensors:
        print(
            "This file has no weights, and cannot run. For a model that does, pass --base-gguf FILE, the "
            "GGUF of the model that was adapted, or --llama-cpp DIR, a checkout whose converter writes the "
            "weights."
        )
    co.print_corpus(texts)
    if result.replaced:
        copied = plural(result.tensors - len(result.replaced), "other tensor")
        print(printable(f"Rebuilt {' and '.join(result.replaced)}, and copied the base's {copied}."))
    if result.compared_texts:
        compared = f"{plural(result.compared_texts, 'text')} of {plural(result.compared_tokens, 'token')}"
        print(f"llama-tokenize gives the folder's ids on {compared}.")
    print_notes(result.notes)
    content = plural(result.tensors, "tensor") if result.tensors else "no weights"
    size = co.format_bytes(result.path.stat().st_size)
    kind = f"{result.algorithm}, pre-tokenizer {result.pre_tokenizer}"
    print(printable(f"Wrote {result.path}: {size}, {result.size:,} tokens ({kind}), {content}."))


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
) -> None:
    """Check a tokenizer folder, put it on the Hub in one commit, and compare what arrived."""
    from huggingface_hub.utils import disable_progress_bars, logging

    from ..hub.push import push

    # The client's own bars and retry warnings would cut across ours, and show in logs too.
    disable_progress_bars()
    logging.set_verbosity_error()
    with progress_bar() as progress:
        result = forward(push, locals())
    has_weights = any(name.endswith((".safetensors", ".bin")) for name in result.left_out)
    hint = " (--with-model uploads weights)" if has_weights else ""
    for label, names in {
        "Would add" if dry_run else "Added": result.added,
        "Would replace" if dry_run else "Replaced": result.replaced,
        "Would remove" if dry_run else "Removed": result.removed,
        "Already there": result.unchanged,
        f"Left out{hint}": result.left_out,
    }.items():
        if names:
            print(printable(f"{label}: {', '.join(names)}"))
    print_notes(result.notes)
    visibility = "private" if result.private else "public"
    place = f"the {'new ' if result.new_repo else ''}{visibility} repo {result.repo}"
    if dry_run:
        print(f"Dry run: nothing was sent to {place}.")
    elif result.added or result.replaced or result.removed:
        print(printable(f"Pushed to {place}, downloaded again and compared: {result.url}"))
    else:
        print(f"Nothing to push: {place} is up to date.")

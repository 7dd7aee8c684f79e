from pathlib import Path
from typing import Annotated

import typer

from ..options import forward, option, switch
from ..progress import progress_bar
from ..terminal import print_notes, printable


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

    from ...hub.push import push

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

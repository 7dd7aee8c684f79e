from typing import Annotated

from .. import corpus_options as co
from ..editing_options import Base, Eval, examples, print_comparison
from ..options import AutoClass, Family, Output, Overwrite, forward, option, switch
from ..progress import progress_bar
from ..terminal import print_folder, print_notes


@co.corpus_flags()
def prune(
    base: Base,
    corpus: co.Corpora,
    output: Output,
    to: Annotated[int | None, option("N", "Keep exactly N tokens.")] = None,
    unused: Annotated[bool, switch("--unused", "Drop all that the corpus never needs.")] = False,
    remove: Annotated[int | None, option("N", "Drop exactly N pieces, and no single character.")] = None,
    eval_corpus: Eval = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Drop the pieces that a corpus needs least, and write the map from old ids to new."""
    from ...checkpoints.files import ID_MAP_FILE
    from ...editing.prune import prune

    texts = read(*corpus)
    held_out = read.whole(eval_corpus)
    with progress_bar() as progress:
        result = forward(prune, locals(), corpus=texts, eval_corpus=held_out)

    co.print_corpus(texts, held_out)
    print(f"Removed {len(result.removed):,} pieces, of which the corpus used {result.used:,}.")
    if result.removed:
        print(f"  The last to go: {examples(result.removed[::-1])}")
    print_comparison(result.comparison)
    if (held := result.agreement).documents:
        print(
            f"Cut exactly as before: {held.share:.1%} of {held.documents:,} held-out documents. "
            f"{held.kept_tokens / max(held.tokens, 1):.2%} of their tokens are pieces that stay."
        )
    else:
        print("Too few documents to hold any out. --eval CORPUS tells how many are cut as before.")
    print_notes(result.notes)
    print(f"Ids have moved, as {ID_MAP_FILE} lists. Fit the model to them with hf-tokext adapt.")
    print_folder(result.folder)

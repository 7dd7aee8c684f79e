from typing import Annotated

import typer

from .. import corpus_options as co
from ..editing_options import Base, Protect, examples, print_added
from ..options import AutoClass, Family, Output, Overwrite, forward, switch
from ..terminal import print_folder


@co.corpus_flags(without=("weights", "max_documents"))
def merge(
    base: Base,
    donor: Annotated[
        str, typer.Argument(metavar="DONOR", help="The SentencePiece model whose pieces to add.")
    ],
    output: Output,
    classic: Annotated[
        bool, switch("--classic", "The usual recipe exactly: score 0, nothing protected.")
    ] = False,
    protect: Protect = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add the pieces of one SentencePiece model to another. No old id moves."""
    from ...editing.merge import merge

    protected = read.protected(protect)
    result = forward(merge, locals(), protect=protected if protect else None)
    co.print_corpus(*protected.corpora)
    print_added(result.first_id, result.pieces)
    if result.bridges:
        print(
            f"  {len(result.bridges):,} of them are needed to reach the donor's: {examples(result.bridges)}"
        )
    for reason, pieces in result.skipped.items():
        print(f"Skipped {len(pieces):,}, as each {reason}: {examples(pieces)}")
    if classic:
        print("Note: the classic recipe can change the ids of English text. Without --classic they stay.")
    print_folder(result.folder)

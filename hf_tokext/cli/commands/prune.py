from functools import partial
from typing import Annotated

import typer

from .. import corpus_options as co
from ..editing_options import Base, Eval, examples, print_comparison
from ..options import AutoClass, Family, Output, Overwrite
from ..progress import progress_bar
from ..terminal import print_folder


def prune(
    base: Base,
    corpus: co.Corpora,
    remove: Annotated[int, typer.Option(metavar="N", help="How many pieces to drop.")],
    output: Output,
    eval_corpus: Eval = None,
    text_column: co.TextColumn = None,
    documents: co.Documents = None,
    encoding: co.Encoding = co.DEFAULT_ENCODING,
    weights: co.Weights = None,
    max_documents: co.MaxDocuments = None,
    skip_bad: co.SkipBad = False,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Drop the pieces that a corpus needs least, and write the map from old ids to new."""
    from ...corpus import Corpus
    from ...editing.prune import prune
    from ...folders.filenames import ID_MAP_FILE

    read = partial(Corpus, text_column=text_column, documents=documents, encoding=encoding, skip_bad=skip_bad)
    texts = read(*corpus, weights=weights, max_documents=max_documents)
    held_out = read(eval_corpus) if eval_corpus else None
    with progress_bar() as progress:
        result = prune(
            base,
            texts,
            output,
            remove=remove,
            eval_corpus=held_out,
            family=family,
            auto_class=auto_class,
            overwrite=overwrite,
            progress=progress,
        )

    for each in filter(None, (texts, held_out)):
        co.print_corpus(each)
    print(f"Removed {len(result.removed):,} pieces, of which the corpus used {result.used:,}.")
    print(f"  The last to go: {examples(result.removed[::-1])}")
    print_comparison(result.comparison)
    print(f"Ids have moved, as {ID_MAP_FILE} lists. Fit the model to them with hf-tokext adapt.")
    print_folder(result.folder)

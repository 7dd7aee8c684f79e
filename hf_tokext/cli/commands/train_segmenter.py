from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import corpus_options as co
from ..options import Output, forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import LABELLED_HELP, Dictionary, Matching, format_scores, read_dictionary
from ..terminal import printable


def train_segmenter(
    labelled: Annotated[Path, typer.Argument(metavar="LABELLED", help=LABELLED_HELP)],
    output: Output,
    method: Annotated[
        Literal["dict", "hmm", "crf", "neural"], typer.Option(help="crf is the most accurate.")
    ],
    dev: Annotated[
        Path | None, option("FILE", "Labelled text to score on. neural keeps the epoch that does best.")
    ] = None,
    dictionary: Dictionary = None,
    matching: Matching = None,
    no_jieba: Annotated[
        bool, switch("--no-jieba", "Give crf no features from jieba, which knows only Chinese.")
    ] = False,
    epochs: Annotated[int | None, option("N", "neural's passes. Default: 16.")] = None,
    seed: Annotated[int, option("N", "neural's random numbers.")] = 0,
    encoding: co.Encoding = co.DEFAULT_ENCODING,
    overwrite: Annotated[bool, switch("--overwrite", "Replace a segmenter that DIR already holds.")] = False,
) -> None:
    """Train a word segmenter on labelled text."""
    from ...segmentation.train import CURVES_FILE, train_segmenter

    terms = read_dictionary(dictionary, encoding)
    with progress_bar() as progress:
        result = forward(train_segmenter, locals(), dictionary=terms, jieba=not no_jieba)
    print(f"Trained {method} on {result.sentences:,} sentences, {result.words:,} words.")
    if result.curves:
        _, best = max((epoch.f1, number) for number, epoch in enumerate(result.curves, 1))
        print(f"Kept epoch {best} of {len(result.curves)}; see {printable(str(output / CURVES_FILE))}.")
    if result.scores:
        where = f"{result.held_out:,} held-out sentences" if result.held_out else printable(str(dev))
        print(f"On {where}: {format_scores(result.scores)}")
    print(f"Wrote {printable(str(output))}. It is segment's --model, and train's or extend's --segmenter.")

import json
import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...progress import silent
from .. import corpus_options as co
from ..options import forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import LABELLED_HELP, Dictionary, Matching, format_scores, read_dictionary
from ..terminal import printable


@co.corpus_flags(without=("weights",))
def segment(
    corpus: Annotated[list[str] | None, typer.Argument(metavar="CORPUS...", help=co.CORPUS_HELP)] = None,
    method: Annotated[
        Literal["rule", "dict", "hmm", "jieba", "crf", "neural"] | None,
        typer.Option(
            help="Default: the model's. hmm, crf and neural need one; dict needs one or a dictionary."
        ),
    ] = None,
    model: Annotated[Path | None, option("DIR", "A folder from train-segmenter.")] = None,
    dictionary: Dictionary = None,
    matching: Matching = None,
    gold: Annotated[
        Path | None, option("FILE", f"Print scores, not words. {LABELLED_HELP} It needs no CORPUS.")
    ] = None,
    as_json: Annotated[bool, switch("--json", "Print JSON lines, with offsets.")] = False,
    *,
    read: co.Reader,
) -> None:
    """Cut text into words: one line of output for each line of input."""
    from ...segmentation.scores import spans
    from ...segmentation.segment import segment

    texts = read(*corpus) if corpus else None
    terms = read_dictionary(dictionary, read.encoding)
    # On a terminal, control characters are escaped and there is no progress bar. A file gets the exact text.
    on_terminal = sys.stdout.isatty()
    with nullcontext(silent) if on_terminal else progress_bar() as progress:
        result = forward(segment, locals(), corpus=texts, dictionary=terms, encoding=read.encoding)
        if result.scores:
            print(json.dumps(asdict(result.scores)) if as_json else format_scores(result.scores))
            return
        for words in result:
            if as_json:
                line = json.dumps({"words": words, "offsets": spans(words)}, ensure_ascii=False)
            else:
                line = " ".join(word for word in words if not word.isspace())
            print(printable(line) if on_terminal else line)

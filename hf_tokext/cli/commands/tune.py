from typing import Annotated, Literal

import typer

from .. import corpus_options as co
from ..editing_options import Boundaries, Protect
from ..options import AutoClass, Family, Output, Overwrite, forward, option
from ..progress import progress_bar
from ..terminal import print_folder, print_notes, print_table, printable


@co.corpus_flags()
def tune(
    corpus: co.Corpora,
    output: Output,
    base: Annotated[str | None, option("TOKENIZER", "Choose how many pieces to add to this.")] = None,
    hidden_size: Annotated[int, option("H", "The model's width.")] = 768,
    architecture: Annotated[
        Literal["transformer", "rnn", "cnn"],
        typer.Option(help="rnn also tries characters, and cnn short n-grams."),
    ] = "transformer",
    algorithms: Annotated[
        list[str] | None,
        option("NAME", "bpe, byte-bpe, unigram, wordpiece, char or ngram. Repeat it.", "--algorithm"),
    ] = None,
    sizes: Annotated[
        list[int] | None, option("N", "A size, or an addition, to try. Repeat it.", "--size")
    ] = None,
    alpha: Annotated[float | None, option("W", "The cost of a row of the vocabulary.")] = None,
    beta: Annotated[float | None, option("W", "The cost of a token of mean length.")] = None,
    gamma: Annotated[float | None, option("W", "The cost of the unknown rate.")] = None,
    language: Annotated[str | None, option("L", "As in train.")] = None,
    domain: Annotated[str | None, option("D", "As in train.")] = None,
    boundaries: Boundaries = "base",
    protect: Protect = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Search sizes and algorithms on held-out text, and write the best tokenizer."""
    from ...folders.filenames import CURVE_FILE
    from ...tuning.tune import tune

    texts = read(*corpus)
    protected = read.protected(protect) if protect else None
    with progress_bar() as progress:
        result = forward(
            tune, locals(), corpus=texts, protect=protected, algorithms=algorithms or (), sizes=sizes or ()
        )
    co.print_corpus(texts)
    rows = [["algorithm", "size", "mean length", "unknown", "cost"]]
    for each in result.candidates:
        figures = [f"{each.size:,}", f"{each.mean_length:,.1f}", f"{each.unk_rate:.2%}", f"{each.cost:,.1f}"]
        rows.append([each.algorithm, *figures, "best" if each == result.best else ""])
    print_table(rows)
    print("Cost: {:.3g} × size + {:.3g} × mean length + {:.3g} × unknown rate.".format(*result.weights))
    choice = result.best.algorithm if result.added is None else f"extend --add {result.added}"
    print(
        f"Best: {choice}, {result.best.size:,} tokens. "
        f"The rule of thumb, 30,000·√(H/768), gives {result.rule_of_thumb:,}."
    )
    print_notes(result.notes)
    print(f"The curve is in {printable(str(output / CURVE_FILE))}.")
    print_folder(result.folder)

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .. import corpus_options as co
from ..editing_options import Boundaries, Evidence, Exclude, Protect
from ..options import AutoClass, Family, Output, Overwrite, forward, option
from ..progress import progress_bar
from ..terminal import print_folder, print_notes, print_table, printable

if TYPE_CHECKING:
    from ...tuning.tune import Tuning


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
    evidence: Evidence = True,
    exclude: Exclude = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Search sizes and algorithms on held-out text, and write the best tokenizer."""
    from ...checkpoints.files import CURVE_FILE
    from ...corpus import read_words
    from ...tuning.tune import tune

    texts = read(*corpus)
    protected = read.protected(protect) if protect else None
    with progress_bar() as progress:
        result = forward(
            tune,
            locals(),
            corpus=texts,
            protect=protected,
            exclude=read_words(exclude, encoding=read.encoding, flag="--exclude"),
            algorithms=algorithms or (),
            sizes=sizes or (),
        )
    co.print_corpus(texts)
    print_table(_sizes(result) if result.added is None else _additions(result))
    print("Cost: {:.3g} × size + {:.3g} × mean length + {:.3g} × unknown rate.".format(*result.weights))
    if result.added is None:
        print(
            f"Best: {result.best.algorithm}, {result.best.size:,} tokens. "
            f"The rule of thumb, 30,000·√(H/768), gives {result.rule_of_thumb:,}."
        )
    else:
        choice = f"extend --add {result.added}" if result.added else "the base as it is"
        print(f"Best: {choice}, {result.best.size:,} tokens.")
    print_notes(result.notes)
    print(f"The curve is in {printable(str(output / CURVE_FILE))}.")
    print_folder(result.folder)


def _sizes(result: "Tuning") -> list[list[str]]:
    rows = [["algorithm", "size", "mean length", "unknown", "cost"]]
    for each in result.candidates:
        figures = [f"{each.size:,}", f"{each.mean_length:,.1f}", f"{each.unk_rate:.2%}", f"{each.cost:,.1f}"]
        rows.append([each.algorithm, *figures, "best" if each == result.best else ""])
    return rows


def _additions(result: "Tuning") -> list[list[str]]:
    """Each extension against the base, which is the first candidate."""
    base, rows = result.candidates[0], [["added", "mean length", "tokens", "unknown", "cost"]]
    for each in result.candidates:
        tokens, cost = each.mean_length / base.mean_length - 1, each.cost / (base.cost or 1) - 1
        figures = [f"{each.mean_length:,.1f}", f"{tokens:+.1%}", f"{each.unk_rate:.2%}", f"{cost:+.1%}"]
        rows.append([f"{each.size - base.size:,}", *figures, "best" if each == result.best else ""])
    return rows

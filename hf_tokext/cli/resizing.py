"""The commands that choose or change the size of a vocabulary."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import corpus_options as co
from .learning_options import (
    Base,
    Boundaries,
    Eval,
    Evidence,
    Exclude,
    Protect,
    Segmenter,
    examples,
    print_added,
    print_comparison,
)
from .options import AutoClass, Family, Output, Overwrite, forward, option, switch
from .progress import progress_bar
from .terminal import print_folder, print_notes, print_table, printable

if TYPE_CHECKING:
    from ..growing.grow import Growth
    from ..tuning.tune import Tuning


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
    from ..checkpoints.files import ID_MAP_FILE
    from ..pruning.prune import prune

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
    from ..checkpoints.files import CURVE_FILE
    from ..corpus import read_words
    from ..tuning.tune import tune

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
    from ..extending.merge import merge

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


@co.corpus_flags()
def grow(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="The first base, or the last folder that this state wrote.")
    ],
    corpus: co.Corpora,
    output: Output,
    state: Annotated[Path, option("FILE", "What is carried from run to run. The first run makes it.")],
    max_size: Annotated[int, option("N", "The most tokens in all.")],
    update_at: Annotated[
        float, option("SHARE", "Update once that saves this share of the new text's tokens.")
    ] = 0.005,
    min_count: Annotated[
        int, option("N", "The uses that a piece needs. Repeats in one document count less.")
    ] = 10,
    evict: Annotated[
        bool, switch("--evict", "At the limit, give the ids of little-used additions to new pieces.")
    ] = False,
    boundaries: Boundaries = None,
    protect: Protect = None,
    segmenter: Segmenter = None,
    evidence: Evidence = True,
    exclude: Exclude = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Watch a new batch of text, and add its frequent new pieces when that pays."""
    from ..corpus import read_words
    from ..growing.grow import grow

    texts = read(*corpus)
    protected = read.protected(protect)
    with progress_bar() as progress:
        result = forward(
            grow,
            locals(),
            corpus=texts,
            protect=protected,
            exclude=read_words(exclude, encoding=read.encoding, flag="--exclude"),
        )
    co.print_corpus(texts)
    _print_growth(result, update_at, evict)
    print_notes(result.notes)
    print_folder(result.folder)


def _print_growth(result: "Growth", update_at: float, evict: bool) -> None:
    seen, update = result.statistics, result.update
    recent = seen.recent
    since = f"update {seen.updates}" if seen.updates else "the start"
    drift = "" if seen.drift is None else f" (drift {seen.drift:+.1%})"
    print(
        f"Since {since}: {recent.characters:,} characters, "
        f"{recent.tokens_per_character:.3f} tokens for each{drift}, "
        f"{recent.unknown_rate:.2%} unknown, {recent.fallback_rate:.2%} byte fallback."
    )
    if seen.added:
        print(f"Of the {seen.added:,} pieces added so far, {seen.added - seen.unused:,} have been used.")
    if update:
        print(
            f"Update {update.number} saves {update.saving:.1%} of that text's tokens, with "
            f"{len(update.added):,} new pieces: {examples(list(update.added.values()))}"
        )
        if update.evicted:
            print(f"Evicted {len(update.evicted):,}: {examples(list(update.evicted.values()))}")
            print("Reused ids, whose rows `hf-tokext adapt` resets:", *update.evicted)
    elif result.saving:
        print(f"No update is due: it would save {result.saving:.2%}, and --update-at is {update_at:.2%}.")
    elif seen.size == seen.max_size and not evict:
        print("No update: the vocabulary is full. Raise --max-size, or pass --evict.")
    else:
        print("No update is due: no new piece has enough evidence yet.")
    print(f"Room for {seen.max_size - result.folder.size:,} more pieces.")

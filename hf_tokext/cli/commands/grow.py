from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import corpus_options as co
from ..editing_options import Boundaries, Evidence, Exclude, Protect, examples
from ..options import AutoClass, Family, Output, Overwrite, forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import Segmenter
from ..terminal import print_folder, print_notes

if TYPE_CHECKING:
    from ...growing.grow import Growth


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
    from ...corpus import read_words
    from ...growing.grow import grow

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

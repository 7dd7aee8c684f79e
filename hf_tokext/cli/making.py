"""The commands that make a tokenizer."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from ..errors import TokextError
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
from .options import SOURCE_HELP, AutoClass, Family, Output, Overwrite, forward, option, switch
from .progress import progress_bar
from .terminal import plural, print_folder, print_notes, printable


def convert(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Output,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a checkpoint's tokenizer load on old and new transformers, with exact ids."""
    from ..folders.write import convert

    print_folder(convert(source, output, family=family, auto_class=auto_class, overwrite=overwrite))


_LISTED_STEPS = 200


@co.corpus_flags()
def extend(
    base: Base,
    output: Output,
    corpus: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CORPUS]...", help="The text to learn from. Without it, only --words are added."
        ),
    ] = None,
    add: Annotated[
        int | None, option("N", "How many pieces to add. Default: those that can train a row and pay for it.")
    ] = None,
    boundaries: Boundaries = "base",
    protect: Protect = None,
    words: co.Words = None,
    eval_corpus: Eval = None,
    no_punctuation: Annotated[
        bool, switch("--no-punctuation", "Never join punctuation to anything else.")
    ] = False,
    join_digits: Annotated[
        bool, switch("--join-digits", "Let digits into pieces, though the base keeps them apart.")
    ] = False,
    segmenter: Segmenter = None,
    evidence: Evidence = True,
    exclude: Exclude = None,
    review: Annotated[
        Path | None, option("FILE", "Write a table of the new pieces, with their uses and an example each.")
    ] = None,
    *,
    read: co.Reader,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add a list of terms to a tokenizer, or pieces that are learned from a corpus. No old id moves."""
    from ..corpus import read_words
    from ..extending.extend import extend

    texts = read(*corpus) if corpus else None
    held_out = read.whole(eval_corpus)
    protected = read.protected(protect) if protect else None
    terms = read_words(words, encoding=read.encoding) if words else None
    with progress_bar() as progress:
        result = forward(
            extend,
            locals(),
            corpus=texts,
            protect=protected,
            words=terms,
            exclude=read_words(exclude, encoding=read.encoding, flag="--exclude"),
            eval_corpus=held_out,
            punctuation=not no_punctuation,
        )

    co.print_corpus(texts, *(protected.corpora if protected else ()), held_out)
    print_added(result.first_id, result.pieces)
    if terms:
        made = len(terms) - len(result.refused_words)
        print(
            f"{made:,} of {len(terms):,} terms are one token, which took {result.for_words:,} of the pieces."
        )
    for term, reason in result.refused_words.items():
        print(f"  Not one token: {printable(term)} {reason}.")
    if result.steps:
        print(
            f"{len(result.steps):,} are steps toward a term, and can form in other text too: "
            f"{examples(result.steps, _LISTED_STEPS)}"
        )
    if len(result.steps) > _LISTED_STEPS:
        print(
            f"  Those are the first {_LISTED_STEPS}. `hf-tokext vocab {output} --details` lists "
            f"every step and term, at ids {result.first_id} to {result.first_id + result.for_words - 1}."
        )
    print_comparison(result.comparison, seen=None if texts else "the terms")
    for added, tokens in result.alternatives.items():
        print(f"With --add {added}: {tokens:,} ({tokens / result.comparison.tokens_before - 1:+.1%})")
    if review:
        print(f"{printable(str(review))} lists the new pieces. It quotes the corpus; --exclude vetoes any.")
    print_notes(result.notes)
    print_folder(result.folder)


_LISTED = 6


class EditCommand(TyperCommand):
    """typer cannot repeat a flag with two values, so --rename OLD NEW reaches it as two flags with one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread = []
        for place, word in enumerate(args):
            is_new_name = place > 1 and args[place - 2] == "--rename" and not word.startswith("-")
            spread += ["--rename", word] if is_new_name else [word]
        if args.count("--rename") * 2 != sum(word.startswith("--rename") for word in spread):
            raise TokextError("--rename takes two tokens. Write --rename OLD NEW.")
        return super().parse_args(ctx, spread)


def edit(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Output,
    special_tokens: Annotated[
        list[str] | None,
        option(
            "[ROLE=]TOKEN",
            "Add a control token, or give one a role such as pad or eos. Repeat it.",
            "--special-token",
        ),
    ] = None,
    tokens: Annotated[
        list[str] | None,
        option("TOKEN", "Add a marker such as <think>, which decoding keeps. Repeat it.", "--token"),
    ] = None,
    token_file: Annotated[
        Path | None, option("FILE", "Control tokens, one a line, each with any description after a tab.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        option("OLD NEW", "Rename a token. Its id stays, and its roles and the template follow. Repeat it."),
    ] = None,
    chat_template: Annotated[
        str | None, option("FILE|NAME", "Set the chat template: a Jinja file, or a name such as chatml.")
    ] = None,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add or rename control tokens and markers, or set the chat template. No old id moves."""
    from ..folders.edit import edit

    words = rename or []
    names = dict(zip(words[::2], words[1::2], strict=True))
    if len(names) * 2 < len(words):
        raise TokextError("--rename: a token is renamed twice. Give it one new name.")
    result = edit(
        source,
        output,
        special_tokens=special_tokens or (),
        tokens=tokens or (),
        token_file=token_file,
        rename=names,
        chat_template=chat_template,
        family=family,
        auto_class=auto_class,
        overwrite=overwrite,
    )
    for old, new in result.renamed.items():
        print(printable(f"Renamed {old} to {new}."))
    if added := [f"{text} ({index})" for text, index in result.added.items()]:
        shown = added if len(added) <= _LISTED else [*added[: _LISTED - 2], "…", added[-1]]
        print(printable(f"Added {plural(len(added), 'token')}: {', '.join(shown)}."))
    for role, text in result.roles.items():
        print(printable(f"The {role} is {text}."))
    print_folder(result.folder)
    print("To use it with a trained model, run hf-tokext adapt.")


@co.corpus_flags()
def train(
    corpus: co.Corpora,
    output: Output,
    vocab_size: Annotated[
        int | None, option("N", "How many tokens in all. --language sets a default.")
    ] = None,
    algorithm: Annotated[
        Literal["bpe", "unigram", "byte-bpe", "wordpiece", "char", "word"] | None,
        typer.Option(
            help="Default: bpe. Only wordpiece and char lose text. word's --segmenter defaults to jieba."
        ),
    ] = None,
    preset: Annotated[str | None, option("NAME", "glm, chatml, or a JSON file of settings.")] = None,
    language: Annotated[str | None, option("L", "ar, en, hi, ja, th, tr, zh, or a file.")] = None,
    domain: Annotated[str | None, option("D", "classical, code, legal, medical, social, or a file.")] = None,
    words: co.Words = None,
    segmenter: Segmenter = None,
    special_tokens: Annotated[
        list[str] | None,
        option(
            "[ROLE=]TOKEN", "One more control token, or one for a role, as in eos=<|end|>.", "--special-token"
        ),
    ] = None,
    reserve: Annotated[int | None, option("N", "Keep N ids spare, as <|reserved_0|> and so on.")] = None,
    add_bos: Annotated[
        bool | None, switch("--add-bos/--no-add-bos", "Start every encoded text with bos.")
    ] = None,
    add_eos: Annotated[
        bool | None, switch("--add-eos/--no-add-eos", "End every encoded text with eos.")
    ] = None,
    chat_template: Annotated[
        str | None, option("FILE|NAME", "The chat template: a Jinja file, or a name such as chatml.")
    ] = None,
    alphabet: Annotated[str | None, option("CHARS", "Characters that get a token, however rare.")] = None,
    character_coverage: Annotated[
        float | None, option("SHARE", "The share of the text whose characters get a token, such as 0.9995.")
    ] = None,
    max_piece_length: Annotated[int | None, option("N", "The longest piece, in characters.")] = None,
    min_frequency: Annotated[
        int | None, option("N", "Learn nothing that is seen less often (not bpe, unigram).")
    ] = None,
    split_digits: Annotated[
        bool | None, switch("--split-digits/--no-split-digits", "Make every digit a token.")
    ] = None,
    leading_space: Annotated[
        bool | None,
        switch(
            "--leading-space/--no-leading-space", "Read a text as if a space came before it, as LLaMA does."
        ),
    ] = None,
    evidence: Evidence = None,
    exclude: Exclude = None,
    sample_mb: Annotated[
        float | None, option("MB", "Learn from at most this much text. Default: what fits in 3 GB of memory.")
    ] = None,
    seed: Annotated[int | None, option("N", "Chooses the sample. Default: 0.")] = None,
    *,
    read: co.Reader,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a new tokenizer on any corpus."""
    from ..corpus import read_words
    from ..training.train import train

    texts = read(*corpus)
    terms, excluded = (
        read_words(words, encoding=read.encoding),
        read_words(exclude, encoding=read.encoding, flag="--exclude"),
    )
    with progress_bar() as progress:
        result = forward(train, locals(), corpus=texts, words=terms, exclude=excluded)
    co.print_corpus(texts)
    if result.sampled < 1:
        size = co.format_bytes(result.sampled * texts.summary()["bytes"])
        print(
            f"Trained {result.algorithm} on a sample of {size}: {result.sampled:.1%} of the text, drawn from "
            f"all of it with seed {result.seed}. --sample-mb changes the amount."
        )
    else:
        print(f"Trained {result.algorithm} on all of it.")
    print_folder(result)

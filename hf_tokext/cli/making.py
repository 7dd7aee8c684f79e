"""The commands that make a tokenizer."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from ..errors import TokextError
from .options import (
    SOURCE_HELP,
    AutoClass,
    Base,
    Boundaries,
    Corpora,
    Eval,
    Evidence,
    Exclude,
    Family,
    ListColumn,
    Markers,
    Output,
    Overwrite,
    Protect,
    Segmenter,
    Words,
    option,
    switch,
)
from .runner import Runner, with_runner


def convert(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Output,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a checkpoint's tokenizer load on old and new transformers, with exact ids."""
    from ..editing.convert import convert

    print(convert(source, output, family=family, auto_class=auto_class, overwrite=overwrite))


@with_runner()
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
    words: Words = None,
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
    list_column: ListColumn = None,
    review: Annotated[
        Path | None, option("FILE", "Write a table of the new pieces, with their uses and an example each.")
    ] = None,
    *,
    run: Runner,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Add a list of terms to a tokenizer, or pieces that are learned from a corpus. No old id moves."""
    from ..extending.extend import extend

    run(extend)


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


@with_runner(corpus_flags=False)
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
    tokens: Markers = None,
    token_file: Annotated[
        Path | None, option("FILE", "Control tokens, one a line, each with any description after a tab.")
    ] = None,
    list_column: ListColumn = None,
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
    *,
    run: Runner,
) -> None:
    """Add or rename control tokens and markers, or set the chat template. No old id moves."""
    from ..editing.edit import edit

    words = rename or []
    names = dict(zip(words[::2], words[1::2], strict=True))
    if len(names) * 2 < len(words):
        raise TokextError("--rename: a token is renamed twice. Give it one new name.")
    run(edit, rename=names)


@with_runner()
def train(
    corpus: Corpora,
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
    words: Words = None,
    segmenter: Segmenter = None,
    special_tokens: Annotated[
        list[str] | None,
        option(
            "[ROLE=]TOKEN", "One more control token, or one for a role, as in eos=<|end|>.", "--special-token"
        ),
    ] = None,
    tokens: Markers = None,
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
    list_column: ListColumn = None,
    sample_mb: Annotated[
        float | None, option("MB", "Learn from at most this much text. Default: what fits in 3 GB of memory.")
    ] = None,
    seed: Annotated[int | None, option("N", "Chooses the sample. Default: 0.")] = None,
    *,
    run: Runner,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a new tokenizer on any corpus."""
    from ..training.train import train

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place, **more: print(f"Note: {message}", file=sys.stderr)
        run(train)

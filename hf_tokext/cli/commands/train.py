from typing import Annotated, Literal

import typer

from .. import corpus_options as co
from ..editing_options import Evidence, Exclude
from ..options import AutoClass, Output, Overwrite, forward, option, switch
from ..progress import progress_bar
from ..segmenter_options import Segmenter
from ..terminal import print_folder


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
    from ...corpus import read_words
    from ...training.train import train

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

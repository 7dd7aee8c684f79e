from typing import Annotated, Any, Literal

import typer

from .. import corpus_options as co
from ..options import AutoClass, Output, Overwrite
from ..progress import progress_bar
from ..segmenter_options import Segmenter
from ..terminal import print_folder


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def _switch(name: str, text: str) -> Any:
    return typer.Option(f"--{name}/--no-{name}", help=text, show_default=False)


@co.corpus_flags()
def train(
    corpus: co.Corpora,
    output: Output,
    vocab_size: Annotated[
        int | None, _option("N", "How many tokens in all. --language sets a default.")
    ] = None,
    algorithm: Annotated[
        Literal["bpe", "unigram", "byte-bpe", "wordpiece", "char", "word"] | None,
        typer.Option(
            help="Default: bpe. Only wordpiece and char lose text. word's --segmenter defaults to jieba."
        ),
    ] = None,
    preset: Annotated[str | None, _option("NAME", "glm, or a JSON file of settings.")] = None,
    language: Annotated[str | None, _option("L", "ar, en, ja, tr, zh, or a file.")] = None,
    domain: Annotated[str | None, _option("D", "classical, code, legal, medical, social, or a file.")] = None,
    words: co.Words = None,
    segmenter: Segmenter = None,
    special_tokens: Annotated[
        list[str] | None,
        _option(
            "[ROLE=]TOKEN", "One more control token, or one for a role, as in eos=<|end|>.", "--special-token"
        ),
    ] = None,
    reserve: Annotated[int | None, _option("N", "Keep N ids spare, as <|reserved_0|> and so on.")] = None,
    add_bos: Annotated[bool | None, _switch("add-bos", "Start every encoded text with bos.")] = None,
    add_eos: Annotated[bool | None, _switch("add-eos", "End every encoded text with eos.")] = None,
    alphabet: Annotated[str | None, _option("CHARS", "Characters that get a token, however rare.")] = None,
    character_coverage: Annotated[
        float | None, _option("SHARE", "The share of the text whose characters get a token, such as 0.9995.")
    ] = None,
    max_piece_length: Annotated[int | None, _option("N", "The longest piece, in characters.")] = None,
    min_frequency: Annotated[
        int | None, _option("N", "Learn nothing that is seen less often (not bpe, unigram).")
    ] = None,
    split_digits: Annotated[bool | None, _switch("split-digits", "Make every digit a token.")] = None,
    leading_space: Annotated[
        bool | None, _switch("leading-space", "Read a text as if a space came before it, as LLaMA does.")
    ] = None,
    sample_mb: Annotated[
        float | None,
        _option("MB", "Learn from at most this much text. Default: what fits in 3 GB of memory."),
    ] = None,
    seed: Annotated[int | None, _option("N", "Chooses the sample. Default: 0.")] = None,
    *,
    read: co.Reader,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a new tokenizer on any corpus."""
    from ...corpus import read_words
    from ...training.train import train

    texts = read(*corpus)
    with progress_bar() as progress:
        result = train(
            texts,
            output,
            vocab_size=vocab_size,
            algorithm=algorithm,
            preset=preset,
            language=language,
            domain=domain,
            words=read_words(words, encoding=read.encoding),
            segmenter=segmenter,
            special_tokens=special_tokens,
            reserve=reserve,
            add_bos=add_bos,
            add_eos=add_eos,
            alphabet=alphabet,
            character_coverage=character_coverage,
            max_piece_length=max_piece_length,
            min_frequency=min_frequency,
            split_digits=split_digits,
            leading_space=leading_space,
            sample_mb=sample_mb,
            seed=seed,
            auto_class=auto_class,
            overwrite=overwrite,
            progress=progress,
        )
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

"""The commands that work on a corpus."""

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..text import printable
from .options import (
    CORPUS_HELP,
    DEFAULT_ENCODING,
    LABELLED_HELP,
    Corpora,
    CorpusOption,
    Dictionary,
    Encoding,
    Families,
    Family,
    Matching,
    Output,
    Tokenizer,
    Tokenizers,
    TrustRemoteCode,
    option,
    switch,
)
from .runner import Runner, with_runner
from .terminal import print_corpus, print_table


@with_runner()
def encode(
    tokenizer: Tokenizer,
    corpus: Corpora,
    output: Output,
    format: Annotated[
        Literal["parquet", "megatron"],
        typer.Option(help="Parquet files with an input_ids column, or Megatron's .bin and .idx."),
    ] = "parquet",
    workers: Annotated[int | None, option("N", "The cores to use in all. Default: every one.")] = None,
    pack: Annotated[int | None, option("LENGTH", "Join the documents, and cut rows of this length.")] = None,
    no_special_tokens: Annotated[
        bool, switch("--no-special-tokens", "Leave out the tokens around each text, such as <s>.")
    ] = False,
    eos: Annotated[bool, switch("--eos", "End each document with the eos token.")] = False,
    parse_control_tokens: Annotated[
        bool, switch("--parse-control-tokens", "Turn text that spells a control token into it.")
    ] = False,
    separator: Annotated[
        str | None,
        option(
            "TOKEN",
            "End each document with this token. With --pack or megatron, the default is the tokenizer's own.",
        ),
    ] = None,
    no_chat: Annotated[
        bool, switch("--no-chat", "Encode chats as plain text, with no template and no labels.")
    ] = False,
    allow_control_tokens: Annotated[
        list[str] | None,
        option(
            "TOKEN",
            "A control token that messages may hold, where * stands for any text. Repeat it.",
            "--allow-control-token",
        ),
    ] = None,
    chosen: Annotated[bool, switch("--chosen", "Train on the chosen side of preference data.")] = False,
    engine: Annotated[
        str | None,
        option(
            "NAME", "Such as sentencepiece or fastokens. Default: the fastest exact one that is installed."
        ),
    ] = None,
    *,
    run: Runner,
    family: Family = None,
    overwrite: Annotated[
        bool, switch("--overwrite", "Discard what an earlier run left in DIR, and start anew.")
    ] = False,
) -> None:
    """Tokenize a whole corpus into shards, with exact ids. Run it again to go on after a failure."""
    from ..encoding.encode import encode

    run(encode)


@with_runner(without=("weights",))
def route(
    tokenizers: Tokenizers,
    corpus: CorpusOption,
    output: Annotated[
        Path | None, option("FILE", "Where the JSON lines go. Default: stdout.", "--output", "-o")
    ] = None,
    sample: Annotated[str | None, option("CORPUS", "Learn from this, not from the corpus itself.")] = None,
    state: Annotated[
        Path | None, option("FILE", "The router: loaded if it exists, and saved at the end.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    *,
    run: Runner,
    family: Families = None,
) -> None:
    """Choose a tokenizer for each document, and print its name and ids as a JSON line."""
    from ..routing import json_line, route

    chosen: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    with run.calling(route) as documents:
        for routed in documents:
            if not output:
                sys.stdout.write(json_line(routed))
            chosen[routed.tokenizer] += 1
            tokens[routed.tokenizer] += len(routed.ids)
    with redirect_stdout(sys.stdout if output else sys.stderr):
        print_corpus(*run.opened)
        rows = [[name, f"{count:,}", f"{tokens[name]:,}"] for name, count in chosen.most_common()]
        print_table(
            [["", "documents", "tokens"], *rows, ["all", f"{chosen.total():,}", f"{tokens.total():,}"]]
        )


@with_runner(without=("weights",))
def segment(
    corpus: Annotated[list[str] | None, typer.Argument(metavar="CORPUS...", help=CORPUS_HELP)] = None,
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
    run: Runner,
) -> None:
    """Cut text into words: one line of output for each line of input."""
    from ..segmentation.labelled import spans
    from ..segmentation.segment import segment

    # On a terminal, control characters are escaped and there is no progress bar. A file gets the exact text.
    on_terminal = sys.stdout.isatty()
    with run.calling(segment, **({"progress": False} if on_terminal else {})) as result:
        if result.scores:
            print(json.dumps(asdict(result.scores)) if as_json else result.scores)
            return
        for words in result:
            if as_json:
                line = json.dumps({"words": words, "offsets": spans(words)}, ensure_ascii=False)
            else:
                line = " ".join(word for word in words if not word.isspace())
            print(printable(line) if on_terminal else line)


@with_runner(corpus_flags=False)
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
    encoding: Encoding = DEFAULT_ENCODING,
    overwrite: Annotated[bool, switch("--overwrite", "Replace a segmenter that DIR already holds.")] = False,
    *,
    run: Runner,
) -> None:
    """Train a word segmenter on labelled text."""
    from ..segmentation.train import train_segmenter

    run(train_segmenter)

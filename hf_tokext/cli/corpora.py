"""The commands that work on a corpus."""

import json
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..progress import silent
from . import corpus_options as co
from .learning_options import LABELLED_HELP, Dictionary, Matching, format_scores, read_dictionary
from .options import (
    Families,
    Family,
    Output,
    Tokenizer,
    Tokenizers,
    TrustRemoteCode,
    forward,
    option,
    parse_families,
    switch,
)
from .progress import progress_bar
from .terminal import plural, print_notes, print_table, printable


@co.corpus_flags()
def encode(
    tokenizer: Tokenizer,
    corpus: co.Corpora,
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
            "TOKEN", "End each document with this token. With --pack, the default is the tokenizer's own."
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
    engine: Annotated[
        str | None,
        option(
            "NAME", "Such as sentencepiece or fastokens. Default: the fastest exact one that is installed."
        ),
    ] = None,
    *,
    read: co.Reader,
    family: Family = None,
    overwrite: Annotated[
        bool, switch("--overwrite", "Discard what an earlier run left in DIR, and start anew.")
    ] = False,
) -> None:
    """Tokenize a whole corpus into shards, with exact ids. Run it again to go on after a failure."""
    from ..encoding.encode import encode

    texts = read(*corpus)
    with progress_bar() as progress:
        result = forward(
            encode,
            locals(),
            corpus=texts,
            special_tokens=not no_special_tokens,
            chat=not no_chat,
            allow_control_tokens=allow_control_tokens or (),
        )

    co.print_corpus(texts)
    print_notes(result.notes)
    if result.engines:
        used = sorted(result.engines.items(), key=lambda item: -item[1])
        print("Encoded with", ", ".join(f"{name} ({co.format_bytes(size)})" for name, size in used))
    if result.chats:
        print(f"Encoded {plural(result.documents, 'chat')} with the chat template, and labelled the answers.")
    if result.separator:
        print(f"Each document ends with {printable(result.separator)}.")
    rows = plural(result.rows, "row")
    if pack:
        rows += f" of {pack:,}; the last {result.dropped:,} did not fill one"
    print(f"{printable(str(result.path))} holds {result.tokens:,} tokens in {rows}.")
    if format == "megatron":
        print(f"Megatron's --data-path is {printable(str(result.path / 'tokens'))}")
    else:
        print(f'Load it with datasets.load_dataset("parquet", data_files={str(result.path / "*.parquet")!r})')


@co.corpus_flags(without=("weights",))
def route(
    tokenizers: Tokenizers,
    corpus: co.CorpusOption,
    output: Annotated[
        Path | None, option("FILE", "Where the JSON lines go. Default: stdout.", "--output", "-o")
    ] = None,
    sample: Annotated[str | None, option("CORPUS", "Learn from this, not from the corpus itself.")] = None,
    state: Annotated[
        Path | None, option("FILE", "The router: loaded if it exists, and saved at the end.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    *,
    read: co.Reader,
    family: Families = None,
) -> None:
    """Choose a tokenizer for each document, and print its name and ids as a JSON line."""
    from ..routing import json_line, route

    texts = read(*corpus)
    chosen: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    with progress_bar() as progress:
        for routed in forward(
            route,
            locals(),
            corpus=texts,
            sample=read(sample) if sample else None,
            family=parse_families(family),
        ):
            if not output:
                sys.stdout.write(json_line(routed))
            chosen[routed.tokenizer] += 1
            tokens[routed.tokenizer] += len(routed.ids)
    with redirect_stdout(sys.stdout if output else sys.stderr):
        co.print_corpus(texts)
        rows = [[name, f"{count:,}", f"{tokens[name]:,}"] for name, count in chosen.most_common()]
        print_table(
            [["", "documents", "tokens"], *rows, ["all", f"{chosen.total():,}", f"{tokens.total():,}"]]
        )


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
    from ..segmentation.labelled import spans
    from ..segmentation.segment import segment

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
    encoding: co.Encoding = co.DEFAULT_ENCODING,
    overwrite: Annotated[bool, switch("--overwrite", "Replace a segmenter that DIR already holds.")] = False,
) -> None:
    """Train a word segmenter on labelled text."""
    from ..segmentation.train import CURVES_FILE, train_segmenter

    terms = read_dictionary(dictionary, encoding)
    with progress_bar() as progress:
        result = forward(train_segmenter, locals(), dictionary=terms, jieba=not no_jieba)
    print(f"Trained {method} on {result.sentences:,} sentences, {result.words:,} words.")
    if result.curves:
        _, best = max((epoch.f1, number) for number, epoch in enumerate(result.curves, 1))
        print(f"Kept epoch {best} of {len(result.curves)}; see {printable(str(output / CURVES_FILE))}.")
    if result.scores:
        where = f"{result.held_out:,} held-out sentences" if result.held_out else printable(str(dev))
        print(f"On {where}: {format_scores(result.scores)}")
    print(f"Wrote {printable(str(output))}. It is segment's --model, and train's or extend's --segmenter.")

from typing import Annotated, Literal

import typer

from .. import corpus_options as co
from ..options import Family, Output, Tokenizer, forward, option, switch
from ..progress import progress_bar
from ..terminal import plural, print_notes, printable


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
    from ...encoding.encode import encode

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

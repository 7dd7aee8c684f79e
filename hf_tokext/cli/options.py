"""Arguments that several commands share, so that they are spelled and explained alike."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


SOURCE_HELP = "A tokenizer folder, a model file or a Hub id: OWNER/NAME[@REVISION][/SUBFOLDER]."

Tokenizer = Annotated[str, typer.Argument(metavar="TOKENIZER", help=SOURCE_HELP)]
Output = Annotated[Path, option("DIR", "The folder to write.", "--output", "-o")]
Overwrite = Annotated[bool, switch("--overwrite", "Replace a tokenizer that DIR already holds.")]
Family = Annotated[
    str | None,
    option(
        "NAME", "The source's family, such as chatglm3-6b or your own FILE.json, where its files do not tell."
    ),
]
Families = Annotated[
    list[str] | None,
    option(
        "[TOKENIZER=]NAME",
        "The family, such as chatglm3-6b, of the tokenizers whose files do not tell. "
        "TOKENIZER=NAME sets it for one of them; repeat that.",
        "--family",
    ),
]
AutoClass = Annotated[
    Literal["exact", "fast"] | None,
    typer.Option(help="Put our code in the folder, and give AutoTokenizer this class of it."),
]
Tokenizers = Annotated[list[str], typer.Argument(metavar="TOKENIZER...", help=SOURCE_HELP)]
TrustRemoteCode = Annotated[bool, switch("--trust-remote-code", "Allow the source's own code to run.")]


CORPUS_HELP = (
    "A file (txt, jsonl, json, csv, tsv, parquet; compressed too), a folder of them, a saved Dataset, "
    "- for standard input, or a Hub dataset as OWNER/NAME[:CONFIG[:SPLIT]]."
)

Corpora = Annotated[list[str], typer.Argument(metavar="CORPUS...", help=CORPUS_HELP)]
CorpusOption = Annotated[list[str], option("CORPUS...", CORPUS_HELP, "--corpus")]
Encoding = Annotated[str, option("NAME", "The corpus's encoding, such as gb18030 or utf-16.")]
Words = Annotated[
    Path | None,
    option("FILE", "Terms that each become one token: one on a line, or a column of a .csv file."),
]

Markers = Annotated[
    list[str] | None,
    option("TOKEN", "Add a marker such as <think>, which decoding keeps. Repeat it.", "--token"),
]

DEFAULT_ENCODING = "utf-8-sig"

Base = Annotated[str, typer.Argument(metavar="BASE", help=SOURCE_HELP)]
Protect = Annotated[
    list[str] | None,
    option(
        "ascii|none|FILE",
        "The text that keeps its ids: ASCII (the default), none, or every document of a corpus. Repeatable.",
    ),
]
Boundaries = Annotated[
    Literal["base", "words", "phrases"] | None,
    typer.Option(
        help="Where a new piece must end: where the base splits text, at whole words with their combining "
        "marks, or at phrases, which cross spaces and punctuation."
    ),
]
Evidence = Annotated[
    bool | None,
    switch(
        "--evidence/--no-evidence",
        "By default repeats count once, and e-mail addresses, keys and long numbers give no pieces.",
    ),
]
Exclude = Annotated[Path | None, option("FILE", "Strings that no new piece may hold, one on each line.")]
ListColumn = Annotated[
    str | None,
    option("NAME|N", "The column to read where a list is a table: its header, or its number if it has none."),
]
Eval = Annotated[
    str | None, option("CORPUS", "Held-out text, on which to count tokens before and after.", "--eval")
]

LABELLED_HELP = "Labelled text: words separated by spaces, or CoNLL-U."

Segmenter = Annotated[
    str | None,
    option(
        "METHOD_OR_DIR", "Learn pieces only within the words of rule, jieba or a folder from train-segmenter."
    ),
]
Dictionary = Annotated[
    Path | None, option("FILE", "Words that must come out whole: WORD [COUNT] [TAG] on each line.")
]
Matching = Annotated[
    Literal["forward", "backward", "bidirectional", "probable"] | None,
    typer.Option(
        help="How dict matches: the longest words, or the likeliest by their counts. Default: forward."
    ),
]

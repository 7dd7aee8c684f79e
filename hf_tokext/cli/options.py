"""Arguments that several commands share, so that they are spelled and explained alike."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import TokextError

SOURCE_HELP = "A tokenizer folder, a model file or a Hub id."

Tokenizer = Annotated[str, typer.Argument(metavar="TOKENIZER", help=SOURCE_HELP)]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a tokenizer that DIR already holds.")]
Family = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The source's family, such as chatglm3-6b, where its files do not tell."
    ),
]
Families = Annotated[
    list[str] | None,
    typer.Option(
        "--family",
        metavar="[TOKENIZER=]NAME",
        help="The family, such as chatglm3-6b, of the tokenizers whose files do not tell. "
        "TOKENIZER=NAME sets it for one of them; repeat that.",
    ),
]
AutoClass = Annotated[
    Literal["exact", "fast"] | None,
    typer.Option(help="Put our code in the folder, and give AutoTokenizer this class of it."),
]
Tokenizers = Annotated[list[str], typer.Argument(metavar="TOKENIZER...", help=SOURCE_HELP)]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Allow the source's own code to run.")
]


def parse_families(values: list[str] | None) -> str | dict[str, str] | None:
    """The library's `family` argument, from the values of --family."""
    if not values:
        return None
    if all("=" in value for value in values):
        return dict(value.rsplit("=", 1) for value in values)
    if len(values) > 1:
        raise TokextError("--family: to give several, write each as TOKENIZER=NAME.")
    return values[0]

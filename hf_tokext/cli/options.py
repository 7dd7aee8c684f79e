"""Arguments that several commands share, so that they are spelled and explained alike."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from ..errors import TokextError

Result = TypeVar("Result")


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


def forward(function: Callable[..., Result], variables: Mapping[str, Any], **others: Any) -> Result:
    """Calls `function` with `others`, and with each of a command's `variables` that it has a parameter for.

    A command's flags are named as the library's arguments are, so it lists only those that it converts.
    """
    names = inspect.signature(function).parameters.keys() & variables.keys()
    return function(**{name: variables[name] for name in names} | others)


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


def parse_families(values: list[str] | None) -> str | dict[str, str] | None:
    """The library's `family` argument, from the values of --family."""
    if not values:
        return None
    if all("=" in value for value in values):
        return dict(value.rsplit("=", 1) for value in values)
    if len(values) > 1:
        raise TokextError("--family: to give several, write each as TOKENIZER=NAME.")
    return values[0]

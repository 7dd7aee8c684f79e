from typing import Annotated

import typer

from ..options import SOURCE_HELP, AutoClass, Family, Output, Overwrite
from ..terminal import print_folder


def convert(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Output,
    family: Family = None,
    auto_class: AutoClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a checkpoint's tokenizer load on old and new transformers, with exact ids."""
    from ...folders.convert import convert

    print_folder(convert(source, output, family=family, auto_class=auto_class, overwrite=overwrite))

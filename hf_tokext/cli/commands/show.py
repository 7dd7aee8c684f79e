import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ...errors import TokextError
from ..options import Family, Tokenizer, switch
from ..terminal import printable

_LABEL = 9


def show(
    tokenizer: Tokenizer,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="Texts or, with --ids, ids.")],
    ids: Annotated[bool, switch("--ids", "Decode: the arguments are one sequence of ids.")] = False,
    special_tokens: Annotated[
        bool, switch("--special-tokens", "Add the tokens that the model expects around a text.")
    ] = False,
    family: Family = None,
) -> None:
    """Print the pieces, the ids and the decoded text."""
    from ...folders.views import show

    if len(texts) > 1 and not ids and (other := next(filter(_is_tokenizer, texts), None)):
        raise TokextError(
            f"{other} is a tokenizer, and show takes one. Compare two with `hf-tokext diff` or "
            "`hf-tokext evaluate`. To see this name as a text, pass it alone."
        )
    inputs = [_parse_ids(" ".join(texts))] if ids else texts
    for number, result in enumerate(show(tokenizer, inputs, special_tokens=special_tokens, family=family)):
        if number:
            print()
        for line in _aligned(list(map(printable, result.pieces)), list(map(str, result.ids))):
            print(line.rstrip(" "))
        print(f"{'decoded':<{_LABEL}}{printable(result.decoded)}")
        print(f"{'tokens':<{_LABEL}}{len(result.ids)}")


def _is_tokenizer(text: str) -> bool:
    """Whether a text is the path of a tokenizer on this machine."""
    from ...checkpoints.files import tokenizer_files

    if os.path.isdir(text):
        return bool(tokenizer_files(Path(text)))
    return os.path.isfile(text) and text.endswith((".model", ".tiktoken", "tokenizer.json"))


def _parse_ids(text: str) -> list[int]:
    words = re.findall(r"[^\s,，\[\]]+", text)
    for word in words:
        if not re.fullmatch(r"-?\d{1,18}", word):
            raise TokextError(f"{word!r} is not an id. Pass whole numbers, or leave out --ids.")
    return list(map(int, words))


def _aligned(pieces: list[str], ids: list[str]) -> Iterator[str]:
    """Each id under its piece. Only a terminal's lines are wrapped."""
    from rich.cells import cell_len

    room = shutil.get_terminal_size().columns - _LABEL if sys.stdout.isatty() else sys.maxsize
    upper, lower = "", ""
    for piece, index in zip(pieces, ids, strict=True):
        width = max(cell_len(piece), len(index)) + 1
        if lower and len(lower) + width > room:
            yield from (f"{'pieces':<{_LABEL}}{upper}", f"{'ids':<{_LABEL}}{lower}")
            upper, lower = "", ""
        upper += piece + " " * (width - cell_len(piece))
        lower += index.ljust(width)
    yield from (f"{'pieces':<{_LABEL}}{upper}", f"{'ids':<{_LABEL}}{lower}")

from typing import Annotated

from ..options import Family, Tokenizer, switch
from ..terminal import printable


def vocab(
    tokenizer: Tokenizer,
    details: Annotated[bool, switch("--details", "Print id, piece, score and type, with tabs.")] = False,
    raw: Annotated[bool, switch("--raw", "Spell byte-level pieces as their files do.")] = False,
    unreachable: Annotated[bool, switch("--unreachable", "Only pieces that no text gives.")] = False,
    family: Family = None,
) -> None:
    """Print every piece, one a line, in id order."""
    from ...folders.views import vocab

    for entry in vocab(tokenizer, unreachable=unreachable, family=family):
        piece = printable(entry.piece if raw else entry.text)
        print(f"{entry.id}\t{piece}\t{entry.score:.9g}\t{entry.type}" if details else piece)

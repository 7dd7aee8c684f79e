"""What commands print: users' text made safe, and the lines that close a written folder."""

import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..writer import Folder

_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def printable(text: str) -> str:
    """Spell out what would break a line, move the cursor or not show: escapes, newlines, bidi marks."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _INVISIBLE else character
        for character in text
    )


def print_folder(folder: "Folder") -> None:
    kind = {"stock": "transformers' own fast class", "fast": "GLMTokenizerFast", "exact": "GLMTokenizer"}
    family = f"{folder.family}, " if folder.family else ""
    path = printable(str(folder.path))
    print(f"Wrote and checked {path}: {family}{folder.size:,} tokens, {kind[folder.auto_class]}.")
    for note in folder.notes:
        print(f"Note: {printable(note)}")
    trust = "" if folder.auto_class == "stock" else ", trust_remote_code=True"
    print(f"Load it with AutoTokenizer.from_pretrained({str(folder.path)!r}{trust})")

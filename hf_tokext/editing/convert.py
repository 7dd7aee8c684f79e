"""`convert`: reads a tokenizer and writes it unchanged, as a portable folder."""

import os
from typing import Literal

from ..reading.locate import Source
from ..reading.read import read_vocabulary
from ..writing.staging import Folder
from ..writing.write import TokenizerOutput


def convert(
    source: Source,
    output: str | os.PathLike[str],
    *,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
) -> Folder:
    """Make a checkpoint's tokenizer load on old and new transformers, with exact ids.

    The source's code is never run. The result loads on transformers 4.33 to 5.

    Args:
        output: The folder to write. It may be the source folder itself.

    Example:
        >>> folder = hf_tokext.convert("base", "out")
    """
    with TokenizerOutput(output, "convert", overwrite=overwrite, sources=[source]) as target:
        vocabulary = read_vocabulary(source, family=family)
        return target.write(
            vocabulary, base=vocabulary, settings={"auto_class": auto_class}, auto_class=auto_class
        )

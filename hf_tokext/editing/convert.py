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
    """Rewrite a checkpoint's tokenizer as a folder that loads on transformers 4.33 to 5, with the same ids.

    Args:
        source: A folder, a model file, a Hub id or a loaded tokenizer. Its code is never run.
        output: The folder to write. It may be the source folder itself.
        family: A name from tokenizer_configs/families, where the files do not tell which it is.
        auto_class: Which of our classes AutoTokenizer returns. By default, the fastest exact choice.
        overwrite: Whether a tokenizer that is in `output` may be replaced.

    Example:
        >>> folder = hf_tokext.convert("base", "out")
    """
    with TokenizerOutput(output, "convert", overwrite=overwrite, sources=[source]) as target:
        vocabulary = read_vocabulary(source, family=family)
        return target.write(
            vocabulary, base=vocabulary, settings={"auto_class": auto_class}, auto_class=auto_class
        )

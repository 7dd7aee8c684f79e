"""Rewrites a checkpoint's tokenizer as a folder that loads everywhere."""

import os
from typing import Literal

from .locate import Source
from .read import read_vocabulary
from .write import Folder, TokenizerOutput


def convert(
    source: Source,
    output: str | os.PathLike[str],
    *,
    family: str | None = None,
    auto_class: Literal["exact", "fast"] | None = None,
    overwrite: bool = False,
) -> Folder:
    """`source` is a folder, a model file or a Hub id. `output` may be the source folder itself."""
    with TokenizerOutput(output, "convert", overwrite=overwrite, sources=[source]) as target:
        vocabulary = read_vocabulary(source, family=family)
        return target.write(
            vocabulary,
            base=vocabulary,
            settings={"auto_class": auto_class},
            auto_class=auto_class,
        )

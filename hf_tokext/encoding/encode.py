"""Encoding a corpus into a folder, in shards that outlive a failed run."""

import os
from typing import Literal

from ..corpus import CorpusLike, as_corpus
from ..errors import TokextError
from ..folders.locate import Source
from ..folders.read import read_vocabulary
from ..progress import Progress, silent
from .output import Output
from .pool import refuse_unguarded_import, usable_cores
from .run import Encoded, EncodeSettings, Run


def encode(
    tokenizer: Source,
    corpus: CorpusLike,
    output: str | os.PathLike[str],
    *,
    format: Literal["parquet", "megatron"] = "parquet",
    workers: int | None = None,
    pack: int | None = None,
    special_tokens: bool = True,
    eos: bool = False,
    parse_control_tokens: bool = False,
    engine: str | None = None,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Encoded:
    """Write the exact ids of every document of `corpus`, in order, on `workers` cores (default: all).

    `pack` joins the documents and cuts them into rows of that length. After a failure, the same call goes on
    from the finished shards, and ends with the same bytes.
    """
    if workers is not None and workers < 1:
        raise TokextError(f"--workers {workers}: pass 1 or more.")
    settings = EncodeSettings(format, pack, special_tokens, eos, parse_control_tokens)
    refuse_unguarded_import()
    corpus = as_corpus(corpus)
    folder = Output(output, [corpus])
    run = Run(
        read_vocabulary(tokenizer, family=family, words=True),
        settings,
        engine,
        workers or usable_cores(),
        progress,
    )
    return run.write(run.divide(corpus), folder, overwrite=overwrite)

"""Encodes a corpus into a folder, in shards, so that a failed run can resume."""

import os
from collections.abc import Sequence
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
    chat: bool = True,
    separator: str | None = None,
    allow_control_tokens: Sequence[str] = (),
    engine: str | None = None,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Encoded:
    """Write the exact ids of every document, in order. After a failure, the same call resumes.

    Where the tokenizer has a chat template, chats get its ids and a `labels` column, as from `ChatCollator`.

    Args:
        tokenizer: A tokenizer folder or a Hub id.
        corpus: A path, a Hub dataset, a `Corpus` or any iterable of documents.
        output: The folder for the files of ids and `manifest.json`.
        format: "parquet" shards with an `input_ids` column, or a "megatron" pair of .bin and .idx.
        workers: How many cores to use. The default is all of them.
        pack: Join the documents, and cut them into rows of this many tokens.
        separator: The token to end each document with. With `pack`, the default is the tokenizer's own end of
            a document, unless it puts tokens around each text already.
        chat: With False, a chat is encoded as the text of its messages, with no roles and no labels.
        allow_control_tokens: The control tokens that a chat's messages may hold, as for `ChatCollator`.
        special_tokens, eos, parse_control_tokens, engine, family: As for `ArrayEncoder`.
        overwrite: Whether to start anew, and replace an earlier output.
        progress: Called with the stage's name, the work done and the total.

    Example:
        >>> encoded = hf_tokext.encode("base", "en.txt", "out", eos=True, workers=1)
        >>> encoded.files[0].name
        'part-00000-of-00001.parquet'
    """
    if workers is not None and workers < 1:
        raise TokextError(f"--workers {workers}: pass 1 or more.")
    settings = EncodeSettings(
        format, pack, special_tokens, eos, parse_control_tokens, chat, separator, tuple(allow_control_tokens)
    )
    refuse_unguarded_import()
    corpus = as_corpus(corpus)
    folder = Output(output, [corpus])
    vocabulary = read_vocabulary(tokenizer, family=family, words=True)
    run = Run(vocabulary, settings, engine, workers or usable_cores(), progress)
    return run.write(corpus, folder, overwrite=overwrite)

"""`encode`: tokenizes a corpus into a folder of shards."""

import os
from collections.abc import Sequence
from typing import Literal

from ..corpus import CorpusLike, as_corpus
from ..errors import Option, TokextError
from ..progress import Progress, as_progress, silent
from ..reading.locate import Source
from ..reading.read import read_vocabulary
from .output import EncodeOutput
from .pool import refuse_unguarded_import, usable_cores
from .result import Encoded
from .run import Run
from .settings import EncodeSettings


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
    chosen: bool = False,
    engine: str | None = None,
    family: str | None = None,
    overwrite: bool = False,
    progress: Progress | bool = silent,
) -> Encoded:
    """Tokenize a whole corpus into shards, with exact ids. Run it again to resume after a failure.

    Where the tokenizer has a chat template, chats get its ids and a `labels` column, as from `ChatCollator`.

    Args:
        corpus: The documents to encode, which keep their order.
        output: The folder for the files of ids and `manifest.json`.
        format: "parquet" shards with an `input_ids` column, or a "megatron" pair of .bin and .idx.
        workers: How many cores to use. By default, every core is used.
        pack (LENGTH): Join the documents, and cut them into rows of this many tokens.
        separator (TOKEN): The token to end each document with. With `pack` or "megatron", the default is the
            end-of-text token, unless the tokenizer adds special tokens to each text.
        chat: Encode a chat with the template and labels. Otherwise only its messages' text is encoded.
        allow_control_tokens (TOKEN): A control token that messages may hold, where * stands for any text.
        chosen: Train on the chosen side of preference data, which is otherwise refused.
        special_tokens, eos, parse_control_tokens, engine: As for `ArrayEncoder`.
        overwrite: Discard what an earlier run left in `output`, and start anew.

    Example:
        >>> encoded = hf_tokext.encode("base", "en.txt", "out", eos=True, workers=1)
        >>> encoded.files[0].name
        'part-00000-of-00001.parquet'
    """
    if workers is not None and workers < 1:
        raise TokextError(Option("workers", workers), ": pass 1 or more.")
    settings = EncodeSettings(
        format, pack, special_tokens, eos, parse_control_tokens, chat, separator, allow_control_tokens, chosen
    )
    refuse_unguarded_import()
    corpus = as_corpus(corpus)
    folder = EncodeOutput(output, [corpus])
    vocabulary = read_vocabulary(tokenizer, family=family, words=True)
    run = Run(vocabulary, folder, engine, workers or usable_cores(), as_progress(progress))
    return run.write(corpus, settings, overwrite=overwrite)

"""Steps for datatrove's executors. Each task reads the tokenizer itself, unless a loaded one was passed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from .arguments import checked
from .corpus import Corpus, CorpusLike, as_corpus
from .corpus.partition import Division
from .encoding.run import Run
from .encoding.settings import EncodeSettings
from .encoding.task_outputs import gather, task_output
from .errors import Option, TokextError, require
from .extending.stored_counts import MAX_TOKENS, counts_output, write_counts
from .learning.boundaries import Boundaries, widen
from .learning.editors import open_extender
from .reading.locate import Source, source_name
from .reading.read import read_vocabulary
from .vocabulary import Vocabulary

require("datatrove", extra="datatrove", purpose="hf_tokext.cluster")

from datatrove.pipeline.base import PipelineStep  # noqa: E402
from datatrove.utils.logging import logger  # noqa: E402

__all__ = ["CountStep", "EncodeStep", "GatherStep"]


class _Loaded:
    """Holds a loaded tokenizer's vocabulary. It is no dataclass, since datatrove would log one in full."""

    def __init__(self, name: str, vocabulary: Vocabulary) -> None:
        self.name, self.vocabulary = name, vocabulary

    def __str__(self) -> str:
        return self.name


class _Step(PipelineStep):
    type = "hf-tokext"

    def __init__(self, output: str | os.PathLike[str]) -> None:
        super().__init__()
        if "://" in os.fspath(output):
            raise TokextError(f"{output}: not a folder. Pass one on a file system that every task can reach.")
        self.output = os.path.abspath(os.path.expanduser(output))


class _TextStep(_Step):
    #: Whether the step also works with a word-level tokenizer.
    _takes_words = False

    def __init__(
        self, tokenizer: Source, output: str | os.PathLike[str], corpus: CorpusLike | None, family: str | None
    ) -> None:
        super().__init__(output)
        self.tokenizer: str | _Loaded
        if isinstance(tokenizer, str | os.PathLike):
            local = os.path.expanduser(tokenizer)
            self.tokenizer = os.path.abspath(local) if os.path.exists(local) else os.fspath(tokenizer)
        else:
            # Store the vocabulary itself, since another machine could neither read our temporary folder nor
            # unpickle a tokenizer's custom class.
            vocabulary = read_vocabulary(tokenizer, family=family, words=self._takes_words)
            self.tokenizer = _Loaded(source_name(tokenizer), vocabulary)
        # The files are listed once, here, so that every task divides the same list.
        self.corpus = None if corpus is None else as_corpus(corpus)
        self.family = family

    def _vocabulary(self) -> Vocabulary:
        if isinstance(self.tokenizer, _Loaded):
            return self.tokenizer.vocabulary
        return read_vocabulary(self.tokenizer, family=self.family, words=self._takes_words)

    def _share(self, data: Any, rank: int, world_size: int) -> tuple[Corpus, int, int]:
        """Returns the corpus, the index of this task's part of it, and the number of parts."""
        if (data is None) == (self.corpus is None):
            raise TokextError(f"{self.name}: either pass corpus=, or put a reader before this step.")
        if self.corpus is None:
            return Corpus(document.text for document in data), 0, 1
        return self.corpus, rank, world_size


class EncodeStep(_TextStep):
    """Runs `hf_tokext.encode` on one task's documents. `output` holds no file until a GatherStep has run.

    Args:
        tokenizer, output: The tokenizer and the output folder, which every task must be able to reach.
        corpus: Files for the tasks to divide. Without it, the step takes the documents of the step before.
        format, pack, special_tokens, eos, parse_control_tokens: As for `encode`.
        chat, separator, allow_control_tokens, chosen, engine, family: As for `encode`.
    """

    name = "EncodeStep"
    _takes_words = True

    @checked
    def __init__(
        self,
        tokenizer: Source,
        output: str | os.PathLike[str],
        *,
        corpus: CorpusLike | None = None,
        format: Literal["parquet", "megatron"] = "parquet",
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
    ) -> None:
        super().__init__(tokenizer, output, corpus, family)
        self.settings = EncodeSettings(
            format,
            pack,
            special_tokens,
            eos,
            parse_control_tokens,
            chat,
            separator,
            allow_control_tokens,
            chosen,
        )
        self.engine = engine

    def run(self, data: Any = None, rank: int = 0, world_size: int = 1) -> None:
        with self.track_time("task"):
            output = task_output(self.output, rank, world_size, self.corpus)
            run = Run(self._vocabulary(), output, self.engine, workers=1, is_task=True)
            corpus, task, tasks = self._share(data, rank, world_size)
            done = run.write(corpus, self.settings, overwrite=False, task=task, tasks=tasks)
        for note in done.notes:
            logger.info(note)
        self.stat_update("documents", value=done.documents, unit="task")
        self.stat_update("tokens", value=done.tokens, unit="task")


class GatherStep(_Step):
    """Moves the files of every EncodeStep into the output, with one manifest. Run it last, as one task.

    Args:
        output: The folder that the EncodeSteps were given.

    Example:
        >>> from hf_tokext.cluster import EncodeStep, GatherStep
        >>> EncodeStep("base", "out", corpus="en.txt").run()
        >>> GatherStep("out").run()
    """

    name = "GatherStep"

    def run(self, data: Any = None, rank: int = 0, world_size: int = 1) -> None:
        if rank == 0:
            self.stat_update("tokens", value=gather(self.output)["tokens"], unit="task")


class CountStep(_TextStep):
    """The counting pass of `extend`, which then takes `output` as its corpus.

    Args:
        base, family: The tokenizer to extend, as for `extend`.
        output: The folder for the counts, which every task must be able to reach.
        corpus: Files for the tasks to divide. Without it, the step takes the documents of the step before.
        max_tokens: If the corpus has more tokens than this, the tasks together keep a uniform sample.
        boundaries: The same value that `extend` will get.
        protect: "ascii" if `extend` will protect ASCII text, else "none". It decides where phrases may form.

    Example:
        >>> from hf_tokext.cluster import CountStep
        >>> CountStep("base", "out", corpus="zh.txt").run()
    """

    name = "CountStep"

    @checked
    def __init__(
        self,
        base: Source,
        output: str | os.PathLike[str],
        *,
        corpus: CorpusLike | None = None,
        max_tokens: int = MAX_TOKENS,
        boundaries: Boundaries = "base",
        protect: Literal["ascii", "none"] = "ascii",
        family: str | None = None,
    ) -> None:
        super().__init__(base, output, corpus, family)
        if not 0 < max_tokens <= MAX_TOKENS:
            raise TokextError(Option("max_tokens", max_tokens), f": pass a number from 1 to {MAX_TOKENS:,}.")
        self.max_tokens, self.boundaries, self.protect = max_tokens, boundaries, protect

    def run(self, data: Any = None, rank: int = 0, world_size: int = 1) -> None:
        widening = widen(self._vocabulary(), self.boundaries, keep_ascii=self.protect == "ascii")
        base = open_extender(widening.vocabulary, "extend").vocabulary()
        corpus, task, tasks = self._share(data, rank, world_size)
        texts = Division(corpus, task=task, tasks=tasks).texts()
        with (
            self.track_time("task"),
            counts_output(Path(self.output), rank, world_size, corpus) as output,
        ):
            kept = write_counts(base, texts, corpus, output, world_size, self.max_tokens)
        self.stat_update("tokens kept", value=kept, unit="task")

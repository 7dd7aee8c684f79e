"""Fits a model to its new tokens, and compares the files that it writes with the base."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ..checkpoints.files import MODEL_CONFIG_FILE
from ..checkpoints.weights import layers_digest
from ..corpus import Corpus
from ..errors import TokextError
from ..files.reading import read_json
from ..progress import Progress
from .comparison.examination import Examination, scored_text
from .comparison.results import Measure, ModelComparison
from .distilling.job import Job
from .distilling.merging import Change
from .distilling.rounds import Rounds, Stop
from .distilling.state import KeptFit, State
from .distilling.trainer import averaged
from .layout import Scope, find_layout
from .network import Runtime
from .speaker import Speaker
from .texts import sample_passages, split_texts
from .weight_files import WeightFiles


@dataclass(frozen=True)
class Fit:
    """A fit, and how the model that was written compares with its base."""

    comparison: ModelComparison
    #: How often this run made that comparison. It is made again only after more training.
    comparisons: int
    #: The steps of training, in all runs, and the tokens that the student read in them.
    steps: int
    tokens: int
    device: str
    #: Bits per byte on `held_out_bytes` of the corpus: the base's, and the result's before and after
    #: training. They are None without a corpus.
    base: float | None
    start: float | None
    result: float | None
    held_out_bytes: int
    #: The text in a token of the new tokenizer, over the old one's.
    tokenizer_gain: float
    #: How many rows of old tokens and how many matrices of the layers changed.
    changed_rows: int
    changed_matrices: int
    #: Whether a tied head got a matrix of its own.
    untied: bool

    @property
    def speedup(self) -> float:
        """The text that the result writes in a step, over the base's. It is 1 without a corpus."""
        return 1 - self.comparison["speed"].loss if "speed" in self.comparison else 1.0

    @property
    def english(self) -> Measure:
        """Bits per byte on English."""
        return self.comparison["english"]

    def lines(self) -> Iterator[str]:
        yield f"Trained for {self.steps:,} steps, on {self.tokens:,} tokens ({self.device})."
        if self.base is not None:
            gain = f"The tokenizer's gain is {self.tokenizer_gain:.2f}."
            yield f"It writes {self.speedup:.2f} times the text in a step. {gain}"
        changes = [
            *(["untied the head"] if self.untied else []),
            *([f"changed the rows of {self.changed_rows:,} old tokens"] if self.changed_rows else []),
            *([f"merged a LoRA into {self.changed_matrices:,} matrices"] if self.changed_matrices else []),
        ]
        yield f"The fit {', '.join(changes) or 'changed no old row and no layer'}."
        if self.comparisons > 1:
            yield f"The comparison was made {self.comparisons} times, with more training in between."


class FitFailed(TokextError):
    """Raised where the fitted model does not answer as its base does. `fit` has the comparison."""

    fit: Fit


class Fitting:
    """The fit of one run of `adapt`, which starts from the one that is kept beside `output`, if any."""

    def __init__(self, job: Job, output: Path, overwrite: bool) -> None:
        self._job = job
        digests = [
            job.checkpoint.weights[job.layout.inputs[0]].digest(),
            layers_digest(job.checkpoint.weights),
        ]
        identity = (digests, job.matching, sorted(job.new.of_terms), job.scope.value)
        self.kept = KeptFit(output, sha256(repr(identity).encode()).hexdigest())
        self.state = self.kept.load(overwrite) or State()
        self._whole_corpus = True

    def change(self) -> Change:
        """Returns what the fit so far changes. It does not run the model."""
        job, state = self._job, self.state
        state.move("cpu")
        return Change(averaged(state), job.new, job.yielding, state.matrices, state.head_name)

    def run(
        self,
        corpus: Corpus | None,
        runtime: Runtime,
        write: Callable[[Change], Path],
        *,
        deadline: float,
        steps: float,
        progress: Progress,
    ) -> tuple[Fit, Stop]:
        """Trains until the written model passes, training stops gaining, or a limit is reached.

        Args:
            corpus: The user's text, if any.
            runtime: Where the models run.
            write: Writes the model with a change, and returns its folder.
            deadline: When to be done, by `time.monotonic`.
            steps: The step at which to stop, counted over all runs.
            progress: The callback.
        """
        job, state = self._job, self.state
        passages, self._whole_corpus = sample_passages(corpus, progress) if corpus is not None else ([], True)
        texts = split_texts(passages, job.new.terms)
        choosing, reporting = (
            Examination(part, job.tokens, texts.is_foreign, bool(job.new.pieces))
            for part in (texts.choosing, texts.reporting)
        )
        comparisons = 0

        def is_at_limit() -> bool:
            return time.monotonic() > deadline or state.step >= steps

        while True:
            with runtime.running(job.checkpoint, job.layout, job.tokens[0].opening) as network:
                rounds = Rounds(job, texts, network, state, self._save, progress)
                progress("Letting the base answer", 0, None)
                began = time.monotonic()
                reporting.hear(rounds.base)
                # The result will need about as long to answer.
                deadline -= time.monotonic() - began
                try:
                    stop = rounds.run(choosing, is_at_limit)
                finally:
                    self._save()
            del rounds
            # The files are judged, as transformers loads them, since rounding the weights can undo a change.
            written = WeightFiles(write(change := self.change()), job.checkpoint.shown)
            layout = find_layout(
                written, read_json(written.folder / MODEL_CONFIG_FILE), len(job.matching.sources)
            )
            progress("Comparing the written model with its base", 0, None)
            with runtime.running(written, layout, job.tokens[1].opening) as network:
                comparison = reporting.compare(Speaker(network, job.tokens[1]))
            comparisons += 1
            if comparison.passed or stop is not Stop.PROMISING or is_at_limit():
                break
        bits = comparison["corpus"] if passages else None
        return Fit(
            comparison,
            comparisons,
            state.step,
            state.tokens,
            runtime.device.type,
            bits and bits.base,
            state.start_bits,
            bits and bits.result,
            len("".join(scored_text(texts.reporting.passages)).encode()),
            reporting.tokenizer_gain,
            sum(change.yielding),
            len(change.matrices),
            job.layout.tied and not job.tied,
        ), stop

    def _save(self) -> None:
        if self.state.step:
            self.kept.save(self.state)

    def notes(self, fit: Fit | None) -> Iterator[str]:
        if not self._whole_corpus:
            yield "Only the start of the corpus was read. Shuffle it if it is sorted."
        if fit is None:
            yield f"This is the kept fit of {self.state.step:,} steps. It was not compared again."

    def refusal(self, fit: Fit, stop: Stop) -> FitFailed:
        failure = next(measure for measure in fit.comparison.measures if not measure.passed)
        if stop is not Stop.NO_GAIN:
            advice = "Run the command again, with a higher limit or none, to continue it"
        elif self._job.scope is Scope.ROWS:
            advice = "It has stopped gaining, so leave out --train rows to let the layers change"
        else:
            advice = "It has stopped gaining, so try fewer new tokens or more text"
        error = FitFailed(
            f"Not written, since the model does not answer as its base does. {failure}. The fit is kept "
            f"in {self.kept.path}. {advice}, or pass --for-training to write it as a start for training."
        )
        error.fit = fit
        return error

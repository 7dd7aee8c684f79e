"""Fits a model to its new tokens, and compares the files that it writes with the base."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import count
from pathlib import Path

import torch

from ..checkpoints.files import FIT_FILE, MODEL_CONFIG_FILE
from ..checkpoints.weights import layers_digest
from ..comparing.examination import Examination, scored_text
from ..comparing.network import Runtime, choose_device, release_memory
from ..comparing.results import Measure, ModelComparison
from ..comparing.speaker import Prompt, Speaker, both_tokens
from ..comparing.texts import Texts, sample_passages, split_texts
from ..corpus import Corpus
from ..distilling.job import Job, find_new_tokens
from ..distilling.merging import Change
from ..distilling.rounds import Rounds, Stop
from ..distilling.settings import Settings
from ..distilling.state import KeptFit, State, kept_path
from ..distilling.trainer import averaged
from ..errors import Message, Option, TokextError
from ..files.reading import read_json
from ..progress import Progress
from ..reading.locate import Source, is_loaded, locate, source_name
from ..resizing.layout import Layout, Scope, choose_scope, find_layout
from ..resizing.matching import Matching
from ..resizing.weight_files import WeightFiles
from ..vocabulary import Vocabulary
from .companions import ModelFolder
from .reuse import fitted_scope, read_fit, starting_at

_CORPUS, _FOR_TRAINING = Option("corpus"), Option("for_training", True)
#: The passages that a model writes for the comparison where there is no corpus, and the bytes of each.
_WRITTEN_PASSAGES, _WRITTEN_BYTES = 64, 160


@dataclass(frozen=True)
class Fit:
    """The training of the new tokens, and how the written model compares with its base."""

    comparison: ModelComparison
    #: How often this run compared the written model with its base, with more training in between.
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
    #: The bytes in an average token of the new tokenizer, divided by the old tokenizer's.
    tokenizer_gain: float
    #: How many rows of old tokens and how many matrices of the layers changed.
    changed_rows: int
    changed_matrices: int
    #: Whether a tied head got a matrix of its own.
    untied: bool
    #: Whether training began from the result of adapting another model with the same base.
    reused: bool

    @property
    def speedup(self) -> float:
        """The bytes that the result writes in a step, divided by the base's. It is 1 without a corpus."""
        return 1 - self.comparison["speed"].loss if "speed" in self.comparison else 1.0

    @property
    def english(self) -> Measure:
        """Bits per byte on English."""
        return self.comparison["english"]

    def lines(self) -> Iterator[str]:
        """Yields the summary's lines about the training and about what changed."""
        if self.reused:
            yield "Reused the fit of the other model."
        if self.steps:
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


@dataclass(frozen=True)
class FitOptions:
    """The options of `adapt` that are about the fit."""

    corpus: Corpus | None
    for_training: bool
    train: str
    seed: int
    overwrite: bool
    #: When to be done, by `time.monotonic`, and the step at which to stop, counted over all runs.
    deadline: float
    steps: float
    device: str | None
    trust_remote_code: bool
    progress: Progress


def plan_fit(
    checkpoint: WeightFiles,
    layout: Layout,
    vocabularies: tuple[Vocabulary, Vocabulary],
    matching: Matching,
    tokenizer: Source,
    output: Path,
    options: FitOptions,
) -> "Fitting | None":
    """Returns the fit to run, to reuse or to write, if any. Refuses at once what no fit could make pass."""
    tokens, has_corpus = find_new_tokens(vocabularies[1], matching), options.corpus is not None
    if not tokens.spellings or not (layout.causal or has_corpus):
        return None
    scope = None if is_loaded(tokenizer) else fitted_scope(locate(tokenizer), vocabularies[0])
    runs = has_corpus or not options.for_training
    if not (runs or scope or kept_path(output).exists()):
        if options.train == "model":
            raise TokextError(
                Option("train", "model"),
                " is for a fit, and none is run here. Leave it out, or pass ",
                _CORPUS,
                ".",
            )
        return None
    config = read_json(checkpoint.folder / MODEL_CONFIG_FILE)
    own = choose_scope(options.train, config, layout, checkpoint.shown, bool(tokens.pieces))
    both = both_tokens(*vocabularies, matching, tokens.of_terms)
    job = Job(checkpoint, layout, tokens, both, own, Settings(options.seed))
    reused = None
    if scope and (options.train == "auto" or scope is own):
        adapted = ModelFolder(tokenizer)
        adapted.fetch([FIT_FILE])
        reused = read_fit(WeightFiles(adapted.path, adapted.shown), replace(job, scope=scope))
        job = replace(job, scope=scope) if reused else job
    if runs and tokens.pieces and not (has_corpus or reused):
        raise TokextError(
            f"{source_name(tokenizer)}: has {len(tokens.pieces):,} learned pieces, which the model must be "
            "trained on before it can use them. Pass ",
            _CORPUS,
            " with the text that they came from. For a start for your own training, pass ",
            _FOR_TRAINING,
            " instead.",
        )
    fitting = Fitting(job, reused, output, options)
    return fitting if fitting.runtime or fitting.state.step or reused else None


def _first_failure(comparison: ModelComparison) -> Measure:
    return next(measure for measure in comparison.measures if not measure.passed)


class Fitting:
    """The fit of one run of `adapt`. It starts from one that is kept beside `output`, or else `reused`."""

    def __init__(self, job: Job, reused: Change | None, output: Path, options: FitOptions) -> None:
        self.job, self.reused, self._options = job, reused, options
        weights = job.checkpoint.weights
        digests = [weights[job.layout.inputs[0]].digest(), layers_digest(weights)]
        identity = (digests, job.matching, sorted(job.new.of_terms), job.scope.value)
        self.kept = KeptFit(output, sha256(repr(identity).encode()).hexdigest())
        self.state = self.kept.load(options.overwrite) or State()
        self._whole_corpus, self._deadline, self._saved = True, options.deadline, time.monotonic()
        #: The device that runs the model, or None if a finished fit is only written out.
        self.runtime = None
        if not options.for_training or (options.corpus is not None and not self.state.step):
            self.runtime = Runtime(choose_device(options.device), options.trust_remote_code)
            self.runtime.require_runnable(job.checkpoint)

    def _change(self) -> Change:
        """Returns what the fit so far changes. It does not run the model."""
        job, state = self.job, self.state
        if self.reused and not state.tensors:
            return self.reused
        state.move("cpu")
        return Change(averaged(state), job.new, job.yielding, state.matrices, state.head_name)

    def _is_at_limit(self) -> bool:
        return time.monotonic() > self._deadline or self.state.step >= self._options.steps

    def run(self, write: Callable[[Change], Path]) -> Fit | None:
        """Trains until the written model passes, training stops gaining, or a limit is reached.

        `write` writes the model with a change, and returns its folder.
        """
        job, state, progress = self.job, self.state, self._options.progress
        if (runtime := self.runtime) is None:
            write(self._change())
            return None
        passages: list[str] = []
        if self._options.corpus is not None:
            passages, self._whole_corpus = sample_passages(self._options.corpus, progress)
        can_train, stop = bool(passages or not job.new.pieces), Stop.PROMISING
        for comparisons in count(1):
            with runtime.running(job.checkpoint, job.layout, job.tokens[0].opening) as network:
                base = Speaker(network, job.tokens[0])
                if comparisons == 1:
                    texts = split_texts(passages, job.new.terms) if can_train else self._written_texts(base)
                    choosing, reporting = (
                        Examination(part, job.tokens, texts.is_foreign, bool(job.new.pieces))
                        for part in (texts.choosing, texts.reporting)
                    )
                # A reused fit is judged before anything is trained.
                trains = can_train and (comparisons > 1 or state.step or not self.reused)
                rounds = Rounds(job, texts, network, state, progress) if trains else None
                if rounds and job.new.pieces and not rounds.data.counts[job.new.pieces].any():
                    raise TokextError(
                        _CORPUS, " uses none of the new tokens. Pass the text that they came from."
                    )
                # A Speaker remembers its answers, and both examinations ask the same questions about terms.
                self._hear(rounds.base if rounds else base, reporting)
                stop = self._train(rounds, choosing, comparisons > 1) if rounds else stop
            # The files are judged, as transformers loads them, since rounding the weights can undo a change.
            written = WeightFiles(write(change := self._change()), job.checkpoint.shown)
            config = read_json(written.folder / MODEL_CONFIG_FILE)
            layout = find_layout(written, config, len(job.matching.sources))
            progress("Comparing the written model with its base", 0, None)
            with runtime.running(written, layout, job.tokens[1].opening) as network:
                comparison = reporting.compare(Speaker(network, job.tokens[1]))
            if comparison.passed or stop is not Stop.PROMISING or self._is_at_limit() or not can_train:
                break
            progress(f"The written model is not there yet. {_first_failure(comparison)}", 0, None)
        bits = comparison["corpus"] if "corpus" in comparison else None  # noqa: SIM401
        fit = Fit(
            comparison,
            comparisons,
            state.step,
            state.tokens,
            runtime.device.type,
            bits.base if bits else None,
            state.start_bits,
            bits.result if bits else None,
            len("".join(scored_text(texts.reporting.passages)).encode()),
            reporting.tokenizer_gain,
            sum(change.yielding),
            len(change.matrices),
            job.layout.tied and not job.tied,
            self.reused is not None,
        )
        if not (comparison.passed or self._options.for_training):
            raise self._refusal(fit, stop, can_train)
        return fit

    def _written_texts(self, base: Speaker) -> Texts:
        """Has the base write text with the new pieces, so that a reused fit is judged without a corpus."""
        new, meanings = self.job.new, self.job.tokens[1].meanings
        pieces = [meanings[index].decode(errors="ignore").strip() for index in new.pieces]
        chance = random.Random(0)
        prompts = [Prompt("".join(chance.choices(pieces, k=3))) for _ in range(_WRITTEN_PASSAGES)]
        texts = base.write(prompts, _WRITTEN_BYTES, torch.Generator().manual_seed(0))
        passages = [prompt.text + each.text for prompt, each in zip(prompts, texts, strict=True)]
        return split_texts(passages, new.terms, held=len(passages))

    def _hear(self, base: Speaker, reporting: Examination) -> None:
        self._options.progress("Letting the base answer", 0, None)
        began = time.monotonic()
        reporting.hear(base)
        # The result will need about as long to answer, so training must end that much earlier.
        self._deadline -= time.monotonic() - began

    def _train(self, rounds: Rounds, choosing: Examination, was_refused: bool) -> Stop:
        try:
            if self.reused and not self.state.tensors:
                self.state.has_lora = bool(self.reused.matrices)
                rounds.begin_round()
                self.state.tensors |= starting_at(self.state.tensors, self.reused.weights)
                self.state.step = len(rounds.data.readings)
            return rounds.run(choosing, self._must_stop, was_refused)
        finally:
            self._save()

    def _must_stop(self) -> bool:
        """Says whether a limit is reached, after freeing memory and saving the fit where that is due."""
        if self.state.step % 4 == 0:
            release_memory()
        if time.monotonic() - self._saved > self.job.settings.save_seconds:
            self._save()
        return self._is_at_limit()

    def _save(self) -> None:
        if self.state.step:
            self.kept.save(self.state)
        self._saved = time.monotonic()

    def notes(self, fit: Fit | None) -> Iterator[str]:
        if not self._whole_corpus:
            yield "Only the start of the corpus was read. Shuffle it if it is sorted."
        if fit is None:
            origin = f"kept fit of {self.state.step:,} steps" if self.state.step else "other model's fit"
            yield f"This is the {origin}. It was written without a comparison."

    def _refusal(self, fit: Fit, stop: Stop, can_train: bool) -> FitFailed:
        failure = _first_failure(fit.comparison)
        advice: Message = ("It has stopped gaining, so try fewer new tokens or more text",)
        if not can_train:
            advice = "Pass ", _CORPUS, " to continue the fit on this model"
        elif stop is not Stop.NO_GAIN:
            advice = ("Run the command again, with a higher limit or none, to continue it",)
        elif self.job.scope is Scope.ROWS:
            advice = "It has stopped gaining, so leave out ", Option("train"), " to let the layers change"
        kept = f" The fit is kept in {self.kept.path}." if self.state.step else ""
        cause = f"Not written, since the model does not answer as its base does. {failure}.{kept} "
        error = FitFailed(
            cause, *advice, ", or pass ", _FOR_TRAINING, " to write it as a start for training."
        )
        error.fit = fit
        return error

"""Fits of a few steps on the tiny models. `conftest.py` makes these fixtures known."""

import sys
from functools import cache, partial
from unittest import mock

import pytest
import torch

from hf_tokext import Corpus, adapt
from hf_tokext.comparing.examination import Examination, scored_text
from hf_tokext.comparing.texts import sample_passages, split_texts
from hf_tokext.distilling import rounds
from hf_tokext.distilling.settings import Settings
from hf_tokext.progress import silent
from tests.adapting.checkpoints import same_bits, tensors
from tests.adapting.fits import CORPUS

#: Two rounds, so that the LoRA trains too.
STEPS = 12
fit_briefly = partial(adapt, corpus=CORPUS, steps=STEPS, for_training=True)


@pytest.fixture(scope="module")
def short_rounds_in_float32():
    """In float32, the saved model must match the fit's figures closely."""
    sizes = {"cpu_tokens": 64, "row_tokens": 32, "answer_bytes": 12, "english_bytes": 24, "held_out_steps": 1}
    settings = partial(Settings, reading_passes=3, term_visits=4, least_round=6, longest_round=6, **sizes)
    with (
        mock.patch.object(torch.cpu, "_is_avx512_bf16_supported", lambda: False, create=True),
        mock.patch("hf_tokext.adapting.fitting.Settings", settings),
        mock.patch.multiple(
            sys.modules[Examination.__module__],
            _ANSWER_BYTES=8,
            _DEFINITION_BYTES=8,
            _PROMPTS=4,
            _SCORED_BYTES=600,
            _LINE_BYTES=24,
        ),
    ):
        yield


@pytest.fixture(scope="module")
def observed(short_rounds_in_float32, base, extended, tmp_path_factory):
    """observed(kind) is a result, its first and last held-out loss, and its student's bits per byte."""
    step, run = rounds.Rounds.step, rounds.Rounds.run

    def fit(kind):
        figures = []

        def first_step(self):
            figures.extend([] if figures else [sum(self.held_out_losses())])
            step(self)

        def whole_run(self, *arguments):
            stop = run(self, *arguments)
            figures[1:] = sum(self.held_out_losses()), self.result().bits_per_byte(reported(CORPUS))
            return stop

        # So small a model can pass by chance before its LoRA is trained.
        never_passes = mock.patch.object(Examination, "first_failure", lambda *_: "a failure")
        with mock.patch.multiple(rounds.Rounds, step=first_step, run=whole_run), never_passes:
            return fit_briefly(base(kind), extended, tmp_path_factory.mktemp("fitted")), *figures

    return cache(fit)


@pytest.fixture(scope="module")
def fitted(observed):
    return lambda kind: observed(kind)[0]


def reported(corpus):
    return scored_text(split_texts(sample_passages(Corpus(corpus), silent)[0], []).reporting.passages)


def changed(before, after):
    after = tensors(after)
    return [name for name, old in tensors(before).items() if not same_bits(old, after[name][: len(old)])]

"""The regression that ends a round on a foreign corpus, and takes back what the round did to English."""

from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import Mock

import torch

from hf_tokext.comparing.texts import split_texts
from hf_tokext.distilling.regression import spare_english
from hf_tokext.distilling.rounds import Rounds
from hf_tokext.distilling.settings import Settings
from hf_tokext.distilling.state import State
from hf_tokext.distilling.trainer import averaged
from hf_tokext.progress import silent
from tests.adapting.fits import CORPUS, job_for, running

TEXTS = split_texts(CORPUS, [])
SETTINGS = Settings(
    answer_bytes=24, english_bytes=48, least_round=3, english_texts=24, piece_tokens=1, least_gain=-1
)


@contextmanager
def with_lora(model, tokenizer):
    job, state = replace(job_for(model, tokenizer), settings=SETTINGS), State(has_lora=True)
    with running(job) as network:
        rounds = Rounds(job, TEXTS, network, state, silent)
        rounds.begin_round()
        yield job, state, rounds


def states(job, student, weights, passages):
    with student.active(weights):
        return student.network.read(job.tokens[1].encode([" ".join(passages)[:150]]))[-1][0]


def test_a_lora_keeps_its_change_of_the_corpus_and_lessens_that_of_english(base, extended):
    with with_lora(base("llama"), extended) as (job, state, rounds):
        with rounds.student.network.seeded(0):
            for name in state.matrices:
                state.tensors[f"{name}.up"].normal_(std=0.01)

        def change(passages):
            both = averaged(state), averaged(state)._replace(lora={})
            return torch.dist(*(states(job, rounds.student, each, passages) for each in both))

        samples = TEXTS.choosing.passages, TEXTS.choosing.english
        whole = [change(each) for each in samples]
        spare_english(rounds.student, job.settings, rounds.data, state)
        corpus, english = (change(each) / was for each, was in zip(samples, whole, strict=True))
    assert corpus > 0.95 and english < 0.85


def test_stopping_within_a_round_or_in_its_comparison_changes_no_weight(base, extended):
    def trained(*stops):
        with with_lora(base("llama"), extended) as (_, state, rounds):
            for stop in stops:
                choosing = Mock(**{"first_failure.side_effect": None if stop else KeyboardInterrupt})
                with suppress(KeyboardInterrupt):
                    rounds.run(choosing, lambda stop=stop: state.step == stop, False)
            assert state.step == stops[-1] and 0 < state.regressed < state.step
            return averaged(state)

    torch.testing.assert_close(trained(3, 4, None, 8), trained(8), rtol=0, atol=0)

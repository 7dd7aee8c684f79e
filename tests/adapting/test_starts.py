"""The rows that a fit starts from, and the texts on which it learns to copy and to begin an answer."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from hf_tokext.comparing.speaker import Prompt
from hf_tokext.comparing.texts import split_texts
from hf_tokext.distilling.losses import state_loss
from hf_tokext.distilling.rounds import Rounds
from hf_tokext.distilling.settings import Settings
from hf_tokext.distilling.state import State
from hf_tokext.distilling.student import Student, student_weights
from hf_tokext.distilling.training_data import TrainingData
from hf_tokext.progress import silent
from hf_tokext.resizing.layout import Scope
from tests.adapting.fits import CORPUS, WORDS, job_for, running


@contextmanager
def after_reading(job, **changes):
    """Yields the student, its weights and the steps in which it has learned to read."""
    job, state = (
        replace(
            job, settings=Settings(answer_bytes=8, english_bytes=16, term_bytes=8, least_round=1, **changes)
        ),
        State(),
    )
    with running(job) as network:
        rounds = Rounds(job, split_texts(CORPUS, job.new.terms), network, state, lambda: None, silent)
        rounds.begin_round()
        for _ in rounds.data.readings:
            rounds.step()
        yield Student(network, job), student_weights(state.tensors), rounds.data.readings


def start(job, **changes):
    with after_reading(job, **changes) as (_, weights, _):
        return weights


def test_learning_to_read_brings_the_states_nearer_to_the_bases(base, extended):
    def distance(passes):
        with after_reading(job_for(base("llama"), extended), reading_passes=passes) as found:
            student, weights, [step] = found
            [context], depths = step.contexts, student.network.depths(step.depths)
            with student.active(weights):
                read = student.network.read([[*context, at] for at in step.ids], len(context), depths, True)
            return state_loss(torch.stack(read)[:, :, 0], step.states(student, context, depths))

    assert distance(24) < distance(0) / 2


@pytest.mark.parametrize("tokenizer", ["extended", "with_terms"])
def test_a_tied_piece_starts_nearer_to_its_first_old_token_and_a_term_does_not(base, request, tokenizer):
    job = job_for(base("gpt2"), request.getfixturevalue(tokenizer), Scope.TIED)
    plain, moved = (start(job, reading_passes=0, start_first=share).inputs for share in (0, 0.5))
    firsts = plain[[job.new.firsts.index(parts[0]) for parts in job.new.spell(job.new.columns)]]
    assert torch.allclose(moved, (plain + firsts) / 2 if job.new.pieces else plain, atol=1e-6)


@pytest.mark.parametrize("share", [0, 1])
def test_every_line_is_repeated_once_and_random_lines_are_not_in_the_corpus(base, extended, share):
    job = replace(job_for(base("llama"), extended), settings=Settings(random_lines=share))
    data = TrainingData(split_texts(CORPUS, []).training, job, torch.device("cpu"))
    tokens, corpus, found = job.tokens[1], "\n".join(CORPUS), []
    for row in (row for turn in range(5) for row in data.batch(turn * len(data.turns), {})):
        opening = len(tokens.opening)
        lines = b"".join(tokens.meanings[index] for index in row[opening:]).decode().splitlines()
        assert sorted(lines[: len(lines) // 2]) == sorted(lines[len(lines) // 2 :])
        found += [line.strip() in corpus for line in lines]
    assert sum(found) / len(found) == pytest.approx(1 - share, abs=0.3)


def test_requests_alone_are_fresh_and_end_where_the_answer_begins(base, extended):
    job = job_for(base("llama"), extended)
    part = replace(split_texts(CORPUS, []).training, topics=WORDS)
    data, tokens = TrainingData(part, job, torch.device("cpu")), job.tokens[1]
    first, second = (data.batch(data.turns.index("requests") + at * len(data.turns), {}) for at in (0, 1))
    requests = (form.replace("{}", topic) for form in part.templates for topic in part.topics)
    prompts = [tokens.ids(Prompt(request=request)) for request in requests]
    assert first != second and all(row in prompts for row in first + second)


def test_a_row_moves_as_far_in_each_batch_that_holds_it_however_many_pieces_there_are():
    few, many = (Settings().scaled(192, pieces, 0) for pieces in (500, 8000))
    assert few.inputs_rate == pytest.approx(4 * many.inputs_rate) and few.lora_rate == many.lora_rate

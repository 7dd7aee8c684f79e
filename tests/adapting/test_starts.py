"""The rows that a fit starts from, and the texts on which it learns to copy and to begin an answer."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

from hf_tokext.comparing.speaker import Prompt
from hf_tokext.comparing.texts import split_texts
from hf_tokext.distilling.losses import Trie, state_loss
from hf_tokext.distilling.rounds import Rounds
from hf_tokext.distilling.settings import Settings
from hf_tokext.distilling.state import State
from hf_tokext.distilling.student import Student, student_weights
from hf_tokext.distilling.trainer import Trainer
from hf_tokext.distilling.training_data import Row, TrainingData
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
        rounds = Rounds(job, split_texts(CORPUS, job.new.terms), network, state, silent)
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
        lines = b"".join(tokens.meanings[index] for index in row.ids[opening:]).decode().splitlines()
        assert sorted(lines[: len(lines) // 2]) == sorted(lines[len(lines) // 2 :])
        found += [line.strip() in corpus for line in lines]
    assert sum(found) / len(found) == pytest.approx(1 - share, abs=0.3)


def test_no_answer_is_taught_twice_and_each_row_knows_where_its_request_ends(base, extended):
    job = job_for(base("llama"), extended)
    data, tokens = TrainingData(split_texts(CORPUS, []).training, job, torch.device("cpu")), job.tokens[1]
    data.turns = ["repeats", "answers", "answers"]
    answers = [[word * times, "好学"] for word in WORDS for times in (1, 2)]
    rows = [row for step in range(6) for row in data.batch(step, {"answers": answers})]
    requests = [row.ids[: row.asked] for row in rows if row.asked]
    assert requests == [tokens.ids(Prompt(request=request)) for request, _ in answers]


def test_only_the_first_token_of_an_answer_is_taught_more_sharply(base, extended, monkeypatch):
    job, taught = job_for(base("llama"), extended), []
    loss = Trie.loss
    monkeypatch.setattr(Trie, "loss", lambda *given: taught.append(given[2]) or loss(*given))
    prompts = [Prompt(request=request) for request in ("白山", "黄海流入天人")]
    asked = [len(job.tokens[1].ids(prompt)) for prompt in prompts]
    rows = [job.tokens[1].ids(prompt._replace(text="好学白山")) for prompt in prompts]
    with after_reading(job) as (student, weights, _):
        trainer = Trainer(student, job, State(), 64)
        trainer.loss([*map(Row, rows)], weights)
        trainer.loss([*map(Row, rows, asked)], weights)
        network, base_rows = student.network, map(job.tokens[0].ids, prompts)
        wanted = torch.cat([network.logits(network.read([row])[-1][0, -1:]) for row in base_rows])
    plain, sharper = taught
    differs = (plain != sharper).any(1)
    torch.testing.assert_close(sharper[differs], wanted / Settings.answer_temperature, atol=1e-3, rtol=0)


def test_a_row_moves_as_far_in_each_batch_that_holds_it_however_many_pieces_there_are():
    few, many = (Settings().scaled(192, pieces, 0) for pieces in (500, 8000))
    assert few.inputs_rate == pytest.approx(4 * many.inputs_rate) and few.lora_rate == many.lora_rate

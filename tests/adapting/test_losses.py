"""The loss across vocabularies, against probabilities that are worked out by hand."""

import pytest
import torch

from hf_tokext.distilling.job import NewTokens, find_new_tokens
from hf_tokext.distilling.losses import Trie, state_loss
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.resizing.matching import Matching, match

#: Four old tokens, and two new ones.
SPELLINGS = {4: (0, 1), 5: (0, 1, 2)}


def loss(student, teacher, ids, terms):
    """`student` has the probabilities of all six tokens after the first id. After the last it is right."""
    matching = Matching((0, 1, 2, 3, None, None), SPELLINGS, 4)
    trie = Trie(NewTokens(SPELLINGS, [], terms, matching), torch.device("cpu"))
    logits = torch.stack([student, torch.tensor([*teacher[-1], 1e-12, 1e-12])]).log()
    return float(trie.loss([ids], teacher.log(), logits, logits[:, [0, 4, 5]]))


@pytest.mark.parametrize("seed", range(20))
def test_the_loss_is_zero_exactly_where_the_student_gives_the_teachers_text(seed):
    teacher = torch.rand(4, 4, generator=torch.Generator().manual_seed(seed)).add(0.2).softmax(1)
    first, second, third = teacher[0, 0], teacher[1, 1], teacher[2, 2]
    whole = torch.tensor(
        [first * (1 - second), *teacher[0, 1:], first * second * (1 - third), first * second * third]
    )
    spelled = torch.tensor([*teacher[0], 1e-12, 1e-12])
    too_often = torch.tensor([1e-12, *teacher[0, 1:], 1e-12, first])
    assert loss(whole, teacher, [3, 5], set()) == pytest.approx(0, abs=1e-5)
    assert loss(spelled, teacher, [3, 5], {4, 5}) == pytest.approx(0, abs=1e-5)
    for terms in (set(), {4, 5}):
        assert loss(too_often, teacher, [3, 5], terms) > 1
        assert loss(whole.roll(1), teacher, [3, 5], terms) > 0.01
    # A learned piece must be written whole, and a term in old tokens.
    assert loss(spelled, teacher, [3, 5], set()) > 1
    assert loss(whole, teacher, [3, 5], {4, 5}) > 0.01


def test_a_huge_state_in_the_right_direction_costs_only_where_lengths_count():
    teacher = torch.randn(3, 8, generator=torch.Generator().manual_seed(0))
    assert state_loss(50 * teacher, teacher) < 1e-5 and state_loss(teacher, teacher, lengths=True) < 1e-5
    assert state_loss(50 * teacher, teacher, lengths=True) > 100


def test_terms_and_their_steps_are_told_from_learned_pieces(tiny, with_terms, extended):
    old = read_vocabulary(tiny("llama"))
    terms, pieces = (
        find_new_tokens(new, match(old, new)) for new in map(read_vocabulary, (with_terms, extended))
    )
    assert terms.terms == ["okra", "riverside"] and not terms.pieces
    assert not pieces.terms and len(pieces.pieces) == 8

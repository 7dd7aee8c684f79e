from dataclasses import replace

import pytest

from hf_tokext.adapting.generation_metrics import Continuation, measure, wastes_new_tokens


def measured(*steps, other=None):
    """With a tokenizer that has a token for each character."""
    sample = Continuation("问", list(steps))
    return measure([sample], [Continuation("问", other) if other else sample], len)


def test_spelling_in_bytes_takes_more_steps():
    whole = measured("白".encode(), "山".encode())
    spelled = measured(*(bytes([byte]) for byte in "白山".encode()))
    assert (whole.bytes_per_step, whole.steps_per_token, whole.sample) == (3, 1, "白山")
    assert (spelled.bytes_per_step, spelled.steps_per_token, spelled.sample) == (1, 3, "白山")


def test_only_a_character_that_the_model_broke_counts_as_broken():
    assert measured(b"abc", b"\xe7", b"\x99").broken == 0
    assert measured(b"abc", b"\xe7\x99", b"defgh").broken == pytest.approx(0.2)


def test_repetition_is_counted_on_as_much_text_as_the_other_model_wrote():
    fresh, loop = b"the quick brown fox jumps", b"-" * 100
    assert measured(fresh).repeated == 0 and measured(fresh, loop).repeated > 0.7
    assert measured(fresh, loop, other=[fresh]).repeated == 0


def test_a_model_that_writes_nothing_is_measured():
    assert measured().bytes_per_step == 0


def test_the_warning_is_for_a_model_that_wastes_steps_or_gains_little():
    base = measured(b"a", b"b")
    good = replace(base, bytes_per_step=1.9, steps_per_token=1.03)
    assert not wastes_new_tokens(base, good, 2.1)
    assert wastes_new_tokens(base, replace(good, steps_per_token=1.5), 2.1)
    assert wastes_new_tokens(base, replace(good, bytes_per_step=1.1), 2.1)

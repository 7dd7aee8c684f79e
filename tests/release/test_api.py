"""A program that was written against a release keeps working."""

import json

import pytest

import hf_tokext
from tests.release import surface
from tests.release.examples import HERE, RELEASES, TEXTS


def recorded(release, group):
    return json.loads((HERE / release / "api.json").read_bytes())[group]


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_argument_and_field_is_still_there(release):
    results = {name: {} for name in hf_tokext.__all__ if surface.is_result(getattr(hf_tokext, name))}
    old = {name: results.get(name, entry) for name, entry in recorded(release, "python").items()}
    assert not list(surface.without_upgrade_step(surface.breaks(old, surface.python_api(inherited=True))))


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_and_flag_is_still_there(release):
    assert not list(
        surface.without_upgrade_step(surface.breaks(recorded(release, "commands"), surface.command_line()))
    )


@pytest.mark.parametrize("release", RELEASES)
def test_every_metric_is_still_there(release, take):
    take("folders/sentencepiece-bpe")
    [metrics] = hf_tokext.evaluate("folders/sentencepiece-bpe", TEXTS)
    assert recorded(release, "metrics").keys() <= metrics.keys()


@pytest.mark.parametrize(
    ("today", "compatible"),
    [
        (lambda a, b=1, *, c, d=2: 0, True),
        (lambda a, b=1, e=0, *, c=None, d=2, f=0: 0, True),
        (lambda a, b=1, c=0, d=2: 0, True),
        (lambda a, b=None, *, c, d=2: 0, True),
        (lambda a, e=0, b=1, *, c, d=2: 0, False),
        (lambda a, *, b=1, c, d=2: 0, False),
        (lambda a, /, b=1, *, c, d=2: 0, False),
        (lambda a, b, *, c, d=2: 0, False),
        (lambda a, b=1, *, c, d=3: 0, False),
        (lambda a, b=1, *, c: 0, False),
        (lambda a, b=1, *, c, d=2, e: 0, False),
    ],
)
def test_which_signatures_count_as_compatible(today, compatible):
    old, new = ({"f": {"parameters": surface.parameters(f)}} for f in (lambda a, b=1, *, c, d=2: 0, today))
    assert (not list(surface.breaks(old, new))) == compatible

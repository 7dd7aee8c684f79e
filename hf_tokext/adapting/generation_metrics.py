"""Measures how a model writes: whether it uses its new tokens, and whether its text is sound."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

#: How every measure samples.
STEPS, TEMPERATURE, TOP_P = 40, 0.7, 0.9
#: Text counts as repeated where so many bytes in a row have come before: four Han characters, or two words.
_REPEAT_BYTES = 12
_MOST_STEPS_PER_TOKEN = 1.2


@dataclass(frozen=True)
class Writing:
    """How a model continues held-out text, when it samples 40 tokens at temperature 0.7 and top-p 0.9."""

    bytes_per_step: float
    #: Tokens generated, over the tokens of the same text when it is encoded again. 1 is ideal.
    steps_per_token: float
    #: The share of the bytes that are not valid UTF-8.
    broken: float
    #: The share of the text that repeats an earlier part of its sample.
    repeated: float
    #: One of the prompts, and what the model wrote after it.
    prompt: str
    sample: str


class Continuation(NamedTuple):
    prompt: str
    #: The bytes of each generated token, up to the first control token.
    steps: list[bytes]


def measure(samples: list[Continuation], others: list[Continuation], count: Callable[[str], int]) -> Writing:
    """Measures how a model wrote. `others` are the other model's samples, and `count` counts tokens.

    Longer text repeats more, so repetition is counted on as many bytes as both models wrote.
    """
    steps = size = tokens = broken = repeats = windows = 0
    for sample, other in zip(samples, others, strict=True):
        parts = _without_cut_character(sample.steps[:STEPS])
        text = b"".join(parts)
        valid = text.decode(errors="ignore")
        steps += len(parts)
        size += len(text)
        broken += len(text) - len(valid.encode())
        tokens += count(sample.prompt + valid) - count(sample.prompt)
        shared = b"".join(sample.steps)[: sum(map(len, other.steps))]
        seen = [shared[at : at + _REPEAT_BYTES] for at in range(len(shared) - _REPEAT_BYTES + 1)]
        repeats += len(seen) - len(set(seen))
        windows += len(seen)
    shown = b"".join(_without_cut_character(samples[0].steps[:STEPS])).decode(errors="replace")
    shares = (size / max(steps, 1), steps / max(tokens, 1), broken / max(size, 1), repeats / max(windows, 1))
    return Writing(*shares, samples[0].prompt, shown)


def _without_cut_character(steps: list[bytes]) -> list[bytes]:
    """Leaves out the last steps, if the limit fell inside a character."""
    for end in range(len(steps), max(len(steps) - 4, 0), -1):
        if not b"".join(steps[:end]).decode(errors="replace").endswith("\ufffd"):
            return steps[:end]
    return steps


def wastes_new_tokens(base: Writing, result: Writing, gain: float) -> bool:
    """Says whether the result spells out or avoids its new tokens, given the tokenizer's `gain`."""
    reached = result.bytes_per_step / max(base.bytes_per_step, 1e-9)
    # A few samples cannot show whether a small gain was reached.
    avoids = gain >= 1.15 and reached - 1 < (gain - 1) / 3
    return avoids or result.steps_per_token > _MOST_STEPS_PER_TOKEN * base.steps_per_token

"""How long a fit and its rounds are expected to be, and what the user is told of its progress."""

import math
import time
from collections.abc import Callable, Iterator

from ..progress import Progress
from .job import Job
from .state import State
from .training_data import TrainingData

#: Generating training text and comparing the models multiply the time of the steps by about this, with
#: learned pieces and with terms alone.
_PIECE_OVERHEAD, _TERM_OVERHEAD = 1.6, 2.8


def expected_steps(job: Job, data: TrainingData, pieces: int | None = None) -> float:
    """Returns how many steps a fit should take, with all its learned pieces or with so many."""
    settings, pieces = job.settings, len(job.new.pieces) if pieces is None else pieces
    for_terms = settings.term_visits * len(job.new.terms) / data.rows["terms"]
    return max(for_terms + settings.piece_tokens * math.sqrt(pieces) / data.size, settings.least_round)


def round_steps(job: Job, data: TrainingData, done: int) -> int:
    """Returns the length of the round that begins after `done` steps."""
    settings, expected = job.settings, expected_steps(job, data)
    first = expected * (settings.first_share if job.new.pieces else 1)
    steps = math.ceil(settings.later_share * max(expected, done) if done else first)
    return min(max(steps, settings.least_round), settings.longest_round)


def reported_steps(
    step: Callable[[], None], job: Job, data: TrainingData, state: State, progress: Progress
) -> Iterator[None]:
    """Calls `step` until the round ends, reports the progress, and yields after each call."""
    first, readings, stage = state.step, len(data.readings), f"Training to step {state.round_end:,}"
    while state.step < state.round_end:
        if state.step < readings:
            progress("Teaching it to read the new tokens", state.step, readings)
        began = time.monotonic()
        step()
        # The first step after the readings is slower than the others, so the forecast times the second.
        if state.step == readings + 2:
            stage = f"{_forecast(job, data, time.monotonic() - began)}. First round"
        if state.step >= readings + 2:
            progress(stage, state.step - first, state.round_end - first)
        yield


def _forecast(job: Job, data: TrainingData, seconds: float) -> str:
    """Says how long a fit takes at so many `seconds` a step, and what a quarter of its pieces would do."""
    new, counts = job.new, data.counts

    def minutes(pieces: int | None = None) -> str:
        overhead = _PIECE_OVERHEAD if new.pieces else _TERM_OVERHEAD
        return f"about {math.ceil(overhead * expected_steps(job, data, pieces) * seconds / 60):,} minutes"

    said = f"Training should take {minutes()}"
    if not (fewer := len(new.pieces) // 4):
        return said
    total = counts.sum()
    in_old = total + sum(counts[index] * (len(parts) - 1) for index, parts in new.spellings.items())
    # Pieces are in the order of their merges, so a smaller extension has the first ones.
    kept = {new.spellings[index] for index in new.pieces[:fewer]}
    with_fewer = total + sum(counts[i] * (_fewest(new.spellings[i], kept) - 1) for i in new.pieces[fewer:])
    return (
        f"{said}, for {in_old / total:.2f} times the text in a step. "
        f"With --add {fewer:,} it would be {minutes(fewer)}, for {in_old / with_fewer:.2f} times"
    )


def _fewest(parts: tuple[int, ...], pieces: set[tuple[int, ...]]) -> int:
    """Returns the fewest tokens that spell these old ones, given the spellings of some `pieces`."""
    best = [0]
    for end in range(1, len(parts) + 1):
        best.append(1 + min(best[at] for at in range(end) if at == end - 1 or parts[at:end] in pieces))
    return best[-1]

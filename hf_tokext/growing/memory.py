"""The text that updates learn from: all of it at first, and then a sample that favours the recent."""

import heapq
import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

#: The most characters that are kept. An update learns from them in a few seconds.
CAPACITY = 2_000_000
#: A passage takes the memory of about this many characters besides its own.
_OVERHEAD = 16


class Passage(NamedTuple):
    """`start` is the passage's offset in the stream. The lowest `priority` is dropped first."""

    priority: float
    start: int
    text: str


@dataclass
class Memory:
    """A bounded sample of passages. It depends on their order, but not on how they were batched."""

    heap: list[Passage] = field(default_factory=list)
    seen: int = 0

    def __post_init__(self) -> None:
        self._held = sum(len(passage.text) + _OVERHEAD for passage in self.heap)

    def add(self, text: str) -> None:
        # Gumbel noise makes the highest priorities a weighted random sample. A passage's weight falls by a
        # factor of e for every 2 * CAPACITY characters that follow it.
        noise = -math.log(random.Random(self.seen).expovariate(1) or 1)
        heapq.heappush(self.heap, Passage(self.seen / (2 * CAPACITY) + noise, self.seen, text))
        self.seen += len(text) + _OVERHEAD
        self._held += len(text) + _OVERHEAD
        while self._held > CAPACITY:
            self._held -= len(heapq.heappop(self.heap).text) + _OVERHEAD

    def texts(self, since: int = 0) -> list[str]:
        return [text for start, text in sorted(each[1:] for each in self.heap) if start >= since]

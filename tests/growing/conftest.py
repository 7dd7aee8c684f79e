import random

import pytest


@pytest.fixture(scope="session")
def batch():
    """batch(topic, seed) is documents made of a dozen invented words that only that topic has."""

    def make(topic, seed=0, count=120):
        letters = [chr(0x9000 + 40 * topic + offset) for offset in range(24)]
        words = [letters[place] + letters[place + 1] for place in range(0, 24, 2)]
        draw = random.Random(seed)
        return [" ".join(draw.choices(words, range(12, 0, -1), k=8)) for _ in range(count)]

    return make

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import regex

from hf_tokext.files.reading import CONFIGS
from hf_tokext.learning.words import Limits, WordCounter
from hf_tokext.training.passages import passages, word_pattern
from hf_tokext.training.settings import resolve


def numbered(count):
    return (f"{number:0100}" for number in range(count))


def counted(texts, limits, seed=0):
    counter = WordCounter(limits, seed)
    counter.count(texts, lambda batch: " ".join(batch).split(), None)
    return counter.words, counter.share


def test_a_corpus_that_fits_is_kept_whole():
    assert counted(numbered(100), Limits(10_000, 11_000)) == (Counter(numbered(100)), 1.0)


@pytest.mark.parametrize("limits", [Limits(100_000), Limits(1e9, 110_000)])
def test_a_sample_is_even_and_follows_its_seed(limits):
    words, share = counted(numbered(40_000), limits, 1)
    # Each text is kept at random, so 1,000 of them vary by 3%, and the 100 in a tenth by 10%: the limits are
    # about three standard deviations. The distinct words' limit thins by 15% at a time, hence 850.
    # About 1,000 texts are kept at random, with a standard deviation of 3%, and of 10% in each tenth.
    assert 850 < len(words) < 1100 and share == pytest.approx(len(words) / 40_000, rel=0.1)
    tenths = Counter(int(text) // 4000 for text in words)
    assert len(tenths) == 10 and all(65 < count < 135 for count in tenths.values())
    assert words == counted(numbered(40_000), limits, 1)[0] != counted(numbered(40_000), limits, 2)[0]


def test_repeated_words_cost_nothing():
    assert counted(["the same words " * 9] * 1000, Limits(1e9, 100))[1] == 1


def test_100_mb_of_chinese_with_no_space_or_newline_is_sampled_in_bounded_memory():
    # Random characters, since equal passages are stored once, and would hide a sample that is too large.
    points = np.random.default_rng(0).integers(0x4E00, 0x9FA5, 33_333_333, np.uint16)
    document = points.tobytes().decode("utf-16")
    tracemalloc.start()
    words, share = counted(passages([document], 256), Limits(3e6))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The share follows the random choice of about 4,000 passages. Over 30 seeds it is off by 1.7% at most,
    # and the sample's size by 3.1%.
    assert share == pytest.approx(0.03, rel=0.02)
    assert len("".join(words).encode()) == pytest.approx(3e6, rel=0.04)
    # The counts take about 4 MB just before they are thinned. The rest is one batch of 800,000 characters,
    # as passages, joined and in UTF-8, which does not grow with the corpus. The peak measures 10.2 MB.
    assert peak < 11e6


def test_cutting_loses_nothing():
    draw = random.Random(0)
    presets = [*CONFIGS.glob("languages/*.json"), *CONFIGS.glob("domains/*.json")]
    rules = [resolve(path, None, None, {"vocab_size": 1}).rules for path in presets]
    finders = [regex.compile(word_pattern(each)).findall for each in rules]
    assert len(finders) == 12
    for _ in range(300):
        text = "".join(draw.choices("ab1 \n\r\t_#'-。中あو\u0301\u3000😊\x00", k=draw.randrange(1, 80)))
        parts = list(passages([text], 8))
        assert "".join(parts) == text and all(0 < len(part) <= 8 for part in parts)
        assert all("".join(find(text)) == text for find in finders)

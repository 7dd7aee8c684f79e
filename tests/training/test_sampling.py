import random
import tracemalloc
from collections import Counter

import pytest

from hf_tokext.configs import CONFIGS
from hf_tokext.training.memory_limits import Limits, sample
from hf_tokext.training.passages import passages, word_finder
from hf_tokext.training.settings import resolve


def numbered(count):
    return (f"{number:0100}" for number in range(count))


def test_a_corpus_that_fits_is_kept_whole():
    assert sample(numbered(100), Limits(10_000, 10_000), str.split, 0) == (list(numbered(100)), 1.0)


@pytest.mark.parametrize("limits", [Limits(100_000), Limits(1e9, 100_000)])
def test_a_sample_is_even_ordered_and_follows_its_seed(limits):
    texts, share = sample(numbered(20_000), limits, str.split, 1)
    assert (len(texts), share) == (1000, 0.05) and texts == sorted(texts)
    tenths = Counter(int(text) // 2000 for text in texts)
    assert len(tenths) == 10 and all(70 < count < 130 for count in tenths.values())
    assert texts == sample(numbered(20_000), limits, str.split, 1)[0]
    assert texts != sample(numbered(20_000), limits, str.split, 2)[0]


def test_repeated_words_cost_nothing():
    assert sample(["the same words " * 9] * 1000, Limits(1e9, 100), str.split, 0)[1] == 1


def test_100_mb_of_chinese_with_no_space_or_newline_is_sampled_in_bounded_memory():
    document = "".join(map(chr, range(0x4E00, 0x4E00 + 10_000))) * 3334
    tracemalloc.start()
    share = sample(passages([document], 4096), Limits(3e6), str.split, 0)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6 and share == pytest.approx(0.03, rel=0.02)


def test_cutting_loses_nothing():
    draw = random.Random(0)
    presets = [*CONFIGS.glob("languages/*.json"), *CONFIGS.glob("domains/*.json")]
    rules = [resolve(path, None, None, {"vocab_size": 1}).rules for path in presets]
    finders = [word_finder(each) for each in rules]
    assert len(finders) == 12
    for _ in range(300):
        text = "".join(draw.choices("ab1 \n\r\t_#'-。中あو\u0301\u3000😊\x00", k=draw.randrange(1, 80)))
        parts = list(passages([text], 8))
        assert "".join(parts) == text and all(0 < len(part) <= 8 for part in parts)
        assert all("".join(find(text)) == text for find in finders)

import random
import tracemalloc
from collections import Counter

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
    assert 850 < len(words) < 1100 and share == pytest.approx(len(words) / 40_000, rel=0.1)
    tenths = Counter(int(text) // 4000 for text in words)
    assert len(tenths) == 10 and all(65 < count < 135 for count in tenths.values())
    assert words == counted(numbered(40_000), limits, 1)[0] != counted(numbered(40_000), limits, 2)[0]


def test_repeated_words_cost_nothing():
    assert counted(["the same words " * 9] * 1000, Limits(1e9, 100))[1] == 1


def test_100_mb_of_chinese_with_no_space_or_newline_is_sampled_in_bounded_memory():
    document = "".join(map(chr, range(0x4E00, 0x4E00 + 10_000))) * 3334
    tracemalloc.start()
    share = counted(passages([document], 4096), Limits(3e6))[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The sample takes 2.5 MB. The rest of the 9.6 MB peak is the batch that is being cut into words, whose
    # size does not depend on the corpus.
    assert peak < 11e6
    # Passages are skipped at random, so the share has a standard deviation of 2.8% over seeds.
    assert share == pytest.approx(0.03, rel=3 * 0.028)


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

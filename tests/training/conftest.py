import itertools

import pytest

from hf_tokext import train
from hf_tokext.files.reading import CONFIGS


@pytest.fixture(scope="session")
def sample():
    return [
        line
        for path in sorted((CONFIGS / "samples").iterdir())
        for line in path.read_text("utf-8").splitlines()
    ]


@pytest.fixture
def trained(tmp_path, sample):
    """trained(corpus=the shipped sample, **options) is the tokenizer as AutoTokenizer loads it.

    These tests repeat a line to make its pieces frequent, so the rules of evidence are off unless they ask.
    """
    from transformers import AutoTokenizer

    numbers = itertools.count()

    def run(corpus=None, **options):
        output = tmp_path / f"out{next(numbers)}"
        run.result = train(
            sample if corpus is None else corpus, output, **{"vocab_size": 1400, "evidence": False} | options
        )
        return AutoTokenizer.from_pretrained(output, trust_remote_code=True)

    return run

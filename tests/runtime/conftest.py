import pytest

from hf_tokext import GLMTokenizer, GLMTokenizerFast
from tests.support.tiny import GLM_FAMILIES


@pytest.fixture(params=[GLMTokenizer, GLMTokenizerFast], ids=["exact", "fast"])
def load(request, converted):
    """load(name) is a fresh tokenizer of each class in turn."""
    return lambda name, **options: request.param.from_pretrained(converted(name, "fast"), **options)


@pytest.fixture(params=GLM_FAMILIES)
def tok(request, load):
    return load(request.param)

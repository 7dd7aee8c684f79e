import json

import pytest

from hf_tokext import Router, TokextError, evaluate

TEXT = ["hello world, 你好"]


@pytest.fixture
def ambiguous(shared):
    """ChatGLM2 and ChatGLM3 share this file."""
    return str(shared / "vocab" / "chatglm2-6b" / "tokenizer.model")


def test_one_family_goes_to_the_tokenizers_that_need_it(ambiguous, tiny):
    sources = [tiny("llama"), ambiguous]
    with pytest.raises(TokextError, match=r'tokenizer\.model: .*`family="chatglm3-6b"`'):
        evaluate(sources, TEXT)
    llama, glm = evaluate(sources, TEXT, family="chatglm3-6b")
    assert glm["vocabulary_size"] == 64798 and llama["vocabulary_size"] < 5000


def test_route_takes_a_family_for_a_named_tokenizer(cli, ambiguous, tmp_path):
    corpus, state = tmp_path / "text.txt", tmp_path / "state.json"
    corpus.write_text("hello world")
    run = cli(
        "route", ambiguous, "--corpus", corpus, "--state", state, "--family", f"{ambiguous}=chatglm3-6b"
    )
    assert run.code == 0 and json.loads(run.out)["tokenizer"] == ambiguous
    assert Router.load(state, family="chatglm3-6b").names == [ambiguous]
    with pytest.raises(TokextError, match="other tokenizers"):
        Router.load(state, family="chatglm2-6b")


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("chatglm3-6b", "No tokenizer needs"),
        ({"c": "chatglm3-6b"}, "not among"),
        ({"a": "x"}, "no family 'x'"),
    ],
)
def test_a_family_is_never_ignored(tiny, family, message):
    with pytest.raises(TokextError, match=message):
        Router({"a": tiny("llama"), "b": tiny("llama")}, family=family)

"""Every public function checks its arguments against its annotations."""

import inspect
import json
import pickle

import numpy as np
import pytest

import hf_tokext
from hf_tokext import TokextError
from tests.support.tiny import TEXT

FUNCTIONS = [name for name in hf_tokext.__all__ if name.islower() and name != "add_lora"]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("extend", {"add": "5"}, "add='5': pass a whole number"),
        ("extend", {"add": float("nan")}, "add=nan: pass a whole number"),
        ("extend", {"add": True}, "add=True"),
        ("extend", {"words": [1, 2]}, r"words=\[1, 2\]: pass .*a list whose items are each a string"),
        ("extend", {"words": iter(["a", 2]), "add": 5}, r"words\[1\]=2: pass a string"),
        ("extend", {"boundaries": "lines"}, "choose base, words or phrases"),
        ("extend", {"base": 5}, "base=5: pass a string, a path or a loaded object"),
        ("prune", {"to": 5000.5}, "to=5000.5: pass a whole number"),
        ("prune", {"unused": "no"}, "pass True or False"),
        ("train", {"special_tokens": "<a>"}, "pass a list"),
        ("train", {"sample_mb": float("nan")}, "pass a number"),
    ],
)
def test_a_wrong_type_is_refused_before_anything_is_written(tiny, tmp_path, function, arguments, message):
    base = {} if function == "train" else {"base": tiny("llama")}
    with pytest.raises(TokextError, match=message):
        getattr(hf_tokext, function)(**base | arguments, corpus=TEXT, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", [*FUNCTIONS, "Corpus", "Router", "ArrayEncoder", "DynamicVocabulary"])
def test_every_parameter_is_checked(name):
    function = getattr(hf_tokext, name)
    parameters = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_POSITIONAL]
    required = {p.name: 1 if p.annotation is int else "x" for p in parameters if p.default is p.empty}
    required |= {"method": "crf"} if "method" in required else {}
    for parameter in parameters:
        with pytest.raises(TokextError, match=f"^{parameter.name}=1j: "):
            function(**required | {parameter.name: 1j})


def test_numpys_numbers_are_numbers(tiny, tmp_path):
    assert len(hf_tokext.prune(tiny("llama"), TEXT, tmp_path, remove=np.int64(3)).removed) == 3
    assert json.loads((tmp_path / "hf_tokext.json").read_bytes())["settings"]["remove"] == 3


def test_a_checked_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(hf_tokext.train)) is hf_tokext.train


def test_a_lone_surrogate_is_refused_wherever_python_passes_text(tiny, tmp_path):
    base, text = tiny("byte-bpe"), "cut \ud83d"
    glm = hf_tokext.GLMTokenizer.from_pretrained(tiny("chatglm3-6b"))
    calls = [
        lambda: hf_tokext.show(base, text),
        lambda: hf_tokext.extend(base, output=tmp_path, words=[text]),
        lambda: hf_tokext.Router([base]).encode(text),
        lambda: hf_tokext.DynamicVocabulary(base, max_size=9000).encode(text),
        lambda: hf_tokext.InfillingCollator(glm)([text]),
    ]
    for call in calls:
        with pytest.raises(TokextError, match="holds a lone surrogate"):
            call()

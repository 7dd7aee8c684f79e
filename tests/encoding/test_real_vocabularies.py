import pytest

from hf_tokext import Corpus, encode, extend
from tests.encoding.support import engines, exact_ids, rows
from tests.support.corpora import held_out_files
from tests.support.tiny import GLM_FAMILIES

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("name", [*GLM_FAMILIES, "llama2", "extended", SMOLLM2])
def test_every_engine_equals_the_exact_class_on_every_test_corpus(name, shared, tmp_path):
    source = name if name == SMOLLM2 else shared / "vocab" / name
    if name == "extended":
        chinese = Corpus(shared / "corpus/zh/train.jsonl", max_documents=3000)
        source = extend(shared / "vocab/llama2", chinese, tmp_path / name, add=6000).folder.path
    corpus = Corpus(*held_out_files(shared))
    expected = exact_ids(source, list(corpus))
    assert ("gigatoken" in engines(source)) == (name != SMOLLM2 and "chatglm-6b" not in name)
    for engine in engines(source):
        result = encode(source, corpus, tmp_path / engine, engine=engine, workers=1, chat=False)
        assert list(result.engines) == [engine]
        assert rows(result.path) == expected, engine

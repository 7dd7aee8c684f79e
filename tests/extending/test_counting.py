import numpy as np
import pytest

from hf_tokext import extend
from hf_tokext.formats.encoder import Encoder
from hf_tokext.learning import counting
from hf_tokext.learning.counting import BoundedSum, count
from hf_tokext.learning.symbols import Symbols
from hf_tokext.reading.read import read_vocabulary


@pytest.mark.parametrize("limit", [10**6, 2000])
def test_the_counts_of_shards_add_up_in_any_order(base, mixed, limit):
    symbols, documents = Symbols(read_vocabulary(base)), mixed(1)
    whole, total = count(symbols, documents, limit=limit), BoundedSum(limit)
    for shard in (documents[1::2], documents[::2]):
        total.add(count(symbols, shard, limit=limit))
    assert (whole.share < 1) == (limit == 2000) and 1500 < len(whole.symbols) <= limit
    assert np.array_equal(total.kept().symbols, whole.symbols)


@pytest.mark.parametrize("name", ["llama", "glm-4-9b-chat", "byte-bpe"])
def test_symbols_spell_the_text_and_end_words_where_the_base_does(tiny, name):
    vocabulary = read_vocabulary(tiny(name))
    words = list(map("".join, Symbols(vocabulary).tokens(["play 龘 now"])[0]))
    assert words == (["▁play▁龘▁now"] if name == "llama" else ["play", "Ġé¾ĺ", "Ġnow"])
    ids = [symbol for symbol in Symbols(vocabulary).encode(["play now"]) if symbol >= 0]
    assert [ids] == Encoder(vocabulary).encode(["play now"])


def test_a_corpus_past_the_limit_is_sampled_from_start_to_end(tiny, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "SAMPLE_TOKENS", 5000)
    corpus = mixed(1, 300) + [text.replace("今天", "霹雳") for text in mixed(2, 300)]
    result = extend(tiny("llama"), corpus, tmp_path, add=100)
    assert "霹雳" in result.pieces and any("an even sample" in note for note in result.notes)

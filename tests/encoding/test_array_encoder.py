import itertools
import json
import pickle
from unittest.mock import Mock

import pyarrow as pa
import pytest

from hf_tokext import ArrayEncoder, TokextError, train
from hf_tokext.encoding import array_encoder, chooser, long_documents
from hf_tokext.encoding.engines import MAX_GROWTH_BYTES, WordCache
from hf_tokext.encoding.fallback import NewCharacters, list_engine, token_finder
from tests.encoding.support import documents, engines, exact_ids, offer_first
from tests.support.tiny import GLM_FAMILIES, TEXT

KINDS = [*GLM_FAMILIES, "llama", "byte-bpe"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_engine_gives_the_ids_of_the_exact_class(kind, tiny, texts):
    texts = [*texts, "", " ", "\n"]
    expected = exact_ids(tiny(kind), texts)
    for engine in [None, *engines(tiny(kind))]:
        encoder = ArrayEncoder(tiny(kind), engine=engine)
        assert encoder(texts).to_pylist() == expected, engine
        assert encoder.chooser.name == (engine or engines(tiny(kind))[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("special_tokens", [True, False])
def test_control_tokens_are_parsed_on_request(kind, special_tokens, tiny, texts):
    encoder = ArrayEncoder(tiny(kind), parse_control_tokens=True, special_tokens=special_tokens)
    expected = exact_ids(tiny(kind), texts, split_special_tokens=False, add_special_tokens=special_tokens)
    assert encoder(texts).to_pylist() == expected
    assert expected != exact_ids(tiny(kind), texts, add_special_tokens=special_tokens)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "byte-bpe", "wordpiece", "char", "word"])
def test_trained_vocabularies_with_terms(algorithm, texts, tmp_path):
    options = {"segmenter": "rule"} if algorithm == "word" else {}
    train(
        TEXT,
        tmp_path,
        vocab_size=320 if algorithm == "wordpiece" else 450,
        algorithm=algorithm,
        words=["天气", "article"],
        **options,
    )
    expected = exact_ids(tmp_path, texts)
    for engine in [None, *engines(tmp_path)]:
        assert ArrayEncoder(tmp_path, engine=engine)(texts).to_pylist() == expected, engine


def test_eos_ends_each_text_once(tiny, tmp_path):
    (plain,) = exact_ids(tiny("llama"), ["你好"])
    assert ArrayEncoder(tiny("llama"), eos=True)(["你好"]).to_pylist() == [[*plain, 2]]
    train(TEXT, tmp_path, vocab_size=450, add_eos=True)
    assert ArrayEncoder(tmp_path, eos=True)(["你好"]).to_pylist() == exact_ids(tmp_path, ["你好"])


@pytest.mark.parametrize("kind", ["llama", "chatglm3-6b", "glm-4-9b-chat", "byte-bpe"])
def test_a_long_document_is_cut_without_changing_its_ids(kind, tiny, monkeypatch):
    monkeypatch.setattr(long_documents, "PART_BYTES", 5000)
    monkeypatch.setattr(array_encoder, "PART_BYTES", 5000)
    # So that a document that is not cut is refused.
    monkeypatch.setattr(long_documents, "MAX_WHOLE_BYTES", 30_000)
    texts = ["short", "".join(documents(1, 1500)), "".join(TEXT[5:8]) * 400, "end"]
    assert ArrayEncoder(tiny(kind))(texts).to_pylist() == exact_ids(tiny(kind), texts)


def test_text_that_cannot_be_cut_is_refused(tiny):
    with pytest.raises(TokextError, match=r"over 4 MB. A Unigram"):
        ArrayEncoder(tiny("chatglm-6b"))(["a" * 4_000_001])
    with pytest.raises(TokextError, match="no place to cut"):
        ArrayEncoder(tiny("llama"))([" " * 4_200_000])


def test_it_takes_arrow_arrays_and_can_be_pickled(tiny, texts):
    encoder, expected = ArrayEncoder(tiny("llama"), eos=True), exact_ids(tiny("llama"), texts)
    chunked = pa.chunked_array([texts[:9], texts[9:]])[5:]
    assert pickle.loads(pickle.dumps(encoder))(chunked).to_pylist() == [[*ids, 2] for ids in expected[5:]]
    assert encoder([]).to_pylist() == []


@pytest.mark.parametrize(
    ("texts", "message"), [("one", "not one string"), (["a", None], "None"), (["\ud800"], "valid string")]
)
def test_bad_texts(texts, message, tiny):
    with pytest.raises(TokextError, match=message):
        ArrayEncoder(tiny("llama"))(texts)


def test_an_engine_that_is_not_exact_cannot_be_named(tiny):
    with pytest.raises(TokextError, match="pass one of: sentencepiece, exact"):
        ArrayEncoder(tiny("chatglm-6b"), engine="tokenizers")


def test_an_engine_that_differs_stops_the_work_and_the_next_is_named(tiny, monkeypatch):
    monkeypatch.setattr(chooser, "CHECK_SHARE", 1e9)
    offer_first(monkeypatch, "liar", lambda text: text.replace("too late", ""))
    encoder = ArrayEncoder(tiny("llama"))
    assert encoder(["early"]).to_pylist() == exact_ids(tiny("llama"), ["early"])
    with pytest.raises(TokextError, match=r'liar gave other ids.*`engine="sentencepiece-words"`'):
        encoder(["too late"])


def test_only_text_with_spaces_goes_through_the_word_cache():
    words, whole = (list_engine(lambda batch, n=n: [[n]] * len(batch)) for n in (1, 2))
    cache = WordCache(words, whole, " ", prefix=False)
    assert cache(pa.array(["a b a"], pa.large_string())).to_pylist() == [[1, 1, 1]]
    assert cache(pa.array(["天气" * 20 + " a"], pa.large_string())).to_pylist() == [[2]]


def test_texts_with_a_character_that_two_engines_dispute_are_found():
    first, second = (list_engine(lambda batch, c=c: [[int(c in t)] for t in batch]) for c in "\U00011f04\0")
    find = NewCharacters(first, second)
    texts = pa.array(["é好", "", "好\U00011f04", "😊a", "\U00011f04"], pa.large_string())
    assert find(texts).tolist() == [False, False, True, False, True]
    assert find(texts[3:]).tolist() == [False, True]
    assert not find(texts[:2]).any()


@pytest.mark.parametrize("form", ["<|audio_{}|>", "{}号术语"])
def test_texts_are_found_among_a_hundred_thousand_tokens(form):
    find = token_finder(map(form.format, range(100_000)))
    assert find(pa.array(["a < b", f"x{form.format(99_999)}"], pa.large_string())).tolist() == [False, True]
    assert not find(pa.array(["a < b", ""], pa.large_string())).any()


def test_fastokens_normalizes_as_the_exact_class_does(tiny, texts, tmp_path):
    document = json.loads((tiny("byte-bpe") / "tokenizer.json").read_bytes())
    (source := tmp_path / "tokenizer.json").write_text(json.dumps(document | {"normalizer": {"type": "NFC"}}))
    # The last two compose and reorder only under recent versions of Unicode.
    texts = [*texts, "e\u0301", "\U00011935\U00011930", "a\u1df6\u0334\u0323"]
    encoder = ArrayEncoder(source)
    assert encoder(texts).to_pylist() == ArrayEncoder(source, engine="exact")(texts).to_pylist()
    assert encoder.chooser.name == "fastokens"


def test_an_engine_that_fails_on_the_difficult_texts_never_runs(tiny, monkeypatch):
    offer_first(monkeypatch, "strips", str.strip)
    assert ArrayEncoder(tiny("llama"))([" a "]).to_pylist() == exact_ids(tiny("llama"), [" a "])
    with pytest.raises(TokextError, match='`engine="strips"`: it gives other ids'):
        ArrayEncoder(tiny("llama"), engine="strips")


def test_gigatoken_is_loaded_anew_when_its_cache_has_swollen(tiny, texts, monkeypatch):
    import gigatoken

    encoder = ArrayEncoder(tiny("llama"), engine="gigatoken")
    resident = itertools.count(step=MAX_GROWTH_BYTES // 2 + 1)
    monkeypatch.setattr("hf_tokext.encoding.engines._resident", lambda: next(resident))
    monkeypatch.setattr(gigatoken.Tokenizer, "from_json", load := Mock(wraps=gigatoken.Tokenizer.from_json))
    for _ in range(5):
        assert encoder(texts).to_pylist() == exact_ids(tiny("llama"), texts)
    assert load.call_count == 2

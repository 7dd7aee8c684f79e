import io
import json
import sys
from collections import Counter

import pytest

from hf_tokext import Corpus, TokextError
from hf_tokext.corpus import as_corpus, read_words


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\n\nc\n")
    return tmp_path / "a.txt"


def test_datasets_in_memory_and_on_disk(tmp_path):
    from datasets import Dataset, DatasetDict

    dataset = Dataset.from_dict({"n": [1, 2, 3], "body": ["a", None, "b"]})
    dataset.save_to_disk(tmp_path / "one", num_shards=2)
    splits = DatasetDict(test=dataset.select([0]), train=dataset.select([2]))
    splits.save_to_disk(tmp_path / "splits")
    for source in (dataset, dataset.to_iterable_dataset(), dataset["body"], tmp_path / "one"):
        corpus = Corpus(source)
        assert list(corpus) == ["a", "b"] and corpus.counts[0].skipped == {"without text": 1}
    assert list(Corpus(tmp_path / "splits", tmp_path / "splits/test")) == ["b", "a"]
    with pytest.raises(TokextError, match=r"one of its entries \(test, train\)"):
        Corpus(splits)


def test_files_that_are_left_out_are_not_counted_as_rows(file):
    for name in ("b.docx", "c.png"):
        (file.parent / name).write_bytes(b"other")
    list(corpus := Corpus(file.parent))
    assert (corpus.counts[0].skipped.total(), corpus.counts[0].skipped_rows) == (3, 1)


def test_standard_input(monkeypatch):
    def read(text, **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode()), "ascii"))
        documents = list(Corpus("-", **options))
        assert not sys.stdin.closed
        return documents

    assert read("\ufeff中\r\n\n文") == ["中", "文"]
    assert read("a\nb\n\nc", documents="paragraph") == ["a\nb", "c"]
    assert read('{"body": "a"}\n{"body": "b"}', text_column="body") == ["a", "b"]


def test_strings_are_documents_and_paths_are_files(file):
    assert list(as_corpus(["a.txt", "hello"])) == ["a.txt", "hello"]
    assert list(as_corpus([file, str(file)])) == list("abcabc")
    with pytest.raises(TokextError, match=r"Corpus\(\*names\)"):
        as_corpus([str(file)])


def test_a_default_for_documents_yields_to_the_users_choice(file):
    mine = Corpus(file)
    assert list(as_corpus(mine, documents="file")) == ["a\nb\n\nc\n"]
    assert mine.counts[0].documents == 1 and list(mine) == list("abc")
    assert list(as_corpus(Corpus(file, documents="line"), documents="file")) == list("abc")


def test_a_second_pass_over_a_generator_is_an_error_not_an_empty_corpus():
    corpus = Corpus(text for text in "ab")
    assert list(corpus) == ["a", "b"]
    with pytest.raises(TokextError, match="only once"):
        list(corpus)


def test_the_summary_counts_one_pass_and_holds_no_path(file):
    corpus = Corpus(file, ["中"] * 3, max_documents=2)
    assert list(corpus) == list(corpus) == ["a", "b", "中", "中"]
    summary = corpus.summary()
    assert (summary["documents"], summary["bytes"], summary["sources"][0]["cut_short"]) == (4, 8, True)
    assert "a.txt" not in json.dumps(summary)


@pytest.mark.parametrize("weights", [(1, 1), (1, 3), (9, 0.5)])
def test_weights_are_shares_of_the_bytes_taken_from_all_of_each_corpus(weights):
    large, small = [f"a{n:04}" for n in range(5000)], (f"中{n:07}" for n in range(100))
    corpus = Corpus(large, small, weights=weights)
    documents = list(corpus)
    sizes = Counter()
    for text in documents:
        sizes[text[0]] += len(text.encode())
    assert sizes["a"] / sizes["中"] == pytest.approx(weights[0] / weights[1], rel=0.01)
    assert sizes.total() == pytest.approx(26_000, rel=0.01) == corpus.summary()["bytes"]
    assert max(text for text in documents if text < "b") > "a4990"
    for counts, rows in zip(corpus.counts, (5000, 100), strict=True):
        assert counts.documents - counts.repeats + counts.skipped.total() == rows


def test_without_repeats_the_larger_source_is_thinned_instead():
    corpus = Corpus(["a"] * 100, ["b"] * 10, weights=[2, 1])
    assert Counter(corpus.read(repeats=False)) == {"a": 20, "b": 10}


def test_batches_and_progress(tmp_path):
    (tmp_path / "a.txt").write_text(("x" * 999 + "\n") * 1000)
    calls = []
    batches = list(Corpus(tmp_path, tmp_path).batches(300_000, lambda *call: calls.append(call)))
    assert [len(batch) for batch in batches] == [301] * 6 + [194]
    done = [call[1] for call in calls]
    assert done == sorted(done) and 1.7e6 < done[-1] <= 2e6 and {call[2] for call in calls} == {2_000_000}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "1 in all"),
        ({"weights": [float("nan")]}, "a list whose items are each a number"),
        ({"weights": [0]}, "over 0"),
        ({"encoding": "chinese-ish"}, "no such encoding"),
        ({"encoding": "utf-16"}, "line 1: not utf-16"),
        ({"documents": "page"}, "line, paragraph or file"),
    ],
)
def test_bad_options(file, options, message):
    with pytest.raises(TokextError, match=message):
        list(Corpus(file, **options))


def test_words(tmp_path):
    (tmp_path / "words.csv").write_bytes("\ufeff机器学习\r\n\r\n New York \r\n机器学习".encode())
    assert (
        read_words(tmp_path / "words.csv", column="1")
        == read_words(["机器学习", "New York", ""])
        == ["机器学习", "New York"]
    )
    with pytest.raises(TokextError, match='`words="me/terms"`: No such file'):
        read_words("me/terms")


def test_batches_can_refuse_a_long_document():
    with pytest.raises(TokextError, match=r"row 2: a document of over 1 MB.*skip_bad=True"):
        list(Corpus(["a", "中" * 400_000]).batches(max_bytes=1e6))
    corpus = Corpus(["a", "中" * 400_000], skip_bad=True)
    assert list(corpus.batches(max_bytes=1e6)) == [["a"]]
    assert corpus.counts[0].skipped == {"over 1 MB": 1} and len(list(corpus)) == 2

"""One reader of term lists serves --words and --dictionary."""

import csv
import io
import random
import re

import jieba
import pytest

from hf_tokext import TokextError, load_segmenter
from hf_tokext.corpus import read_words
from hf_tokext.corpus.terms import MAX_TERMS
from hf_tokext.segmentation.loading import read_dictionary


@pytest.fixture
def file(tmp_path):
    def file(text, suffix="txt", encoding="utf-8"):
        (tmp_path / f"terms.{suffix}").write_bytes(text.encode(encoding))
        return tmp_path / f"terms.{suffix}"

    return file


@pytest.mark.parametrize(
    "terms",
    [
        ["metformin", "lemmatization", "term frequency", "perplexity"],
        ["word", "term", "text"],
        ["type 2 diabetes", "vitamin B 12", "Windows 10", "阿司匹林", "苹果 15 Pro", "10,000", "维生素 c"],
        ["vitamin c", "vitamin d", "a, b"],
    ],
)
def test_a_line_is_the_term(file, terms):
    words = read_words(file("\n".join(terms)))
    assert (words, words.notes) == (terms, ())


@pytest.mark.parametrize(
    ("suffix", "text", "counts"),
    [
        ("txt", "版权\t13204281\n字符串 \t 395499\r", {"版权": 13204281, "字符串": 395499}),
        ("txt", "\ufeffword\tcount\r\n版权\t1,204\tn\r\n\t\r\n", {"版权": 1204}),
        ("txt", "# Source: x\n版权\t2\nterm\t3\n版权\t2", {"版权": 4, "term": 3}),
        (
            "txt",
            "Windows 10\t3\n波音 747\t\nvitamin B 12",
            {"Windows 10": 3, "波音 747": 1, "vitamin B 12": 1},
        ),
        ("csv", "版权,2\n专利,3\n合计,5", {"版权": 2, "专利": 3}),
        ("txt", "人工智能 5 n", {"人工智能": 5}),
        (
            "txt",
            "李小福 2 nr\neasy_install 3 eng\n台中\n凱特琳 nz\nEdu Trust认证 2000",
            {"李小福": 2, "easy_install": 3, "台中": 1, "凱特琳": 1, "Edu Trust认证": 2000},
        ),
        ("txt", "".join(f"w{n}x {n}\n" for n in range(100)), {f"w{n}x": n for n in range(100)}),
        ("tsv", '"版权"\t"1.2E+03"\n专利\t12?\n商标\tn/a', {"版权": 1200, "专利": 12, "商标": 1}),
        ("tsv", "维生素 c\n波音 747", {"维生素 c": 1, "波音 747": 1}),
        ("csv", '"人工智能"\n"a, b"', {"人工智能": 1, "a, b": 1}),
        ("csv", "人工智能,一种技术\n算法,步骤", {"人工智能": 1, "算法": 1}),
        ("CSV", "\ufeff词表;;\r\n;;\r\n序号;术语;词频\r\n1;Windows 10;3\r\n;;\r\n", {"Windows 10": 3}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_terms_with_counts_tags_and_other_columns(file, suffix, text, counts):
    assert read_dictionary(file(text, suffix)) == counts
    assert read_words(file(text, suffix)) == list(counts)


def test_jiebas_own_dictionary_is_read_as_jieba_reads_it():
    with jieba.get_dict_file() as dictionary:
        expected, _ = jieba.Tokenizer.gen_pfdict(dictionary)
    assert read_dictionary(dictionary.name).keys() == {word for word, count in expected.items() if count}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("维生素 c\n维生素 d\n辅酶 q", "line 1: cannot tell.*name the file .tsv.*put a tab"),
        ("\n".join(f"Windows{'x' * n} 5" for n in range(21)), "line 1: cannot tell"),
        ("客机\n波音 747\n空客", "line 2: cannot tell"),
        ("版权,5\n专利,3", "line 1: .*name the file .csv"),
        ('"版,权"\t5\n专利\t3', "line 1: .*name the file .csv"),
        ("Report\n\n版权\t2\n专利\t3", "line 1: only this line has no tab"),
        ("1\t版权\n2\t专利", "line 1: the first column holds only numbers"),
        ("a\n" + "b" * 101, "line 2: .*over 100 characters"),
        ("\n \n", "the file is empty"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_line_that_could_mean_two_things_is_refused(file, text, message):
    with pytest.raises(TokextError, match=message):
        read_words(file(text))


@pytest.mark.parametrize("suffix", ["txt", "csv", "tsv"])
def test_every_line_is_returned_whole_counted_or_named(file, suffix):
    rng, outcomes = random.Random(0), set()
    atoms = ["版权", "维生素", "term", "word", "Windows", "frequency", "c", "n", "nz", "5", "747", "#", '"']
    for _ in range(700):
        glue = rng.choice([" ", " ", "", "\t", " \t,"])
        lines = [
            "".join(rng.choice(glue or [""]) + rng.choice(atoms) for _ in range(rng.randint(1, 3))).strip()
            for _ in range(rng.randint(1, 8))
        ]
        text = "\n\n".join(lines)
        if suffix != "txt":
            rows = [line.split("\t") for line in lines]
            csv.writer(out := io.StringIO(), delimiter="," if suffix == "csv" else "\t").writerows(rows)
            text = out.getvalue()
        try:
            words = read_words(file(text, suffix))
        except TokextError as error:
            assert re.search(r"line \d+: |is empty", str(error))
            outcomes.add("named")
            continue
        whole = set(words) & set(lines)
        assert len(whole) + words.altered.total() >= len(lines), text
        assert bool(words.notes) == (words != lines), text
        outcomes.add("counted" if words.notes else "whole")
    assert outcomes == {"named", "counted", "whole"}


def test_a_list_past_the_limit_is_refused_before_it_is_read_through():
    endless = (f"term{number}" for number in range(10**12))
    with pytest.raises(TokextError, match=f"over {MAX_TERMS:,} terms"):
        read_words(endless)


def test_terms_given_in_python_are_never_split():
    assert read_words(["人工智能 5 n"]) == list(read_dictionary(["人工智能 5 n"])) == ["人工智能 5 n"]


def test_other_encodings_and_workbooks_are_named(file):
    with pytest.raises(TokextError, match=r"pass .*encoding=.utf-16"):
        read_words(file("版权\n", encoding="utf-16"))
    assert read_words(file("术语\t释义\r\n版权\t权利\r\n", encoding="utf-16"), encoding="utf-16") == ["版权"]
    with pytest.raises(TokextError, match=r"\.xlsx files are not supported\. Save it as CSV"):
        read_words(file("PK", "xlsx"))


@pytest.mark.parametrize("method", ["rule", "dict", "jieba"])
def test_a_word_with_a_space_comes_out_whole(file, method):
    cut = load_segmenter(method, dictionary=file("Edu Trust认证 2000\n通过 5"))
    assert cut("通过Edu Trust认证 Edu Trust") == ["通过", "Edu Trust认证", " ", "Edu", " ", "Trust"]


def test_segment_counts_the_lines_that_it_shortens(file, cli):
    words = file("通过 5 v\n通过 2 v")
    assert "1 left out as repeats" in cli("segment", words, "--dictionary", words).err

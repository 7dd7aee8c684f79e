"""One reader of term lists serves --words and --dictionary."""

import pytest

from hf_tokext import TokextError, load_segmenter
from hf_tokext.corpus import read_words
from hf_tokext.segmentation.dictionary import read_dictionary


@pytest.fixture
def file(tmp_path):
    def file(text, encoding="utf-8"):
        (tmp_path / "terms.txt").write_bytes(text.encode(encoding))
        return tmp_path / "terms.txt"

    return file


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("版权\t13204281\n字符串 \t 395499\r", {"版权": 13204281, "字符串": 395499}),
        ("\ufeffword\tcount\r\n版权\t1,204\tn\r\n\t\r\n", {"版权": 1204}),
        ("Report\n\n# Source: x\n版权\t2\n专利\t3\nTotal\t5", {"版权": 2, "专利": 3}),
        ('```tsv\n"版权"\t"1.2E+03"\n专利\t12?\n商标\tn/a\n```', {"版权": 1200, "专利": 12, "商标": 1}),
        ('"word","count"\n"Windows 10","3"', {"Windows 10": 3}),
        ("人工智能 5 n", {"人工智能": 5}),
        ("Edu Trust认证 2000", {"Edu Trust认证": 2000}),
        (
            "云计算 5\neasy_install 3 eng\n台中\n凱特琳 nz\nAI 7",
            {"云计算": 5, "easy_install": 3, "台中": 1, "凱特琳": 1, "AI": 7},
        ),
        ("版权,5\n专利;3", {"版权": 5, "专利": 3}),
        (
            "type 2 diabetes\nvitamin B\nbig data\n10,000",
            {"type 2 diabetes": 1, "vitamin B": 1, "big data": 1, "10,000": 1},
        ),
        ("Windows 10\t3\n波音 747\t2\nvitamin B 12", {"Windows 10": 3, "波音 747": 2, "vitamin B 12": 1}),
        ("".join(f"w{n}x {n}\n" for n in range(30)), {f"w{n}x": n for n in range(30)}),
    ],
)
def test_terms_with_counts_and_tags(file, text, counts):
    assert read_dictionary(file(text)) == counts
    assert read_words(file(text)) == list(counts)


def test_a_number_in_a_plain_list_is_part_of_its_term(file):
    terms = ["type 2 diabetes", "vitamin B 12", "Windows 10", "阿司匹林", "苹果 15 Pro"]
    assert read_words(file("\n".join(terms))) == terms
    with pytest.raises(TokextError, match="line 2: cannot tell whether the term is 'vitamin B 12' or"):
        read_dictionary(file("\n".join(terms)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Windows 10\nvitamin B 12", "line 1: cannot tell.*Windows 10<TAB>1"),
        ("客机\n波音 747\n空客", "line 2: cannot tell"),
        ("人工智能 5 n\ntype 2 diabetes", "line 2: cannot tell"),
        ('"版\n权"\t5\n专利\t3', "line 2: .* is not TERM"),
        ("1\t版权\n2\t专利", "line 1: .* is not TERM"),
    ],
)
def test_a_line_that_could_mean_two_things_is_refused(file, text, message):
    with pytest.raises(TokextError, match=message):
        read_words(file(text))


def test_terms_given_in_python_are_never_split():
    assert read_words(["人工智能 5 n"]) == list(read_dictionary(["人工智能 5 n"])) == ["人工智能 5 n"]


def test_utf16_is_named(file):
    with pytest.raises(TokextError, match="pass --encoding utf-16"):
        read_words(file("版权\n", "utf-16"))


@pytest.mark.parametrize("method", ["rule", "dict", "jieba"])
def test_a_word_with_a_space_comes_out_whole(file, method):
    cut = load_segmenter(method, dictionary=file("Edu Trust认证 2000\n通过 5"))
    assert cut("通过Edu Trust认证 Edu Trust") == ["通过", "Edu Trust认证", " ", "Edu", " ", "Trust"]

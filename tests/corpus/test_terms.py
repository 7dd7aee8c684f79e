"""One reader of lists serves --words, --exclude, --token-file and --dictionary."""

import csv
import io
import json
import random
import re

import jieba
import pytest

from hf_tokext import TokextError, extend, load_segmenter, show, train
from hf_tokext.corpus import read_words
from hf_tokext.corpus.terms import MAX_TERMS, read_tokens
from hf_tokext.files.reading import CONFIGS
from hf_tokext.segmentation.loading import read_dictionary

SAMPLE = CONFIGS / "samples/zh.txt"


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
        ("csv", "版权,2\n专利,3", {"版权": 2, "专利": 3}),
        ("txt", "\ufeffword\tcount\r\n版权\t1,204\tn\r\n\t\r\n", {"版权": 1204}),
        ("txt", "# Source: x\n版权\t2\nterm\t3\n版权\t2", {"版权": 4, "term": 3}),
        (
            "txt",
            "Windows 10\t3\n波音 747\t\nvitamin B 12",
            {"Windows 10": 3, "波音 747": 1, "vitamin B 12": 1},
        ),
        ("txt", "人工智能 5 n", {"人工智能": 5}),
        (
            "txt",
            "李小福 2 nr\neasy_install 3 eng\n台中\n凱特琳 nz\nEdu Trust认证 2000",
            {"李小福": 2, "easy_install": 3, "台中": 1, "凱特琳": 1, "Edu Trust认证": 2000},
        ),
        ("txt", "".join(f"w{n}x {n}\n" for n in range(100)), {f"w{n}x": n for n in range(100)}),
        ("CSV", "\ufeff词表;;\r\n;;\r\n序号;术语;词频\r\n1;Windows 10;3\r\n;;\r\n", {"Windows 10": 3}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_terms_with_counts_tags_and_other_columns(file, suffix, text, counts):
    assert read_dictionary(file(text, suffix)) == counts
    assert read_words(file(text, suffix)) == list(counts)


@pytest.mark.parametrize(
    ("suffix", "text", "counts"),
    [
        ("tsv", '"版权"\t"1.2E+03"\n专利\t12?\n商标\tn/a', {"版权": 1200, "专利": 12, "商标": 1}),
        ("tsv", "维生素 c\n波音 747", {"维生素 c": 1, "波音 747": 1}),
        ("csv", '"人工智能"\n"a, b"', {"人工智能": 1, "a, b": 1}),
        ("csv", "人工智能,一种技术\n算法,步骤", {"人工智能": 1, "算法": 1}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_table_with_no_known_header_is_asked_about(file, suffix, text, counts):
    assert read_dictionary(file(text, suffix)) == counts
    with pytest.raises(TokextError, match=r'line 1: which column.*`list_column="1"`'):
        read_words(file(text, suffix))
    assert read_words(file(text, suffix), column="1") == list(counts)


@pytest.mark.parametrize("flag", ["--words", "--exclude"])
@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("序号,名称\r\n1,我们\r\n2,魑魅\r\n", "名称"),
        ("keyword\n我们\n魑魅\n", "keyword"),
        ("名称;词频\n我们;3\n魑魅;2\n", "名称"),
        ("1,我们\n2,魑魅\n", "2"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_the_flag_in_the_question_answers_it(cli, tiny, file, tmp_path, flag, text, answer):
    corpus = [SAMPLE, "--add", 30] if flag == "--exclude" else []
    arguments = ["extend", tiny("llama"), *corpus, flag, file(text, "csv"), "-o", tmp_path / "out"]
    assert f"--list-column {answer}." in cli(*arguments).err
    assert cli(*arguments, "--list-column", answer).code == 0
    assert json.loads((tmp_path / "out/hf_tokext.json").read_bytes())["settings"][flag[2:]] == 2
    assert read_words(file(text, "csv"), column=answer) == ["我们", "魑魅"]


def test_python_is_asked_in_its_own_words(tiny, file, tmp_path):
    words = file("词表\n序号,名称\n1,魑魅", "csv")
    with pytest.raises(TokextError, match='`list_column="词表"`'):
        extend(tiny("llama"), output=tmp_path / "out", words=words)
    assert "魑魅" in extend(tiny("llama"), output=tmp_path / "out", words=words, list_column="名称").pieces
    with pytest.raises(TokextError, match=r"only numbers\. Delete any title"):
        read_words(file("Terms,\n序号,名称\n1,魑魅\n2,魍魉", "csv"))


def test_the_corpus_encoding_is_not_the_lists(cli, tiny, file, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(SAMPLE.read_text("utf-8"), "gb18030")
    flags = ["--encoding", "gb18030", "--add", 30, "--words", file("机器学习"), "-o", tmp_path / "out"]
    assert cli("extend", tiny("llama"), corpus, *flags).code == 0
    assert len(show(tmp_path / "out", "的机器学习")[0].ids) == len(show(tmp_path / "out", "的")[0].ids) + 1


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "<|a|>\tdog\n<|b|>"),
        ("csv", "\ufeffid,Token,about\r\n32000,<|a|>,dog\r\n,,\r\n32001,<|b|>,\r\n"),
        ("tsv", "Codes\t\n\ntoken\tdescription\n<|a|>\tdog\n<|b|>\t\n"),
    ],
)
def test_a_token_file(file, suffix, text):
    assert read_tokens(file(text, suffix)) == {"<|a|>": "dog", "<|b|>": ""}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("32000\t<|a|>\n32001\t<|b|>", 1),
        ("special_token\n<|a|>", 1),
        ('["<|a|>","<|b|>"]', 1),
        ('["<|a|>"]', 1),
        ('[\n  "<|a|>",\n  "<|b|>"\n]', 1),
        ('{"<|a|>":32000}', 1),
        ("<|a|>\n32001", 2),
        ("<|a|>\n<|b|><|c|>", 2),
        ("<|a|>\n<|b|>、<|c|>", 2),
        ("<|a|>\n32001,<|b|>", 2),
    ],
)
def test_a_line_that_is_no_control_token_is_refused(file, text, line):
    with pytest.raises(TokextError, match=f"line {line}: "):
        read_tokens(file(text))


@pytest.mark.parametrize("token", ["32000", "<a>,<b>"])
def test_train_refuses_such_a_control_token_too(tmp_path, token):
    with pytest.raises(TokextError, match="one token"):
        train(SAMPLE, tmp_path, vocab_size=700, special_tokens=[token])


def test_jiebas_own_dictionary_is_read_as_jieba_reads_it():
    with jieba.get_dict_file() as dictionary:
        expected, _ = jieba.Tokenizer.gen_pfdict(dictionary)
    assert read_dictionary(dictionary.name).keys() == {word for word, count in expected.items() if count}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("维生素 c\n维生素 d\n辅酶 q", 'line 1: cannot tell.*`list_column="1"`.*put a tab'),
        ("\n".join(f"Windows{'x' * n} 5" for n in range(21)), "line 1: cannot tell"),
        ("客机\n波音 747\n空客", "line 2: cannot tell"),
        ("版权,5\n专利,3", "line 1: .*name the file .csv"),
        ('"版,权"\t5\n专利\t3', "line 1: .*name the file .csv"),
        ("Report\n\n版权\t2\n专利\t3", "line 1: which column.*'Report' a header"),
        ("1\t版权\n2\t专利", 'line 1: which column.*`list_column="2"`'),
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
            words = read_words(file(text, suffix), column=rng.choice([None, "1"]))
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
    for encoding in ("gb18030", "utf-16-le", "utf-32"):
        with pytest.raises(TokextError, match=r"line \d: not UTF-8\. Save it as UTF-8"):
            read_words(file("版权\n", encoding=encoding))
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        assert read_words(file("\ufeff术语\t释义\r\n版权\t权利\r\n", encoding=encoding)) == ["版权"]
    with pytest.raises(TokextError, match=r"\.xlsx files are not supported\. Save it as CSV"):
        read_words(file("PK", "xlsx"))


@pytest.mark.parametrize("method", ["rule", "dict", "jieba"])
def test_a_word_with_a_space_comes_out_whole(file, method):
    cut = load_segmenter(method, dictionary=file("Edu Trust认证 2000\n通过 5"))
    assert cut("通过Edu Trust认证 Edu Trust") == ["通过", "Edu Trust认证", " ", "Edu", " ", "Trust"]


def test_segment_counts_the_lines_that_it_shortens(file, cli):
    words = file("通过 5 v\n通过 2 v")
    assert "1 left out as repeats" in cli("segment", words, "--dictionary", words).err

import pytest

from hf_tokext import TokextError, load_segmenter
from hf_tokext.segmentation.labelled import agreement, read_labelled, word_scores
from hf_tokext.segmentation.loading import read_dictionary

REST = "\t_" * 8
CONLLU = [
    "# text = 我们看书",
    *(f"{index}\t{form}{REST}" for index, form in (("1", "我们"), ("2", "看"), ("2.1", "空"), ("3", "#"))),
    "",
    *(f"{index}\t{form}{REST}" for index, form in (("1-2", "du"), ("1", "de"), ("2", "le"), ("3", "pain"))),
]


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "file.txt").write_bytes(text.encode(encoding))
        return tmp_path / "file.txt"

    return write


def test_conllu_gives_the_words_that_the_text_spells(file):
    assert read_labelled(file("\r\n".join(CONLLU))) == [(2, ["我们", "看", "#"]), (7, ["du", "pain"])]


def test_any_whitespace_separates_words_in_a_file_from_windows(file):
    text = "我们  看\u3000书\r\n\r\n# 号\t码 \r\n"
    expected = [(1, ["我们", "看", "书"]), (3, ["#", "号", "码"])]
    assert read_labelled(file("\ufeff" + text)) == expected
    assert read_labelled(file(text, "gb18030"), encoding="gb18030") == expected
    with pytest.raises(TokextError, match="line 1: not UTF-8"):
        read_labelled(file(text, "gb18030"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n\n", "no text"),
        ("我们看书\n他人的意见\n", "no word boundaries"),
        ("我们今天研究生命的起源" * 3 + " DNA\n", "no word boundaries"),
        ("我们/r 看/v 书/n\n", "carry tags"),
        ("我 B\n们 E\n", "a character and its tag"),
        ('{"text": "我们 看 书"}\n', "JSON lines"),
        (f"1\t我们{REST}\n2 看 _ _\n", "line 2: not a CoNLL-U row"),
    ],
)
def test_text_that_is_not_labelled_is_refused(file, text, message):
    with pytest.raises(TokextError, match=message):
        read_labelled(file(text))


def test_a_dictionary_in_jiebas_format(file):
    text = "\ufeff云计算 5\r\n\r\n创新办\t3\ti\n凱特琳 nz\nC++\n10,000\n台中 7\n云计算 2\n"
    expected = {"云计算": 7, "创新办": 3, "凱特琳": 1, "C++": 1, "10,000": 1, "台中": 7}
    assert read_dictionary(file(text)) == expected


@pytest.mark.parametrize("text", ["书" * 101, "\n"])
def test_a_dictionary_that_holds_no_words_is_refused(file, text):
    with pytest.raises(TokextError, match=r"on each line"):
        read_dictionary(file(text))
    with pytest.raises(TokextError, match="is no word"):
        read_dictionary([text])


def test_scores_count_whole_words():
    scores = word_scores(
        [["我们", "看", "书"], ["好"]], [["我们", " ", "看书"], ["好"]], {"我们", "看"}.__contains__
    )
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((200 / 3, 50, 400 / 7))
    assert (scores.words, scores.unseen, scores.unseen_recall) == (4, 2, 50)
    assert agreement([set()], [set()]).f1 == 0


@pytest.mark.parametrize("method", ["dict", "hmm", "crf"])
def test_a_trained_model_keeps_a_word_with_a_space_whole(trained, method):
    words = load_segmenter(trained(method).path, dictionary=["Edu Trust认证"])("我们Edu Trust认证")
    assert words[-1] == "Edu Trust认证"
    assert word_scores([["Edu", "认证", "书"]], [["Edu 认证", "书"]], bool).precision == 50

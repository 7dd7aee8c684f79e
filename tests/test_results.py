"""A result prints as its summary and stands for its path, and an error names keywords or flags."""

import pickle
import random
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import pytest

import hf_tokext
from hf_tokext import TokextError
from hf_tokext.text import whole_characters
from tests.support.tiny import TEXT

LEARNING = {"evidence": False}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("\n".join(TEXT), "utf-8")
    return "corpus.txt"


@pytest.mark.parametrize(
    ("name", "reads", "options", "flags"),
    [
        ("convert", False, {}, []),
        ("edit", False, {"tokens": ["<think>"]}, ["--token", "<think>"]),
        ("extend", True, {"add": 5, **LEARNING}, ["--add", 5, "--no-evidence"]),
        ("prune", True, {"remove": 3}, ["--remove", 3]),
        ("encode", True, {"pack": 8}, ["--pack", 8]),
    ],
)
def test_a_result_prints_as_its_command_does(cli, tiny, corpus, name, reads, options, flags):
    sources = [tiny("llama"), *[corpus] * reads]
    result = getattr(hf_tokext, name)(*sources, "python", **options)
    printed = cli(name, *sources, "-o", "shell", *flags).out.replace("shell", "python").splitlines()
    assert str(result).splitlines() == [line for line in printed if not line.startswith("Read ")]
    assert repr(result) == str(result)
    assert Path(result) == result.path == Path("python")


def test_a_result_is_taken_for_its_path(tiny, corpus):
    base = hf_tokext.convert(tiny("llama"), "base")
    extended = hf_tokext.extend(base, corpus, "extended", add=5, **LEARNING)
    assert hf_tokext.check(extended).ok
    assert hf_tokext.diff(base, extended).names == ("base", "extended")
    assert [row["tokenizer"] for row in hf_tokext.evaluate([base, extended], corpus)] == ["base", "extended"]
    assert hf_tokext.Router({"new": extended}).names == ["new"]
    with pytest.raises(TokextError, match=r"^base: already holds"):
        hf_tokext.convert(extended, base)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.titles = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.titles += dict(attrs).get("title", "").split()

    def handle_data(self, data):
        self.text += data


def test_show_draws_text_as_text(tiny):
    shown = hf_tokext.show(tiny("byte-bpe"), "<script>$a$龘")
    page = Page(shown._repr_html_())
    assert page.text.startswith("<script>$a$龘3") and "script" not in page.tags
    assert page.titles == list(map(str, shown[0].ids))


def test_diff_draws_text_as_text(tiny, tmp_path):
    edited = hf_tokext.edit(tiny("byte-bpe"), tmp_path, tokens=["<script>"])
    page = Page(hf_tokext.diff(tiny("byte-bpe"), edited)._repr_html_())
    assert page.text.startswith("extends") and "<script>" in page.text
    assert "span" in page.tags and "script" not in page.tags


@pytest.mark.parametrize("seed", range(20))
def test_pieces_that_cut_characters_join_to_the_text(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("ab龘请😊é", k=6))
    data = text.encode()
    cuts = [0, *sorted(chance.sample(range(1, len(data)), len(data) // 2)), len(data)]
    pieces = [data[a:b].decode(errors="backslashreplace") for a, b in pairwise(cuts)]
    texts, counts = zip(*whole_characters(pieces), strict=True)
    assert "".join(texts) == text and sum(counts) == len(pieces)


def test_bytes_that_spell_nothing_stay_apart():
    assert whole_characters(["<0xE8>", "a", "<0xAF>"]) == [("<0xE8>", 1), ("a", 1), ("<0xAF>", 1)]


def test_progress_true_shows_a_bar(tiny, corpus, capsys):
    hf_tokext.prune(tiny("llama"), corpus, "quiet", remove=3)
    assert capsys.readouterr() == ("", "")
    hf_tokext.prune(tiny("llama"), corpus, "loud", remove=3, progress=True)
    printed = capsys.readouterr()
    assert "Writing and checking" in printed.err and not printed.out


def test_an_error_names_the_keyword_in_python_and_the_flag_in_a_shell(cli, tiny, corpus):
    hf_tokext.convert(tiny("llama"), "out")
    with pytest.raises(TokextError, match="Pass `overwrite=True` to") as caught:
        hf_tokext.convert(tiny("llama"), "out")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert "Pass --overwrite to" in cli("convert", tiny("llama"), "-o", "out").err
    assert "--max-documents" in cli("train", corpus, "-o", "new", "--max-documents", 0).err


def test_an_error_of_a_lazy_result_names_the_keyword(tiny, corpus):
    with pytest.raises(TokextError, match="`family`: other is not among"):
        list(hf_tokext.route([tiny("llama")], corpus, family={"other": "qwen"}))

"""A command that encodes a document whole refuses one past the limit, and the others take it in parts."""

import pytest

from hf_tokext import Corpus, TokextError, show
from hf_tokext.learning.evidence import Evidence
from hf_tokext.progress import silent
from hf_tokext.tuning.search import Search

LONG = "hello world " * 900_000


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "long.txt"
    path.write_text(f"hello\n{LONG}\n")
    return path


@pytest.mark.parametrize(
    "line",
    [
        "evaluate T --corpus LONG",
        "route T --corpus LONG",
        "extend T c.txt --add 5 --eval LONG -o out",
        "extend T c.txt --add 5 --protect LONG -o out",
        "prune T c.txt --remove 5 --eval LONG -o out",
        "grow T c.txt --max-size 600 --state s.json --protect LONG -o out",
    ],
)
def test_a_document_past_the_limit_is_refused(cli, tiny, long_file, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.txt").write_text("你好世界\n" * 20, "utf-8")
    run = cli(*({"T": tiny("llama"), "LONG": long_file}.get(word, word) for word in line.split()))
    assert run.code == 1 and "long.txt, line 2" in run.err and "10 MB" in run.err


def test_show_refuses_it_too(tiny):
    with pytest.raises(TokextError, match="10 MB"):
        show(tiny("llama"), LONG)


def test_tune_holds_out_no_long_document_whole():
    search = Search(
        Corpus([LONG[:900_000]] * 20), "transformer", 768, {}, (None, None), Evidence(False), silent
    )
    assert max(map(len, search._held_out)) <= 400_000

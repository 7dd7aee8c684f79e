"""Arguments that could be read in two ways."""

import json

import pytest

from hf_tokext.cli import app
from tests.support.tiny import TEXT


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXT))
    return tmp_path / "a.txt"


@pytest.mark.parametrize(
    ("line", "corpora"),
    [
        ("evaluate T --corpus a b", "a b"),
        ("evaluate T U --corpus=a b --seeds 1 --corpus c - --json", "a b c -"),
        ("evaluate --corpus a T U", "a"),
        ("route T U --corpus a b", "a b"),
        ("adapt M T --corpus a b -o out", "a b"),
        ("adapt M --corpus a T -o out", "a"),
        ("export M -o x.gguf --corpus a b", "a b"),
    ],
)
def test_every_command_reads_a_list_of_corpora_alike(line, corpora):
    name, *words = line.split()
    context = app.get_command(None, name).make_context(name, words)
    assert list(context.params["corpus"]) == corpora.split()


def test_evaluate_takes_two_corpora(cli, tiny, corpus):
    results = json.loads(cli("evaluate", tiny("llama"), "--corpus", corpus, corpus.parent, "--json").out)
    assert [result["corpus"] for result in results] == [str(corpus), str(corpus.parent)]


def test_show_takes_no_second_tokenizer_for_a_text(cli, tiny):
    run = cli("show", tiny("llama"), tiny("byte-bpe"), "text")
    assert run.code and "is a tokenizer" in run.err
    assert not cli("show", tiny("llama"), tiny("byte-bpe")).code


def test_an_empty_state_file_is_a_new_state(cli, tiny, corpus, tmp_path):
    for name, arguments in {
        "grow": [tiny("llama"), corpus, "--max-size", 5000, "-o", tmp_path / "out"],
        "route": [tiny("llama"), tiny("byte-bpe"), "--corpus", corpus],
    }.items():
        (tmp_path / name).touch()
        run = cli(name, *arguments, "--state", tmp_path / name)
        assert not run.code, run.err
        assert (tmp_path / name).stat().st_size


@pytest.mark.parametrize("command", ["train", "extend"])
def test_a_million_terms_are_refused_with_the_limit(cli, tiny, corpus, tmp_path, command):
    (tmp_path / "terms.txt").write_text("\n".join(f"t{number}" for number in range(1_000_000)))
    first = [corpus, "--vocab-size", 1000] if command == "train" else [tiny("llama")]
    run = cli(command, *first, "--words", tmp_path / "terms.txt", "-o", tmp_path / "out")
    assert "over 100,000 terms, which is the limit" in run.err

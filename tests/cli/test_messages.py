"""Bad surroundings and wrong types give one line, and advice works when it is followed."""

import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import hf_tokext
from hf_tokext import TokextError, check, convert, show
from tests.loopback_hub import loopback_hub
from tests.support.folders import lose_merges_on_writing

MAIN = [sys.executable, "-c", "from hf_tokext.cli import main; main()"]
needs_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@needs_full_disk
def test_a_full_disk_and_a_closed_pipe_leave_no_traceback_at_exit(tiny):
    with open("/dev/full", "w") as full:
        run = subprocess.run([*MAIN, "vocab", tiny("llama")], stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1 and run.stderr.count("\n") == 1 and "No space left" in run.stderr
    reader, pipe = os.pipe()
    os.close(reader)
    run = subprocess.run([*MAIN, "vocab", tiny("llama")], stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert (run.returncode, run.stderr) == (1, b"")


@needs_full_disk
@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "show T hi",
        "check T",
        "convert T -o out",
        "route T --corpus c.txt",
        "segment c.txt --method rule",
    ],
)
def test_every_command_names_a_full_standard_output(cli, converted, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.txt").write_text("hello world\n" * 2000)
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        run = cli(*(converted("llama") if word == "T" else word for word in line.split()))
    assert run.code == 1 and run.err.startswith("error: standard output: No space left")


@pytest.mark.parametrize("bad", ["loop", "loop/x/y", "~nobody-here/x", "/" + "x" * 300])
@pytest.mark.parametrize(
    "line",
    [
        "vocab BAD",
        "check BAD",
        "push BAD me/tok --dry-run",
        "merge T BAD -o out",
        "extend T BAD --add 5 -o out",
        "extend T c.txt --add 5 --words BAD -o out",
        "extend T c.txt --add 5 --protect BAD -o out",
        "train c.txt --language BAD -o out",
        "evaluate T --corpus c.txt --gold BAD",
        "evaluate T --corpus c.txt --parallel BAD --parallel c.txt",
        "segment c.txt --dictionary BAD",
        "train-segmenter BAD -o out --method hmm",
    ],
)
def test_an_input_path_that_leads_nowhere(cli, converted, tmp_path, monkeypatch, line, bad):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    (tmp_path / "c.txt").write_text("hello world\n")
    run = cli(*({"T": converted("llama"), "BAD": bad}.get(word, word) for word in line.split()))
    assert run.code == 1 and run.err.count("\n") == 1 and bad[:100] in run.err


def test_a_tilde_is_the_home_folder(converted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(converted("llama"), tmp_path / "tok")
    (tmp_path / "mine.json").write_text('{"algorithm": "char", "vocab_size": 290}')
    assert check("~/tok").ok
    assert hf_tokext.train(["ab", "bc"], tmp_path / "out", language="~/mine.json").size < 300
    with loopback_hub(tmp_path):
        assert "tokenizer.model" in hf_tokext.push("~/tok", "me/tok", dry_run=True).added


@pytest.mark.parametrize(
    "texts", [[1, 2, 3], np.arange(3), 5, None, b"hi", [b"hi"], [["a"]], [[1.5]], "\udcff"]
)
def test_show_refuses_what_is_neither_text_nor_ids(tiny, texts):
    with pytest.raises(TokextError, match=r"each a whole number|UTF-8"):
        show(tiny("llama"), texts)


def test_show_takes_arrays_of_ids(tiny):
    assert show(tiny("llama"), np.array([[5, 6]])) == show(tiny("llama"), [[5, 6]])


@pytest.mark.parametrize("name", ["vocab", "check", "ArrayEncoder"])
@pytest.mark.parametrize("source", [None, ["a"], b"a"])
def test_a_tokenizer_of_the_wrong_type(name, source):
    with pytest.raises(TokextError, match="pass a string, a path"):
        getattr(hf_tokext, name)(source)


def test_the_advice_for_a_folder_that_was_not_written_works(cli, tiny, tmp_path, monkeypatch):
    lose_merges_on_writing(monkeypatch)
    command = ["convert", tiny("llama"), "-o", tmp_path / "out"]
    advice = cli(*command).err.split("Convert the source with ")[1].partition(",")[0]
    assert cli(*command, *advice.split()).code == 0
    loaded = hf_tokext.GLMTokenizer.from_pretrained(tmp_path / "out")
    assert loaded.encode("hello world", add_special_tokens=False) == show(tiny("llama"), "hello world")[0].ids


@pytest.mark.parametrize("where", ["my folder", "me/tok"])
def test_the_advice_of_check_works(cli, tiny, tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    convert(tiny("chatglm3-6b"), "my folder")
    os.remove("my folder/tokenizer.json")
    with loopback_hub(tmp_path) as hub:
        hub.add("me/tok", {path.name: path.read_bytes() for path in (tmp_path / "my folder").iterdir()})
        report = cli("check", where, "--family", "chatglm3-6b").out
        advice = shlex.split(report.split("Run: hf-tokext ")[1].splitlines()[0])
        assert cli(*advice).code == 0
    output = advice[advice.index("-o") + 1]
    assert check(output).ok and show(output, "hi") == show(tiny("chatglm3-6b"), "hi")


def test_one_value_where_a_list_belongs_is_not_read_letter_by_letter(tiny, tmp_path):
    router = hf_tokext.Router(tiny("llama"))
    for call, message in [
        (lambda: router.encode_batch("abc"), "list of strings"),
        (lambda: router.encode(["abc"]), "list of strings"),
        (lambda: router.feedback("abc", router.names[0], [1, 2]), "no number of tokens"),
        (lambda: hf_tokext.evaluate(tiny("llama"), ["abc"], parallel="en.txt"), "pass a list"),
        (lambda: hf_tokext.evaluate({tiny("llama")}, ["abc"]), "not set"),
        (lambda: hf_tokext.tune(["abc"], tmp_path, algorithms="bpe"), "pass a list"),
        (lambda: hf_tokext.tune(["abc"], tmp_path, sizes=400), "pass a list"),
        (lambda: hf_tokext.train(["abc"], tmp_path, language=["zh", "en"]), "pass a string or a path"),
        (lambda: hf_tokext.push(router, "me/tok"), "pass a string or a path"),
    ]:
        with pytest.raises(TokextError, match=message):
            call()
    with pytest.raises(TypeError, match="list of texts"):
        hf_tokext.load_segmenter("rule").cut("abc")

import io
import json
import runpy
import sys
from pathlib import Path

import pytest

from hf_tokext.files.reading import CONFIGS
from tests.loopback_hub import loopback_hub

SAMPLES = CONFIGS / "samples"
SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_flags_reach_the_trainer_and_the_summary_tells_all(cli, tmp_path):
    (odd := tmp_path / "odd\x1b[2J.jsonl").write_text('{"body": "abc"}\n{"body": null}\nbroken\n' * 99)
    (tmp_path / "words.txt").write_text("Zorkmid")
    flags = "--vocab-size 1200 --language zh --split-digits --reserve 2 --sample-mb 0.01 --seed 7 --skip-bad"
    flags += " --weight 9 --weight 1 --special-token eos=<|end|> --add-eos --algorithm byte-bpe --no-evidence"
    run = cli(
        "train", SAMPLES, odd, "-o", tmp_path / "out", "--words", tmp_path / "words.txt", *flags.split()
    )
    assert (run.code, run.err) == (0, "")
    assert "odd\\x1b[2J.jsonl" in run.out and "left out: 99 without text, 99 broken JSON" in run.out
    assert "drawn from all of it with seed 7" in run.out and "1,200 tokens" in run.out
    record = (tmp_path / "out/hf_tokext.json").read_text("utf-8")
    settings = json.loads(record)["settings"]
    assert settings.items() >= {"reserve": 2, "words": 1, "add_eos": True, "split_digits": True}.items()
    assert settings["rules"] and str(tmp_path) not in record


def test_an_existing_tokenizer_is_refused_before_the_corpus_is_read(cli, tmp_path):
    arguments = ["-o", tmp_path / "out", "--vocab-size", 400]
    assert cli("train", SAMPLES, *arguments).code == 0
    (tmp_path / "bad.jsonl").write_text("broken")
    assert "--overwrite" in cli("train", tmp_path / "bad.jsonl", *arguments).err
    before = (tmp_path / "out/tokenizer.model").read_bytes()
    assert "bad.jsonl, line 1" in cli("train", tmp_path / "bad.jsonl", *arguments, "--overwrite").err
    assert (tmp_path / "out/tokenizer.model").read_bytes() == before


def test_the_bar_shows_on_a_terminal(monkeypatch, capsys):
    from hf_tokext.cli.terminal import progress_bar

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress_bar() as progress:
        progress("Waiting", 0, None)
        progress("Reading [red]", 1, 4)
    assert "Reading [red]" in terminal.getvalue() and "25%" in terminal.getvalue()
    assert capsys.readouterr().out == ""


def test_the_quickstart(script, tmp_path):
    lines = script("quickstart.py", tmp_path).splitlines()
    texts, decoded = ([line[9:] for line in lines if line.startswith(word)] for word in ("text  ", "decoded"))
    assert len(texts) == 3 and texts == decoded
    assert any("<n> <|blank_4|>" in line and line.endswith("[gMASK] <sop>") for line in lines)
    assert "extended" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")
def test_the_recipes_go_from_a_hub_dataset_to_a_hub_repo(script, sample, tmp_path):
    with loopback_hub(tmp_path) as hub:
        rows = "".join(json.dumps({"text": text}) + "\n" for text in [*sample, "short"])
        hub.add("datasets/me/text", {"train.jsonl": rows.encode()})
        out = script("train_from_datasets.py", "me/text", "--vocab-size", 1000, "-o", tmp_path / "out")
        assert f"1,000 tokens, from {len(sample) - 20} documents" in out
        assert "','" in script("push_to_hub.py", tmp_path / "out", "me/tok").splitlines()[-1]
        assert hub.repos["me/tok"].private


@pytest.mark.parametrize(
    "line",
    [
        "train --language en -o en --vocab-size 400",
        "train --preset chatml -o chatml --vocab-size 400",
        "tune --domain legal -o legal --algorithm bpe --size 400",
    ],
)
def test_a_presets_name_is_not_taken_for_the_folder_of_that_name(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    assert [cli(*line.split(), SAMPLES / "en.txt", "--overwrite").code for _ in range(2)] == [0, 0]

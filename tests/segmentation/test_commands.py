import io
import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from hf_tokext.runtime.segmenters import storage
from hf_tokext.segmentation.neural import train_neural
from hf_tokext.segmentation.segment import segment
from hf_tokext.segmentation.train import train_segmenter


@pytest.mark.parametrize("method", ["dict", "hmm", "crf", "neural"])
def test_the_stored_model_has_learned_and_scores_as_reported(method, trained, labelled):
    result = trained(method)
    assert result.scores.f1 > 85
    assert segment(model=result.path, gold=labelled / "dev.txt").scores == result.scores
    assert json.loads((result.path / "training.json").read_bytes())["scores"]["f1"] == result.scores.f1
    with np.load(result.path / "segmenter.npz", allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())


def test_neural_keeps_its_best_checkpoint_and_draws_its_curves(trained):
    result = trained("neural")
    assert result.scores.f1 == max(epoch.f1 for epoch in result.curves)
    assert result.curves[-1].loss < result.curves[0].loss
    assert "training loss" in ElementTree.parse(result.path / "curves.svg").getroot().itertext()

    offered = []
    best, _ = train_neural(
        [["我们", "看"]] * 3,
        lambda each: offered.append(each) or [1, 9, 2][len(offered) - 1],
        3,
        0,
        lambda *_: None,
    )
    assert best is offered[1]


def test_neural_without_dev_holds_sentences_out_and_repeats(labelled, tmp_path):
    results = [
        train_segmenter(labelled / "train.txt", tmp_path / name, method="neural", epochs=1) for name in "ab"
    ]
    assert (results[0].sentences, results[0].held_out) == (190, 10)
    assert (tmp_path / "a/segmenter.npz").read_bytes() == (tmp_path / "b/segmenter.npz").read_bytes()


def test_a_crf_without_jieba_needs_no_package_and_keeps_its_dictionary(labelled, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    train_segmenter(labelled / "train.txt", tmp_path, method="crf", jieba=False, dictionary=["看书"])
    monkeypatch.setitem(sys.modules, "pycrfsuite", None)
    assert list(segment(["我们今天看书。"], model=tmp_path)) == [["我们", "今天", "看书", "。"]]


def test_one_line_comes_out_for_each_line_that_goes_in(cli, trained, tmp_path, monkeypatch):
    text = "\n我们今天看书。\r\n  \n\n他  也看书\n\n"
    (tmp_path / "text.txt").write_bytes(text.encode())
    expected = "\n我们 今天 看 书 。\n\n\n他 也 看 书\n\n"
    assert cli("segment", tmp_path / "text.txt", "--model", trained("crf").path).out == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    rows = cli("segment", "-", "--method", "dict", "--model", trained("dict").path, "--json").out.splitlines()
    assert len(rows) == 6
    assert json.loads(rows[4]) == {
        "words": ["他", "  ", "也", "看", "书"],
        "offsets": [[0, 1], [1, 3], [3, 4], [4, 5], [5, 6]],
    }


def test_gold_is_scored_with_its_text_or_alone(cli, tmp_path):
    for name, text in (("gold", "我们 看 新书\n"), ("text", "我们看新书\n"), ("words", "我们\n看\n")):
        (tmp_path / name).write_text(text, "utf-8")
    flags = ("--gold", tmp_path / "gold", "--dictionary", tmp_path / "words")
    expected = "F1 57.14, precision 50.00, recall 66.67 on 3 words; recall 0.00 on the 1 unseen ones.\n"
    assert cli("segment", tmp_path / "text", *flags).out == cli("segment", *flags).out == expected
    assert json.loads(cli("segment", *flags, "--json").out)["precision"] == 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("我们看报\n好书\n", "line 1: spells '我们看书' where the text has '我们看报'"),
        ("我们看书\n", "has 2 sentences, and the text has 1"),
        ("我们看书\n好书\n再来\n", "the text has more"),
        ("我们 看 书\n好 书\n", "give the answers away"),
    ],
)
def test_a_gold_file_must_spell_its_text(cli, tmp_path, text, message):
    (tmp_path / "gold").write_text("我们 看 书\n好 书\n", "utf-8")
    (tmp_path / "text").write_text(text, "utf-8")
    run = cli("segment", tmp_path / "text", "--method", "rule", "--gold", tmp_path / "gold")
    assert (run.code, run.out) == (1, "")
    assert message in run.err


def test_a_wrong_or_damaged_model_is_refused(cli, trained, labelled, tmp_path, monkeypatch):
    def error(*flags):
        return cli("segment", labelled / "dev.txt", *flags).err

    hmm = trained("hmm")
    assert "a model for hmm, not for crf" in error("--method", "crf", "--model", hmm.path)
    assert "crf needs a model" in error("--method", "crf")
    assert "no segmenter was named" in error()
    assert "hmm has no --matching" in error("--model", hmm.path, "--matching", "backward")
    assert "holds no segmenter.npz" in error("--model", tmp_path)
    data = (hmm.path / "segmenter.npz").read_bytes()
    pickled = io.BytesIO()
    np.savez(pickled, header=np.array([{}], object))
    for damaged in (data[:-40], data[:100] + b"x" * 9 + data[109:], b"text", pickled.getvalue()):
        (tmp_path / "segmenter.npz").write_bytes(damaged)
        assert "damaged" in error("--model", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "SEGMENTER_FORMAT", 2)
        (tmp_path / "segmenter.npz").write_bytes(storage.segmenter_bytes(hmm.segmenter))
    assert "has format 2" in error("--model", tmp_path)


def test_a_missing_extra_gives_its_install_line(cli, trained, labelled, tmp_path, monkeypatch):
    crf, text = trained("crf").path, labelled / "dev.txt"
    for name in ("rjieba", "pycrfsuite"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "'hf-tokext[jieba]'" in cli("segment", text, "--method", "jieba").err
    assert "'hf-tokext[jieba]'" in cli("segment", text, "--model", crf).err
    assert "'hf-tokext[crf]'" in cli("train-segmenter", text, "-o", tmp_path, "--method", "crf").err


def test_a_model_survives_bad_text_and_is_replaced_only_when_asked(cli, trained, labelled, tmp_path):
    folder = shutil.copytree(trained("neural").path, tmp_path / "model")
    before = (folder / "segmenter.npz").read_bytes()
    (tmp_path / "raw").write_text("我们看书\n", "utf-8")
    flags = ("-o", folder, "--method", "hmm")
    assert "--overwrite" in cli("train-segmenter", labelled / "train.txt", *flags).err
    assert "no word boundaries" in cli("train-segmenter", tmp_path / "raw", *flags, "--overwrite").err
    assert (folder / "segmenter.npz").read_bytes() == before
    run = cli("train-segmenter", labelled / "train.txt", *flags, "--overwrite", "--dev", labelled / "dev.txt")
    assert f"F1 {trained('hmm').scores.f1:.2f}" in run.out
    assert not (folder / "curves.svg").exists()


@pytest.mark.parametrize(("method", "target"), [("dict", 81), ("hmm", 84.1)])
def test_the_quick_methods_reach_their_targets_on_the_treebank(shared, tmp_path, method, target):
    data = shared / "corpus" / "segmentation"
    assert (
        train_segmenter(data / "train.txt", tmp_path, method=method, dev=data / "test.txt").scores.f1
        >= target
    )


def test_words_that_go_to_a_file_are_utf8_in_any_locale():
    command = [
        sys.executable,
        "-c",
        "from hf_tokext.cli import main; main()",
        "segment",
        "-",
        "--method",
        "rule",
    ]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert subprocess.check_output(command, input="你好ab".encode(), env=environment) == "你好 ab\n".encode()

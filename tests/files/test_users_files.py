"""No command removes or replaces one of its inputs, or a file that we did not write."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import hf_tokext as tokext
from hf_tokext import TokextError
from hf_tokext.checkpoints.files import TOKENIZER_FILES
from tests.files.commands import COMMANDS, plant, tree

MINE = b"This is mine.\n"
#: These names are a tokenizer's or a model's own, so --overwrite replaces them whatever they hold.
BY_NAME = ("tokenizer", "added_tokens.json", "special_tokens_map", "chat_template", "model", "segmenter.npz")
OTHER_NAMES = [
    *TOKENIZER_FILES,
    *["curves.svg", "training.json", "LICENSE", "train.py", "config.json", "generation_config.json"],
    *["manifest.json", "tokens.bin", "part-00000-abc.snappy.parquet", ".unfinished/notes.txt"],
]


def written(name, root):
    """The files that a command writes. The folder is left as it was."""
    before = tree(root)
    COMMANDS[name]()
    after = tree(root)
    plant(root, before)
    return [name for name, content in after.items() if name not in before and content]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_strangers_file_under_each_name(name, root, materials):
    names = written(name, root)
    for place in names:
        for overwrite in {False, not Path(place).name.startswith(BY_NAME)}:
            plant(root, materials | {place: MINE})
            with pytest.raises(TokextError, match=Path(place).name):
                COMMANDS[name](overwrite)
            assert (root / place).read_bytes() == MINE
            assert not [each for each in tree(root) if ".hf-tokext" in each]

    # The names that only other commands write, all at once, and beside an earlier result.
    others = {f"out/{each}": MINE for each in OTHER_NAMES if not each.startswith(BY_NAME)}
    others = {
        place: content for place, content in others.items() if place not in names and "out" not in names
    }
    plant(root, materials)
    COMMANDS[name]()
    plant(root, tree(root) | others)
    with suppress(TokextError):
        COMMANDS[name](overwrite=True)
    assert others.items() <= tree(root).items()


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if command.inputs])
def test_each_input_in_each_outputs_place(name, root, materials):
    for place in written(name, root):
        for given in COMMANDS[name].inputs:
            plant(root, materials | {place: materials[f"{given}.txt"]})
            # A link under a text file's name is read as text, whatever the output is called.
            (root / "link.txt").symlink_to(place)
            with pytest.raises(TokextError, match="is an input of this command"):
                COMMANDS[name](overwrite=True, **{given: Path("link.txt")})
            assert (root / place).read_bytes() == materials[f"{given}.txt"]


def test_a_term_list_named_like_a_vocabulary_survives(root, cli):
    plant(root, tree(root) | {"out/vocab.txt": "星际\n".encode()})
    for flags in ([], ["--overwrite"]):
        assert (
            cli(
                "extend",
                "base",
                "corpus.txt",
                "--add",
                20,
                "--no-evidence",
                "--words",
                "out/vocab.txt",
                "-o",
                "out",
                *flags,
            ).code
            == 0
        )
    assert (root / "out/vocab.txt").read_text("utf-8") == "星际\n"


@pytest.mark.parametrize("command", [["extend", "base", "--add", 20], ["train", "--vocab-size", 520]])
def test_the_command_line_protects_its_term_list(command, root, cli):
    plant(root, tree(root) | {"out/tokenizer.model": "星际\n".encode()})
    run = cli(
        *command, "corpus.txt", "--words", "out/tokenizer.model", "-o", "out", "--overwrite", "--no-evidence"
    )
    assert "is an input of this command" in run.err


def test_the_old_vocabulary_files_of_a_tokenizer_do_go(root):
    old = {"out/vocab.txt": b"[PAD]\n[UNK]\na\n", "out/tokenizer_config.json": b"{}", "out/notes.md": MINE}
    plant(root, tree(root) | old)
    with pytest.raises(TokextError, match=r"replace these files: tokenizer_config\.json, vocab\.txt\.$"):
        tokext.convert("base", "out")
    tokext.convert("base", "out", overwrite=True)
    assert not (root / "out/vocab.txt").exists() and (root / "out/notes.md").read_bytes() == MINE


def test_a_segmenter_removes_only_its_own_curves(root):
    plant(root, tree(root) | {"out/curves.svg": MINE})
    COMMANDS["train-segmenter"]()
    assert (root / "out/curves.svg").read_bytes() == MINE
    with pytest.raises(TokextError, match=r"curves\.svg is not a result"):
        COMMANDS["train-segmenter"](overwrite=True, method="neural")
    (root / "out/curves.svg").unlink()
    COMMANDS["train-segmenter"](overwrite=True, method="neural", epochs=1)
    COMMANDS["train-segmenter"](overwrite=True)
    assert not (root / "out/curves.svg").exists()


def test_adapt_replaces_a_licence_only_if_it_copied_it(root):
    COMMANDS["adapt"]()
    (root / "model/LICENSE").write_text("The second edition.")
    COMMANDS["adapt"](overwrite=True)
    assert (root / "out/LICENSE").read_text() == "The second edition."
    (root / "out/train.py").write_bytes(MINE)
    with pytest.raises(TokextError, match=r"train\.py is not a result of adapt"):
        COMMANDS["adapt"](overwrite=True)


@pytest.mark.parametrize("target", ["model/1_Pooling/config.json", "base"])
def test_adapt_writes_through_no_link_or_file_in_a_subfolders_place(target, root):
    (root / "out").mkdir()
    (root / "out/1_Pooling").symlink_to(root / target)
    before = tree(root)
    with pytest.raises(TokextError, match="1_Pooling is not a result of adapt"):
        COMMANDS["adapt"](overwrite=True)
    assert tree(root) == before


def test_encode_leaves_a_corpus_that_is_named_like_shards(root):
    import pyarrow as pa
    import pyarrow.parquet as pq

    (root / "data").mkdir()
    pq.write_table(pa.table({"text": ["a b"]}), root / "data/part-00000-abc.snappy.parquet")
    before = tree(root)
    for corpus in ("data", "corpus.txt"):
        with pytest.raises(TokextError, match=r"abc\.snappy\.parquet is (an input|not a result)"):
            tokext.encode("base", corpus, "data", overwrite=True)
        assert tree(root) == before


def test_a_failed_encode_leaves_the_old_output(root):
    COMMANDS["encode"]()
    (root / "broken.jsonl").write_text('{"text": "a"}\n{"text": \n')
    before = tree(root)
    with pytest.raises(TokextError, match="line 2"):
        tokext.encode("base", "broken.jsonl", "out", overwrite=True)
    assert tree(root) == before


@pytest.mark.parametrize(
    "name", [name for name in COMMANDS if name not in ("cluster-encode", "cluster-count")]
)
def test_of_two_runs_on_one_target_one_is_refused(name, root):
    inside, go_on = threading.Event(), threading.Event()

    def pause(*_):
        inside.set()
        go_on.wait(60)

    first = threading.Thread(target=lambda: COMMANDS["extend"](progress=pause))
    first.start()
    try:
        assert inside.wait(60)
        with pytest.raises(TokextError, match="another run is writing there"):
            COMMANDS[name](overwrite=True)
    finally:
        go_on.set()
        first.join()
    assert json.loads((root / "out/hf_tokext.json").read_bytes())["command"] == "extend"


def test_a_tilde_means_the_home_folder_everywhere(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    assert tokext.convert("~/base", "~/a").path == root / "a"
    assert tokext.encode("~/a", "~/corpus.txt", "~/b", workers=1).files[0].is_relative_to(root)
    assert tokext.train_segmenter("~/labelled.txt", "~/c", method="hmm").path == root / "c"
    assert tokext.adapt("~/model", "~/wider", "~/d", for_training=True).folder.path == root / "d"
    [*tokext.route(["~/a", "~/wider"], "~/corpus.txt", state="~/s.json")]
    assert tokext.Router.load("~/s.json").names == ["~/a", "~/wider"]
    with pytest.raises(TokextError, match="other tokenizers"):
        [*tokext.route(["~/a"], "~/corpus.txt", state="~/s.json")]
    assert not (root / "~").exists()


@pytest.mark.parametrize("output", ["loop", "loop/x", "~nobody-here/x", "corpus.txt/x", "x" * 300])
@pytest.mark.parametrize(
    "command",
    [
        ["convert", "base", "-o"],
        ["encode", "base", "corpus.txt", "-o"],
        ["evaluate", "base", "--corpus", "corpus.txt", "--html"],
        ["grow", "base", "corpus.txt", "--max-size", 9999, "-o", "out", "--state"],
    ],
)
def test_an_output_path_that_cannot_be_written_gives_one_line(command, output, root, cli):
    os.symlink("loop", root / "loop")
    before = set(os.listdir(root))
    run = cli(*command, output)
    assert run.code == 1 and run.err.count("\n") == 1 and output in run.err
    assert set(os.listdir(root)) == before


def test_a_device_is_not_replaced(root):
    os.mkfifo(root / "out")
    with pytest.raises(TokextError, match="a device or a pipe"):
        COMMANDS["evaluate"]()


def test_a_script_without_a_main_guard_is_told_so(root):
    shutil.copy(root / "corpus.txt", root / "second.txt")
    (root / "script.py").write_text(
        "from hf_tokext import Corpus, encode\n"
        "from hf_tokext.encoding import pool, shards\n"
        "pool.START_METHOD, shards.MIN_SHARD_BYTES = 'spawn', 100\n"
        "encode('base', Corpus('corpus.txt', 'second.txt'), 'out', workers=2)\n"
    )
    error = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300).stderr
    assert 'if __name__ == "__main__"' in error and "another run" not in error

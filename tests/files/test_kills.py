"""After a kill at any point, the same command gives the result of one unbroken run."""

import random
import shutil
import signal
import subprocess
import sys

import pytest

from hf_tokext import DynamicVocabulary, TokextError, convert, encode, export, grow
from hf_tokext.reading.read import read_vocabulary
from tests.files.commands import COMMANDS, CORPUS, plant, tree

_watchers = []


def _audit(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir") and _watchers:
        _watchers[-1]()


sys.addaudithook(_audit)


def kills(root, run):
    """Runs once, and returns what a kill would have left on disk before each rename and each delete."""
    states = []

    def record():
        if (state := tree(root)) not in states:
            states.append(state)

    _watchers.append(record)
    try:
        run()
    finally:
        _watchers.pop()
    # A library may delete a temporary file of its own after the run has ended.
    return [state for state in states if state != tree(root)]


def without_timings(state):
    """The report of evaluate holds measured speeds, so only its ends are the same in every run."""
    report = state.get("out") or b""
    return state | {"out": report[:1000] + report[-100:]} if report.startswith(b"<!doctype") else state


def survives_every_kill(root, run):
    states = kills(root, run)
    unbroken = tree(root)
    assert len(states) >= 2 and not [name for name in unbroken if ".hf-tokext" in name or ".unf" in name]
    for state in states:
        plant(root, state)
        run()
        assert without_timings(tree(root)) == without_timings(unbroken)
    return states


def among_notes(root):
    shutil.copytree(root / "base", root / "out")
    (root / "out/notes.txt").write_text("mine")


def beside_weights(root):
    shutil.copytree(root / "model", root / "out")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_new_output(name, root):
    survives_every_kill(root, COMMANDS[name])


@pytest.mark.parametrize(
    "name", ["train", "train-segmenter", "adapt", "encode", "route", "route-state", "grow"]
)
def test_over_an_earlier_result(name, root):
    COMMANDS[name]()
    (root / "corpus.txt").write_text("\n".join([*CORPUS, "另一段文字"]), "utf-8")
    survives_every_kill(root, lambda: COMMANDS[name](overwrite=True))


@pytest.mark.parametrize("mine", ["notes.txt", "1_Pooling/notes.txt"])
def test_subfolders_that_come_and_go_among_the_users_files(mine, root):
    COMMANDS["adapt"]()
    (root / "out" / mine).write_text("mine")
    (root / "model/1_Pooling").rename(root / "model/2_Dense")
    (root / "model/modules.json").write_text('[{"path": ""}, {"path": "2_Dense"}]')
    survives_every_kill(root, lambda: COMMANDS["adapt"](overwrite=True))
    nested = {name for name in tree(root / "out") if name[0].isdigit()} | {mine}
    assert nested == {"2_Dense", "2_Dense/config.json", mine, mine.partition("/")[0]}
    assert (root / "out" / mine).read_text() == "mine"


@pytest.mark.parametrize("name", ["convert", "edit", "extend", "merge", "grow", "tune"])
def test_in_place_beside_weights(name, root):
    beside_weights(root)
    survives_every_kill(root, lambda: COMMANDS[name](overwrite=True, base="out"))


@pytest.mark.parametrize("name", ["extend", "grow"])
def test_a_folder_of_its_own_is_never_a_mixture(name, root):
    def result(state):
        return {name: content for name, content in state.items() if name.startswith("out/")}

    convert("base", "out")
    old = result(tree(root))
    states = survives_every_kill(root, lambda: COMMANDS[name](overwrite=True, base="out"))
    assert all(result(state) in (old, {}, result(tree(root))) for state in states)


def test_a_rerun_that_is_killed_too(root):
    def run():
        COMMANDS["grow"](overwrite=True, base="out")

    beside_weights(root)
    first, unbroken, choose = kills(root, run), tree(root), random.Random(0)
    for state in first:
        plant(root, state)
        for again in choose.sample(kills(root, run), 3):
            plant(root, again)
            run()
            assert tree(root) == unbroken


def test_a_real_kill(root):
    script = """if True:
        import os, sys, hf_tokext
        def kill(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("out/tokenizer_config.json"):
                os.kill(os.getpid(), 9)
        sys.addaudithook(kill)
        hf_tokext.prune("out", "corpus.txt", "out", remove=9, overwrite=True)
    """
    among_notes(root)
    before = tree(root)
    COMMANDS["prune"](overwrite=True, base="out")
    unbroken = tree(root)
    plant(root, before)
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    COMMANDS["prune"](overwrite=True, base="out")
    assert tree(root) == unbroken


def test_a_result_that_was_changed_after_the_kill_is_not_undone(root):
    among_notes(root)
    plant(root, kills(root, lambda: COMMANDS["prune"](overwrite=True, base="out"))[-1])
    shutil.copy(root / "wider/tokenizer.model", root / "out")
    (root / "out/tokenizer.json").unlink()
    assert COMMANDS["prune"](overwrite=True, base="out").folder.size == len(read_vocabulary("wider")) - 9


def test_the_ids_of_a_folder_whose_state_was_never_saved_stay(root):
    grow("base", CORPUS[:8], "v1", state="state", max_size=9999, evidence=False)
    stale = (root / "state").read_bytes()
    assert grow("v1", CORPUS, "v2", state="state", max_size=9999, evidence=False).update
    (root / "state").write_bytes(stale)
    v2 = read_vocabulary("v2").entries
    assert len(DynamicVocabulary("v2", state="state", max_size=9999, evidence=False)) == len(v2)
    assert grow(
        "v2", [f"森林音乐会{n}" for n in range(60)], "v3", state="state", max_size=9999, evidence=False
    ).update
    assert read_vocabulary("v3").entries[: len(v2)] == v2


def test_an_overwrite_that_was_stopped_keeps_the_old_output_and_can_go_on(root):
    def stop(stage, done, total):
        if stage == "Finishing the files":
            raise KeyboardInterrupt

    old = encode("base", "corpus.txt", "out", workers=1)
    with pytest.raises(KeyboardInterrupt):
        encode("base", "corpus.txt", "out", workers=1, eos=True, overwrite=True, progress=stop)
    assert "is intact" in encode("base", "corpus.txt", "out", workers=1).notes[0]
    new = encode("base", "corpus.txt", "out", workers=1, eos=True)
    assert "kept from an earlier run" in new.notes[0] and new.tokens == old.tokens + old.documents


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda: convert("base", "out"), lambda: convert("wider", "out")),
        (lambda: convert("base", "out"), lambda: convert("base", "out", auto_class="exact")),
        (lambda: export("base", "out"), lambda: export("wider", "out")),
    ],
)
def test_only_the_same_result_replaces_that_of_a_killed_run(first, second, root):
    last = kills(root, first)[-1]
    finished = tree(root)
    plant(root, last)
    with pytest.raises(TokextError, match="`overwrite=True`"):
        second()
    assert tree(root) == finished


def test_a_journal_cannot_move_files_from_elsewhere(root):
    state = kills(root, COMMANDS["convert"])[0]
    lock = next(name for name in state if name.endswith(".lock"))
    moves = b'{"format": 1, "moves": [["%s/x", "corpus.txt"], ["base", "out"]]}' % lock[:-5].encode()
    plant(root, state | {lock: moves})
    with pytest.raises(TokextError, match="damaged"):
        COMMANDS["convert"]()
    assert (root / "corpus.txt").read_bytes() == state["corpus.txt"]

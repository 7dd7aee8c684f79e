import json

import pytest

from hf_tokext.formats.fingerprint import fingerprint
from hf_tokext.growing.dynamic import DynamicVocabulary
from hf_tokext.growing.grow import grow
from hf_tokext.growing.state_file import state_output
from hf_tokext.reading.read import read_vocabulary


@pytest.mark.parametrize("name", ["llama", "byte-bpe", "chatglm-6b", "chatglm3-6b", "glm-4-9b-chat"])
def test_stopping_and_reloading_changes_nothing(name, tiny, batch, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_tokext.growing.state.CAPACITY", 6000)
    base = last = tiny(name)
    options = {"max_size": len(read_vocabulary(base)) + 3, "evict": True}
    running = DynamicVocabulary(base, state=tmp_path / "running", **options)
    for step in range(6):
        texts = batch(step // 3, step, 60 if step < 3 else 200)
        running.watch(texts)
        update = running.update() if running.due() else None
        # Both the first base and the last folder will do.
        result = grow(
            base if step == 2 else last, texts, tmp_path / str(step), state=tmp_path / "state", **options
        )
        assert result.update == update
        last = result.folder.path
    assert any(update.evicted for update in running.history)
    running.save()
    assert (tmp_path / "running").read_bytes() == (tmp_path / "state").read_bytes()
    assert fingerprint(read_vocabulary(running.write(tmp_path / "kept").path)) == fingerprint(
        read_vocabulary(last)
    )


@pytest.fixture
def run(cli, tiny, batch, tmp_path):
    size = len(read_vocabulary(tiny("llama")))

    def run(*flags, base=None, topic=0, count=120, room=40, output="out"):
        (tmp_path / "text.txt").write_text("\n".join(batch(topic, count=count)), "utf-8")
        places = (base or tiny("llama"), tmp_path / "text.txt", "-o", tmp_path / output)
        return cli("grow", *places, "--state", tmp_path / "state", "--max-size", size + room, *flags)

    return run


def test_every_run_writes_its_folder_and_says_why_it_did_or_did_not_update(run, tiny, tmp_path):
    assert "no new piece has enough evidence" in run(count=1, output="a").out
    assert "No update is due: it would save" in run("--update-at", 0.99, base=tmp_path / "a", output="b").out
    assert len(read_vocabulary(tmp_path / "b")) == len(read_vocabulary(tiny("llama")))
    out = run(room=1, output="c").out
    assert "Update 1 saves" in out
    assert "Room for 0 more" in out
    assert "the vocabulary is full" in run(room=1, topic=1, count=900, output="d").out
    reused = len(read_vocabulary(tiny("llama")))
    assert f"resets: {reused}\n" in run("--evict", room=1, topic=1, output="e").out
    assert json.loads((tmp_path / "e/hf_tokext.json").read_bytes())["settings"]["reused_ids"] == [reused]


def test_the_summary_counts_the_lines_that_the_exclude_list_lost(run, batch, tmp_path):
    (tmp_path / "veto.txt").write_text(f"{batch(0)[0][:2]}\n" * 2, "utf-8")
    assert "1 left out as repeats" in run("--exclude", tmp_path / "veto.txt").out


def test_bad_input_leaves_the_old_state(run, tiny, tmp_path):
    run(output="older")
    run(topic=1)
    state = (tmp_path / "state").read_bytes()
    for failed, message in [
        (run(base=tiny("chatglm2-6b"), output="new"), "belongs to another tokenizer"),
        (run(base=tmp_path / "older", output="new"), "the last folder that it wrote"),
        (run(room=3, output="new"), "tokens already"),
        (run(count=0, output="new"), "no text"),
        (run("--update-at", 5, output="new"), "from 0 to 1"),
        (run(), "--overwrite"),
        (run(output="state/new"), "is a file"),
    ]:
        assert failed.code == 1
        assert message in failed.err
    with state_output(tmp_path / "state"):
        assert "another run is writing there" in run(output="new").err
    assert (tmp_path / "state").read_bytes() == state
    assert not (tmp_path / "new").exists()


def test_a_damaged_state_is_refused_and_kept(run, tmp_path):
    run()
    state = (tmp_path / "state").read_bytes()
    for data, message in [
        (state[:-99], "damaged"),
        (state.replace(b'"base_size":', b'"base_size":1'), "damaged"),
        (b"[1]", "damaged"),
        (b"\xff\x00", "damaged"),
        (state.replace(b'"format":2', b'"format":3'), "Upgrade"),
    ]:
        (tmp_path / "state").write_bytes(data)
        assert message in run(output="new").err
        assert (tmp_path / "state").read_bytes() == data

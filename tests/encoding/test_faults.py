import errno
import json
import os
import signal
import subprocess
import sys

import pytest

from hf_tokext import TokextError, encode
from hf_tokext.corpus import blocks
from hf_tokext.encoding import chooser, id_files, shards
from hf_tokext.encoding.output import EncodeOutput
from tests.encoding.support import contents, exact_ids, offer_first, rows, write_jsonl

# Sends SIGKILL to the main process at the given call of a method, which a worker may be the one to make.
KILLED_RUN = """
import os, signal, sys
from pathlib import Path
from hf_tokext import ArrayEncoder, encode
from hf_tokext.corpus import blocks
from hf_tokext.encoding import shards

source, corpus, out, format, place, blocks.BLOCK_BYTES, shards.MIN_SHARD_BYTES = (
    *sys.argv[1:6], *map(int, sys.argv[6:])
)
main, replace, calls = os.getpid(), Path.replace, []

def dying(function, count):
    def call(*arguments):
        calls.append(1)
        if len(calls) == count:
            os.kill(main, signal.SIGKILL)
        return function(*arguments)
    return call

if place == "writing":
    ArrayEncoder.__call__ = dying(ArrayEncoder.__call__, 8)
else:
    last = dying(replace, 2)
    Path.replace = lambda old, new: (last if Path(new).parent == Path(out) else replace)(old, new)
encode(source, corpus, out, format=format, workers=2)
"""


@pytest.fixture
def unbroken(tiny, corpus, tmp_path):
    return lambda **options: contents(encode(tiny("llama"), corpus, tmp_path / "unbroken", **options).path)


def stop_halfway(stage, done, total):
    if total and done > total / 2:
        raise KeyboardInterrupt


@pytest.fixture
def unfinished(tiny, corpus, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        encode(tiny("llama"), corpus, tmp_path / "out", workers=1, progress=stop_halfway)
    return tmp_path / "out"


@pytest.mark.parametrize("place", ["writing", "publishing"])
@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_a_killed_run_goes_on_to_the_same_bytes(format, place, tiny, corpus, unbroken, tmp_path):
    out = tmp_path / "out"
    arguments = [tiny("llama"), corpus, out, format, place, blocks.BLOCK_BYTES, shards.MIN_SHARD_BYTES]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_RUN, *map(str, arguments)]).returncode == -signal.SIGKILL
    )
    assert not [*out.glob("manifest.json"), *out.glob("part-00000*"), *out.glob("tokens.bin")]

    result = encode(tiny("llama"), corpus, out, format=format)
    assert contents(out) == unbroken(format=format)
    assert "kept from an earlier run" in result.notes[0]


@pytest.mark.parametrize("moved", [0, 2])
def test_a_released_run_that_was_killed_while_it_moved_its_files(moved, tiny, corpus, tmp_path):
    """Release 0.1.0 staged the manifest and places.json, then moved the files, the last one first."""
    done = encode(tiny("llama"), corpus, out := tmp_path / "out", workers=1)
    expected, places = contents(out), [f"{index:06d}.part" for index in range(len(done.files))]
    (stage := out / ".unfinished").mkdir()
    (stage / "lock").touch()
    (stage / "places.json").write_text(json.dumps({"places": places}))
    (out / "manifest.json").rename(stage / "manifest.json")
    for file, place in zip(done.files, places[: len(places) - moved], strict=False):
        file.rename(stage / place)
    assert "finished already" in encode(tiny("llama"), corpus, out, workers=1).notes[0]
    assert contents(out) == expected


def test_packing_that_an_earlier_release_began_goes_on_without_a_separator(tiny, corpus, tmp_path):
    """Those releases ran the documents together, and their job has none of the later settings."""
    source, options = tiny("byte-bpe"), {"pack": 50, "special_tokens": False, "workers": 1}
    expected = rows(encode(source, corpus, tmp_path / "whole", **options).path)
    with pytest.raises(KeyboardInterrupt):
        encode(source, corpus, out := tmp_path / "out", **options, progress=stop_halfway)
    job = json.loads((out / ".unfinished/job.json").read_bytes())
    job["settings"] = {"format": "parquet", "pack": 50, "special_tokens": True}
    job["settings"] |= {"eos": False, "parse_control_tokens": False}
    (out / ".unfinished/job.json").write_text(json.dumps(job))

    kept, earlier, *_ = encode(source, corpus, out, pack=50).notes
    assert rows(out) == expected and "kept from an earlier run" in kept and "nothing separates" in earlier
    assert encode(source, corpus, out, pack=50, overwrite=True).separator == "<|endoftext|>"


def test_megatron_files_of_an_earlier_release_stay_without_a_separator(tiny, corpus, tmp_path):
    source, out = tiny("byte-bpe"), tmp_path / "out"
    encode(source, corpus, out, format="megatron", special_tokens=False, workers=1)
    manifest = json.loads((out / "manifest.json").read_bytes())
    manifest["settings"]["special_tokens"] = True
    (out / "manifest.json").write_text(json.dumps(manifest))
    finished, earlier, *_ = encode(source, corpus, out, format="megatron", workers=1).notes
    assert "finished already" in finished and "nothing separates its documents" in earlier
    assert encode(source, corpus, out, format="megatron", overwrite=True).separator == "<|endoftext|>"


def test_a_dead_worker(tiny, corpus, unbroken, tmp_path, monkeypatch):
    write = shards.ShardWriter._write
    with monkeypatch.context() as patch, pytest.raises(TokextError, match="a worker died"):
        patch.setattr(
            shards.ShardWriter,
            "_write",
            lambda self, path, rows: os._exit(9) if path.stem == "000005" else write(self, path, rows),
        )
        encode(tiny("llama"), corpus, tmp_path / "out", workers=2)
    assert "kept from an earlier run" in encode(tiny("llama"), corpus, tmp_path / "out").notes[0]
    assert contents(tmp_path / "out") == unbroken()


@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_a_full_disk(format, tiny, corpus, unbroken, tmp_path, monkeypatch):
    describe, room = id_files._describe, [15_000]

    def filling(path, rows, tokens):
        """Leaves the file that does not fit cut short."""
        room[0] -= (size := path.stat().st_size)
        if room[0] < 0:
            os.truncate(path, size + room[0])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return describe(path, rows, tokens)

    with monkeypatch.context() as patch, pytest.raises(TokextError, match="No space left"):
        patch.setattr(id_files, "_describe", filling)
        encode(tiny("llama"), corpus, tmp_path / "out", format=format, workers=1)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]
    assert (
        "kept from an earlier run" in encode(tiny("llama"), corpus, tmp_path / "out", format=format).notes[0]
    )
    assert contents(tmp_path / "out") == unbroken(format=format)


@pytest.mark.parametrize("finished", [False, True])
def test_another_job_is_refused(finished, unfinished, tiny, corpus, texts, tmp_path, monkeypatch):
    if finished:
        encode(tiny("llama"), corpus, unfinished)
    with pytest.raises(TokextError, match="another tokenizer"):
        encode(tiny("chatglm2-6b"), corpus, unfinished)
    with pytest.raises(TokextError, match="eos=False, not True"):
        encode(tiny("llama"), corpus, unfinished, eos=True)
    with pytest.raises(TokextError, match="another corpus"):
        encode(tiny("llama"), write_jsonl(tmp_path / "other.jsonl", texts[1:]), unfinished)
    encode(tiny("llama"), texts[:3], unfinished, overwrite=True)
    assert rows(unfinished) == exact_ids(tiny("llama"), texts[:3])


def test_a_change_deep_inside_the_corpus_is_noticed(tiny, texts, tmp_path):
    texts = texts * 10
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [*texts, "one", *texts])
    encode(tiny("llama"), corpus, tmp_path / "out")
    with pytest.raises(TokextError, match="another corpus"):
        encode(tiny("llama"), write_jsonl(corpus, [*texts, "two", *texts]), tmp_path / "out")


def test_damage_is_mended_before_the_end_and_reported_after(unfinished, tiny, corpus, unbroken):
    # A kill or a power cut can leave a shard or its marker cut short.
    os.truncate(unfinished / ".unfinished/000001.part", 50)
    os.truncate(unfinished / ".unfinished/000002.json", 50)
    os.truncate(unfinished / ".unfinished/000003.json", 0)
    result = encode(tiny("llama"), corpus, unfinished)
    assert contents(unfinished) == unbroken()
    result.files[2].write_bytes(b"")
    with pytest.raises(TokextError, match="is missing or has changed"):
        encode(tiny("llama"), corpus, unfinished)


def test_a_stored_option_that_is_now_left_out_is_noticed(tiny, corpus, tmp_path):
    encode(tiny("llama"), corpus, tmp_path / "out", chosen=True, workers=1)
    with pytest.raises(TokextError, match="with chosen=True, not False"):
        encode(tiny("llama"), corpus, tmp_path / "out", workers=1)


def test_two_runs_on_one_folder(unfinished, tiny, corpus):
    with EncodeOutput(unfinished).locked(), pytest.raises(TokextError, match="another run is writing"):
        encode(tiny("llama"), corpus, unfinished)


@pytest.mark.parametrize(("read", "workers"), [(iter, 1), (list, 2)])
def test_nothing_is_kept_of_an_engine_that_goes_wrong_late(
    read, workers, tiny, tmp_path, small_shards, monkeypatch
):
    def run(**options):
        return encode(tiny("llama"), read(texts), tmp_path / "out", workers=workers, **options)

    offer_first(monkeypatch, "liar", lambda text: text.replace("late", ""))
    texts = ["late", *(f"a text of some length, number {n}" for n in range(500)), *["too late"] * 2000]
    # The checks miss the first text, so its wrong ids are in a finished shard.
    agrees = chooser.Chooser._agrees
    monkeypatch.setattr(chooser, "CHECK_SHARE", 1e9)
    monkeypatch.setattr(
        chooser.Chooser,
        "_agrees",
        lambda self, batch, ids: batch[0].as_py() == "late" or agrees(self, batch, ids),
    )
    advice = r'liar gave other ids.*`engine="sentencepiece-words"`'
    with pytest.raises(TokextError, match=advice):
        run()
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]
    assert (tmp_path / "out/.unfinished/000000.json").exists()
    # The same command is refused, even if this time no check would notice.
    monkeypatch.setattr(chooser, "CHECK_SHARE", 0)
    with pytest.raises(TokextError, match=advice):
        run()
    result = run(engine="sentencepiece-words")
    assert rows(result.path) == exact_ids(tiny("llama"), texts)
    assert list(result.engines) == ["sentencepiece-words"]

import errno
import io
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from hf_tokext import TokextError, encode
from hf_tokext.corpus import blocks
from hf_tokext.encoding import array_encoder, fallback, id_files, shards
from hf_tokext.encoding.fallback import list_engine
from hf_tokext.encoding.output import EncodeOutput
from tests.encoding.support import contents, exact_ids, rows, write_jsonl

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
    assert rows(out) == expected and "kept from an earlier run" in kept and "no separator" in earlier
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
            lambda self, path, blocks: os._exit(9) if path.stem == "000005" else write(self, path, blocks),
        )
        encode(tiny("llama"), corpus, tmp_path / "out", workers=2)
    assert "kept from an earlier run" in encode(tiny("llama"), corpus, tmp_path / "out").notes[0]
    assert contents(tmp_path / "out") == unbroken()


@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_a_full_disk(format, tiny, corpus, unbroken, tmp_path, monkeypatch):
    replacing, room = id_files.replacing, [15_000]

    class Filling(io.FileIO):
        def write(self, data):
            room[0] -= (size := super().write(data))
            if room[0] < 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return size

    @contextmanager
    def filling(path):
        with replacing(path) as file:
            yield Filling(file.fileno(), "w", closefd=False)

    with monkeypatch.context() as patch, pytest.raises(TokextError, match="No space left"):
        patch.setattr(id_files, "replacing", filling)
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
    (unfinished / ".unfinished" / "000001.part").write_bytes(b"")
    result = encode(tiny("llama"), corpus, unfinished)
    assert contents(unfinished) == unbroken()
    result.files[2].write_bytes(b"")
    with pytest.raises(TokextError, match="is missing or has changed"):
        encode(tiny("llama"), corpus, unfinished)


def test_two_runs_on_one_folder(unfinished, tiny, corpus):
    with EncodeOutput(unfinished).locked(), pytest.raises(TokextError, match="another run is writing"):
        encode(tiny("llama"), corpus, unfinished)


@pytest.mark.parametrize("is_stream", [False, True])
def test_nothing_is_kept_of_an_engine_that_goes_wrong_late(
    is_stream, tiny, tmp_path, small_shards, monkeypatch
):
    def open_engines(exact, wanted):
        return {"liar": list_engine(lambda batch: exact.encode([text.replace("late", "") for text in batch]))}

    monkeypatch.setattr(array_encoder, "open_engines", open_engines)
    # No time for a comparison, until the wrong ids of the first text are in a finished shard.
    monkeypatch.setattr(fallback, "CHECK_SHARE", 0)
    texts = ["late", *(f"a text of some length, number {n}" for n in range(500)), *["too late"] * 2000]

    def progress(stage, done, total):
        monkeypatch.setattr(fallback, "CHECK_SHARE", 1000 * bool(done))

    corpus = write_jsonl(tmp_path / "corpus.jsonl", texts)
    if is_stream:
        with pytest.raises(TokextError, match=r"liar differed.*of a stream"):
            encode(tiny("llama"), iter(texts), tmp_path / "out", workers=1, progress=progress)
        assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]
    result = encode(
        tiny("llama"), iter(texts) if is_stream else corpus, tmp_path / "out", workers=1, progress=progress
    )
    assert rows(result.path) == exact_ids(tiny("llama"), texts)
    assert "liar differed from the exact class" in result.notes[-1]

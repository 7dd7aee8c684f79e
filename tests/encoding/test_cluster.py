import json
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from transformers import AutoTokenizer

from hf_tokext import TokextError, encode, extend
from hf_tokext.cluster import CountStep, EncodeStep, GatherStep
from tests.encoding.support import exact_ids, rows, write_jsonl

RECIPE = Path(__file__).parents[2] / "scripts" / "run_on_cluster.py"
SLURM = {
    "sbatch": """
        for script; do :; done
        number=$(ls "$JOBS" | wc -l)
        { cat "$script"; echo "# submitted with $*"; } > "$JOBS/$number"
        echo "Submitted batch job 10$number"
    """,
    "srun": 'shift 3; exec "$@"',
    "scontrol": "echo localhost",
}


def run(pipeline, logs, tasks, **options):
    LocalPipelineExecutor(pipeline, tasks=tasks, workers=1, logging_dir=str(logs), **options).run()


def test_two_tasks_give_the_ids_of_one_process(tiny, corpus, tmp_path):
    command = [sys.executable, RECIPE, "encode", tiny("chatglm3-6b"), corpus, "-o", tmp_path / "out"]
    subprocess.run([*command, "--tasks", "2", "--workers", "2", "--eos"], check=True)
    alone = encode(tiny("chatglm3-6b"), corpus, tmp_path / "alone", eos=True)
    assert rows(tmp_path / "out") == rows(alone.path)
    manifest = json.loads((tmp_path / "out/manifest.json").read_bytes())
    assert (manifest["documents"], manifest["tokens"], len(manifest["files"])) == (400, alone.tokens, 2)


def test_the_steps_take_a_loaded_tokenizer(converted, texts, corpus, tmp_path):
    folder = converted("chatglm3-6b")
    tok = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    steps = [EncodeStep(tok, tmp_path / "out", corpus=corpus), CountStep(tok, tmp_path / "n", corpus=corpus)]
    # The process that runs the steps cannot import the folder's class.
    code = "import pickle, sys; [step.run() for step in pickle.load(sys.stdin.buffer)]"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(steps), check=True)
    GatherStep(tmp_path / "out").run()
    assert rows(tmp_path / "out") == exact_ids(folder, texts)
    counted, direct = (
        extend(folder, each, tmp_path / f"from-{each.stem}", add=5) for each in (tmp_path / "n", corpus)
    )
    assert counted.pieces == direct.pieces
    run([EncodeStep(tok, tmp_path / "logged", corpus=corpus)], tmp_path / "logs", 1)
    assert '"the loaded GLMTokenizerFast"' in (tmp_path / "logs/executor.json").read_text()


def test_after_a_reader_of_datatrove(tiny, texts, tmp_path):
    (tmp_path / "in").mkdir()
    write_jsonl(tmp_path / "in/0.jsonl", texts[:150])
    write_jsonl(tmp_path / "in/1.jsonl", texts[150:])
    run([JsonlReader(str(tmp_path / "in")), EncodeStep(tiny("llama"), tmp_path / "out")], tmp_path / "a", 3)
    run([GatherStep(tmp_path / "out")], tmp_path / "b", 1)
    assert rows(tmp_path / "out") == exact_ids(tiny("llama"), texts)


def test_nothing_appears_until_every_task_has_finished(tiny, corpus, tmp_path):
    run([EncodeStep(tiny("llama"), tmp_path / "out", corpus=corpus)], tmp_path / "logs", 2, local_tasks=1)
    with pytest.raises(TokextError, match="1 of 2 tasks have not finished"):
        GatherStep(tmp_path / "out").run()
    assert not rows(tmp_path / "out")


@pytest.mark.parametrize("kind", ["llama", "glm-4-9b-chat", "chatglm-6b"])
def test_two_tasks_give_the_vocabulary_of_one_process(kind, tiny, corpus, tmp_path):
    run([CountStep(tiny(kind), tmp_path / "counts", corpus=corpus)], tmp_path / "logs", 2)
    added = extend(tiny(kind), tmp_path / "counts", tmp_path / "added", add=40).folder.path
    alone = extend(tiny(kind), corpus, tmp_path / "alone", add=40).folder.path
    assert (added / "tokenizer.model").read_bytes() == (alone / "tokenizer.model").read_bytes()


def test_a_sample_does_not_depend_on_the_tasks(tiny, corpus, tmp_path):
    results = []
    for tasks in (1, 3):
        counts = tmp_path / f"counts{tasks}"
        run(
            [CountStep(tiny("llama"), counts, corpus=corpus, max_tokens=8000)],
            tmp_path / f"log{tasks}",
            tasks,
        )
        results.append(extend(tiny("llama"), counts, tmp_path / f"out{tasks}", add=30))
    assert results[0].pieces == results[1].pieces
    assert any("even sample" in note for note in results[1].notes)


def test_counts_that_do_not_add_up(tiny, corpus, tmp_path):
    counts = tmp_path / "counts"
    run([CountStep(tiny("llama"), counts, corpus=corpus)], tmp_path / "logs", 2)
    with pytest.raises(TokextError, match="another tokenizer"):
        extend(tiny("byte-bpe"), counts, tmp_path / "out", add=5)
    second = counts / "counts-00001-of-00002.npz"
    second.write_bytes(second.read_bytes()[:100])
    with pytest.raises(TokextError, match="damaged"):
        extend(tiny("llama"), counts, tmp_path / "out", add=5)
    second.unlink()
    with pytest.raises(TokextError, match="is missing"):
        extend(tiny("llama"), counts, tmp_path / "out", add=5)


def test_the_slurm_scripts_do_the_job(tiny, corpus, texts, tmp_path, monkeypatch):
    """Slurm's commands are stand-ins. The scripts that sbatch was given are run as Slurm would run them."""
    tools, jobs = tmp_path / "bin", tmp_path / "jobs"
    tools.mkdir()
    jobs.mkdir()
    for name, script in SLURM.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("JOBS", str(jobs))
    monkeypatch.setenv("SLURM_NODELIST", "localhost")
    arguments = ["encode", tiny("llama"), corpus, "-o", tmp_path / "out", "--tasks", 2]
    runpy.run_path(RECIPE)["main"]([*map(str, arguments), "--executor", "slurm", "--partition", "cpu"])

    encoding, gathering = jobs / "0", jobs / "2"
    assert "#SBATCH --array=0-1" in encoding.read_text()
    assert "#SBATCH --partition=cpu" in encoding.read_text()
    assert "--dependency=afterok:100" in gathering.read_text()
    assert (tmp_path / "out-logs/EncodeStep/executor.pik").stat().st_size < 10_000
    for script, task in ((encoding, "1"), (encoding, "0"), (gathering, "0")):
        subprocess.run(["bash", script], env={**os.environ, "SLURM_ARRAY_TASK_ID": task}, check=True)
    assert rows(tmp_path / "out") == exact_ids(tiny("llama"), texts)


def test_a_steps_errors_advise_what_works_there(tiny, texts, corpus, tmp_path):
    source, out = tiny("chatglm3-6b"), tmp_path / "out"
    with pytest.raises(TokextError, match="`pack=0`"):
        EncodeStep(source, out, pack=0)
    EncodeStep(source, out, corpus=corpus).run()
    with pytest.raises(TokextError, match=r"or delete .* to start anew") as raised:
        EncodeStep(source, out, corpus=corpus, eos=True).run()
    assert "overwrite" not in str(raised.value) and " -o" not in str(raised.value)
    shutil.rmtree(re.search("delete (.*) to start", str(raised.value))[1])

    preferred = tmp_path / "preferred.jsonl"
    preferred.write_text(json.dumps({"prompt": "Q", "chosen": "<|user|>", "rejected": "b"}))
    with pytest.raises(TokextError, match=r"`chosen=True`.*`chat=False`"):
        EncodeStep(source, out, corpus=preferred).run()
    EncodeStep(source, out, corpus=preferred, chosen=True, allow_control_tokens=["<|user|>"]).run()
    GatherStep(out).run()
    assert rows(out)[0].count(exact_ids(source, ["<|user|>"], split_special_tokens=False)[0][-1]) == 2


def test_a_tasks_notes_name_keywords(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_tokext.cluster.logger.info", (logged := []).append)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", ["a </s> b"])
    EncodeStep(tiny("llama"), tmp_path / "out", corpus=corpus).run()
    assert logged[0].endswith("pass `parse_control_tokens=True`.")

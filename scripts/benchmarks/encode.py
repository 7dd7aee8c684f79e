"""`encode` beside a bare script and `datasets.map`; its gain from a second worker; and its memory.

python scripts/benchmarks/encode.py [speed|scaling|memory] [--shared ../shared] [--repeats 3]

Every run is a fresh process. Its cost without start-up is what it spends after its engines are loaded, less
what a run on five documents spends after that. Loading takes the same work in both, and only adds noise.
"""

import argparse
import io
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from itertools import islice
from pathlib import Path

BARE = {
    "chatglm-6b": ["sentencepiece"],
    "chatglm2-6b": ["sentencepiece", "gigatoken"],
    "glm-4-9b-chat": ["tiktoken", "gigatoken"],
}


def usage() -> dict[str, float]:
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return {"cpu": sum(each.ru_utime + each.ru_stime for each in both), "wall": time.time()}


def run_encode(folder: str, file: str, output: str, loaded: Callable[[], None], workers: str) -> object:
    """The command itself, with its progress bar as the sign that loading is over."""
    from hf_tokext.cli import app, runner

    def progress(stage: str, done: int, total: int | None) -> None:
        if (stage, done) == ("Encoding", 0):
            loaded()

    runner.progress_bar = lambda: nullcontext(progress)
    with redirect_stdout(io.StringIO()) as printed:
        app(["encode", folder, file, "-o", output, "--workers", workers], standalone_mode=False)
    return re.search(r"Encoded with (\S+)", printed.getvalue())[1]


def run_bare(folder: str, file: str, output: str, loaded: Callable[[], None], engine: str) -> object:
    """It writes the same Parquet as `encode`, but adds no special tokens, and checks and hashes nothing."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from hf_tokext.encoding.arrays import rows_from_buffers, rows_from_lists
    from hf_tokext.encoding.id_files import PARQUET_OPTIONS
    from hf_tokext.runtime.tokenizer.engines import open_engine, write_placeholders
    from hf_tokext.runtime.tokenizer.settings import ClassSettings

    settings = ClassSettings.read(json.loads(Path(folder, "tokenizer_config.json").read_bytes())["glm"])
    if engine == "gigatoken":
        import gigatoken

        document = json.loads(Path(folder, "tokenizer.json").read_bytes())
        # Without the step that only our chat code needs, which would slow it down.
        steps = document["normalizer"]["normalizers"][1:]
        document.update(
            added_tokens=[], normalizer={"type": "Sequence", "normalizers": steps} if steps else None
        )
        native = gigatoken.Tokenizer.from_json(json.dumps(document))
    else:
        native = open_engine(Path(folder, "tokenizer.model").read_bytes(), settings).native
    loaded()
    with open(file, encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    if settings.max_blank:
        texts = [write_placeholders(text, settings.max_blank) for text in texts]
    if engine == "gigatoken":
        rows = rows_from_buffers(list(map(native.backend.encode, texts)))
    elif engine == "tiktoken":
        rows = rows_from_lists(list(map(native.encode_ordinary, texts)))
    else:
        rows = rows_from_buffers(native.encode(texts, return_type="numpy", num_threads=1))
    pq.write_table(pa.table({"input_ids": rows}), Path(output, "ids.parquet"), **PARQUET_OPTIONS)
    return len(rows)


def run_map(folder: str, file: str, output: str, loaded: Callable[[], None], _: str) -> object:
    import datasets
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    loaded()
    dataset = datasets.Dataset.from_json(file, cache_dir=output)
    call = lambda batch: {"input_ids": tokenizer(batch["text"], return_attention_mask=False)["input_ids"]}  # noqa: E731
    return len(dataset.map(call, batched=True, remove_columns=dataset.column_names))


def child(kind: str, folder: str, file: str, output: str, option: str) -> None:
    marks = []
    said = globals()[f"run_{kind}"](folder, file, output, lambda: marks.append(usage()), option)
    end = usage()
    # Not this process's ru_maxrss, which starts at its parent's.
    own = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    peak = max(int(own.split()[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) * 1024 / 1e6
    after = {f"{name} loaded": end[name] - marks[0][name] for name in end}
    print(json.dumps({**end, **after, "peak": peak, "said": said}))


def measure(kind: str, folder: Path, file: Path, option: object = "") -> dict:
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "TRANSFORMERS_VERBOSITY": "error",
    }
    one_core = {"RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, __file__, "child", kind, folder, file, output, str(option)]
        start = time.time()
        printed = subprocess.check_output(command, env={**os.environ, **quiet, **one_core})
    result = json.loads(printed)
    return {**result, "wall": result["wall"] - start}


def speed(folders: Callable[[str], Path], shared: Path, scratch: Path, repeats: int) -> None:
    files = {name: shared / "corpus" / name / "train.jsonl" for name in ("zh", "en")}
    with files["zh"].open("rb") as lines:
        (scratch / "five.jsonl").write_bytes(b"".join(islice(lines, 5)))
    print("| Tokenizer | Text | Engine | encode | Bare | map | ÷ bare | ÷ map | Seconds with start-up |")
    print("|---" * 9 + "|")
    gains = []
    for family, engines in BARE.items():
        folder = folders(family)
        runners = [("encode", 1), *(("bare", engine) for engine in engines), ("map", "")]
        idle = {
            (kind, option): min(
                measure(kind, folder, scratch / "five.jsonl", option)["cpu loaded"]
                for _ in range(1 if kind == "map" else repeats)
            )
            for kind, option in runners
        }
        for language, file in files.items():
            runs = {each: [] for each in runners}
            # They take turns, so that a busy moment hits them alike. map is slow enough to be steady.
            for each in [*runners[:-1] * repeats, runners[-1]]:
                runs[each].append(measure(each[0], folder, file, each[1]))
            best = {each: min(runs[each], key=lambda run: run["cpu loaded"]) for each in runners}
            rate = {
                each: file.stat().st_size / 1e6 / (best[each]["cpu loaded"] - idle[each]) for each in runners
            }
            shown = ours, bare, mapped = runners[0], max(runners[1:-1], key=rate.get), runners[-1]
            gains.append(rate[ours] / rate[mapped])
            cells = [
                *(f"`{family}`", language, best[ours]["said"], f"{rate[ours]:.1f}"),
                *(f"{rate[bare]:.1f} ({bare[1]})", f"{rate[mapped]:.1f}", f"{rate[ours] / rate[bare]:.2f}"),
                f"{gains[-1]:.1f}",
                ", ".join(f"{min(run['cpu'] for run in runs[each]):.1f}" for each in shown),
            ]
            print("|", " | ".join(cells), "|", flush=True)
    print(f"\nMB a CPU second. Geometric mean against datasets.map: {statistics.geometric_mean(gains):.1f}")


def write_distinct(shared: Path, file: Path, megabytes: int, *, one_document: bool = False) -> Path:
    """Chinese and English by turns, cut into short runs and shuffled, so that no clause comes twice."""
    import numpy as np

    import hf_tokext

    stocks = []
    for name, run in (("zh", 3), ("en", 16)):
        text = "".join(hf_tokext.Corpus(shared / "corpus" / name / "train.jsonl"))
        stocks.append(np.frombuffer(text[: len(text) // run * run].encode("utf-32-le"), f"V{run * 4}"))
    random = np.random.default_rng(0)
    with file.open("wb") as output:
        output.write(b'{"text": "' * one_document)
        while output.tell() < megabytes * 1e6:
            for stock in stocks:
                text = random.choice(stock, 50_000).tobytes().decode("utf-32-le")
                for start in range(0, len(text), 2000):
                    quoted = json.dumps(text[start : start + 2000], ensure_ascii=False)
                    output.write((quoted[1:-1] if one_document else f'{{"text": {quoted}}}\n').encode())
        output.write(b'"}\n' * one_document)
    return file


def scaling(folders: Callable[[str], Path], shared: Path, scratch: Path, repeats: int) -> None:
    file = write_distinct(shared, scratch / "text.jsonl", 150)
    print("| Tokenizer | One worker, s | Two, s | Gain | Gain with start-up |\n|---|---|---|---|---|")
    for family in BARE:
        runs = [
            [measure("encode", folders(family), file, workers) for workers in (1, 2)] for _ in range(repeats)
        ]
        (one, two), (whole_one, whole_two) = (
            [min(run[name] for run in each) for each in zip(*runs, strict=True)]
            for name in ("wall loaded", "wall")
        )
        print(
            f"| `{family}` | {one:.1f} | {two:.1f} | {one / two:.2f} | {whole_one / whole_two:.2f} |",
            flush=True,
        )


def memory(folders: Callable[[str], Path], shared: Path, scratch: Path, repeats: int) -> None:
    print("| Text | Tokenizer | Largest process, MB | CPU s |\n|---|---|---|---|")
    cases = [
        ("100 MB", 100, False, BARE),
        ("1 GB", 1000, False, BARE),
        ("One document of 100 MB", 100, True, ["llama2", "chatglm2-6b", "glm-4-9b-chat"]),
    ]
    for label, megabytes, one_document, families in cases:
        file = write_distinct(shared, scratch / "text.jsonl", megabytes, one_document=one_document)
        for family in families:
            run = measure("encode", folders(family), file, 1)
            print(f"| {label} | `{family}` | {run['peak']:.0f} | {run['cpu']:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", nargs="?", choices=["speed", "scaling", "memory"], default="speed")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    import hf_tokext

    scratch = Path(tempfile.mkdtemp())

    def folders(name: str) -> Path:
        if not (scratch / name).exists():
            hf_tokext.convert(arguments.shared / "vocab" / name, scratch / name)
        return scratch / name

    try:
        globals()[arguments.topic](folders, arguments.shared, scratch, arguments.repeats)
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["child"] else main()

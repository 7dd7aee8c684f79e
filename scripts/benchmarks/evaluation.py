"""evaluate, tune and route, each beside the plain work that it is measured against. All in CPU time.

python scripts/benchmarks/evaluation.py [evaluate] [memory] [tune] [route] [--shared ../shared]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hf_tokext
from hf_tokext.reading.read import read_vocabulary
from hf_tokext.writing.classes import exact_tokenizer

LANGUAGES = ("zh", "en", "ja", "ar", "tr")
EIGHT_SIZES = (4_000, 6_000, 8_000, 12_000, 16_000, 20_000, 24_000, 32_000)


def timed(work: Callable[[], Any], repeats: int = 2) -> tuple[float, Any]:
    """The best CPU time, child processes included, and the result."""
    times = []
    for _ in range(repeats):
        start = sum(os.times()[:4])
        result = work()
        times.append(sum(os.times()[:4]) - start)
    return min(times), result


def encode_and_decode(source: Path, corpus: Path) -> None:
    tokenizer = exact_tokenizer(read_vocabulary(source))
    for batch in hf_tokext.Corpus(corpus).batches():
        tokenizer.batch_decode(tokenizer(batch, add_special_tokens=False, verbose=False)["input_ids"])


def evaluate(shared: Path, scratch: Path) -> None:
    for name in ("llama2", "chatglm-6b", "glm-4-9b-chat"):
        for language in ("zh", "en"):
            pair = shared / "vocab" / name, shared / "corpus" / language / "train.jsonl"
            plain, ours = (
                timed(lambda run=run, pair=pair: run(*pair))[0]
                for run in (encode_and_decode, hf_tokext.evaluate)
            )
            print(f"evaluate {name} {language}: {ours:.2f} s, {ours / plain:.2f} times encoding and decoding")


def memory(shared: Path, scratch: Path) -> None:
    # VmHWM, since ru_maxrss would include what this process held when it started the child.
    code = "import sys, hf_tokext; hf_tokext.evaluate(*sys.argv[1:]); print(open('/proc/self/status').read())"
    for copies in (1, 8):
        corpus = scratch / "copies.jsonl"
        corpus.write_bytes((shared / "corpus" / "zh" / "train.jsonl").read_bytes() * copies)
        status = subprocess.check_output(
            [sys.executable, "-c", code, shared / "vocab" / "llama2", corpus], text=True
        )
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        print(f"evaluate on {corpus.stat().st_size / 1e6:.0f} MB: peak {peak:.0f} MB")


def tune(shared: Path, scratch: Path) -> None:
    for language in ("zh", "en"):
        run = {
            "corpus": shared / "corpus" / language / "train.jsonl",
            "output": scratch / "out",
            "overwrite": True,
        }
        one, _ = timed(lambda run=run: hf_tokext.train(**run, vocab_size=EIGHT_SIZES[-1]))
        search, _ = timed(lambda run=run: hf_tokext.tune(**run, sizes=EIGHT_SIZES, algorithms=["bpe"]))
        print(f"tune {language}, eight BPE sizes: {search:.2f} s, {search / one:.2f} times one training run")


def route(shared: Path, scratch: Path) -> None:
    corpora = [shared / "corpus" / language for language in LANGUAGES]
    folders = [
        hf_tokext.train(path / "train.jsonl", scratch / path.name, vocab_size=16_000).path for path in corpora
    ]
    mix = list(hf_tokext.Corpus(*(path / "test.jsonl" for path in corpora)))

    def try_all() -> int:
        rows = [
            exact_tokenizer(read_vocabulary(folder))(mix, add_special_tokens=False)["input_ids"]
            for folder in folders
        ]
        return sum(min(map(len, choices)) for choices in zip(*rows, strict=True))

    slow, best = timed(try_all)
    quick, tokens = timed(lambda: sum(len(each.ids) for each in hf_tokext.route(folders, mix)))
    print(f"route: {tokens / best - 1:+.3%} tokens on the best choices, in {quick / slow:.2f} of their time")


def main() -> None:
    parts = {part.__name__: part for part in (evaluate, memory, tune, route)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](arguments.shared, Path(scratch))


if __name__ == "__main__":
    main()

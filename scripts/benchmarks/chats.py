"""Compares `encode` on chats with `apply_chat_template`, and shows how it grows with a chat's length.

Usage: python scripts/benchmarks/chats.py TOKENIZER CHATS.jsonl [--engine NAME]

Every figure is CPU time on one core, the least of several runs. Start-up is left out: both sides have loaded
the tokenizer, and have encoded other chats. `encode` goes from the file to a finished Parquet shard.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

os.environ["TOKENIZERS_PARALLELISM"] = "false"

from transformers import AutoTokenizer

from hf_tokext import Corpus
from hf_tokext.encoding.run import divide
from hf_tokext.encoding.settings import EncodeSettings
from hf_tokext.encoding.shards import ShardWriter
from hf_tokext.reading.read import read_vocabulary

Messages = list[dict[str, str]]


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def write(path: Path, chats: list[Messages]) -> Path:
    lines = (json.dumps({"messages": chat}, ensure_ascii=False) + "\n" for chat in chats)
    path.write_text("".join(lines), "utf-8")
    return path


def encoder(source: str, engine: str | None, scratch: Path) -> Callable[[Path], float]:
    """Loads the engines as `encode` does, and returns a function that times the rest of its work."""
    vocabulary = read_vocabulary(source)
    settings = EncodeSettings().resolved(vocabulary)[0]
    writer = ShardWriter(vocabulary, settings, engine, scratch, skip_bad=False)

    def encode(path: Path) -> None:
        writer(0, list(divide(Corpus(path), vocabulary, settings)))
        (scratch / "000000.json").unlink()

    return lambda path: seconds(lambda: encode(path))


def long_chat(chats: list[Messages], turns: int) -> Messages:
    """Joins real exchanges. Each is numbered, so that no cache sees a text twice."""
    messages = [message for message in chain.from_iterable(chats) if message["role"] != "system"]
    texts = islice(cycle(message["content"][:100] for message in messages), turns)
    return [{"role": ("user", "assistant")[n % 2], "content": f"{n} {text}"} for n, text in enumerate(texts)]


def peak(source: str, scratch: Path, size: int, text: str) -> str:
    answer = (text * (size // len(text) + 1)).encode()[:size].decode(errors="ignore")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": answer}]
    command: list[Any] = [
        Path(sys.executable).with_name("hf-tokext"),
        "encode",
        source,
        write(scratch / "large.jsonl", [chat]),
    ]
    run = subprocess.run([*command, "-o", scratch / str(size)], capture_output=True, text=True)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000
    return f"{'refused' if 'a chat of over' in run.stderr else run.stderr or 'encoded'}, peak {megabytes} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer")
    parser.add_argument("chats", type=Path)
    parser.add_argument("--engine")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--memory", action="store_true", help="Also encode one chat of 20 MB, and one of 3.9."
    )
    arguments = parser.parse_args()
    lines = arguments.chats.read_bytes().splitlines()
    chats: list[Messages] = [json.loads(line)["messages"] for line in lines]
    with tempfile.TemporaryDirectory() as folder:
        scratch, times = Path(folder), dict[str, list[float]]()
        if arguments.memory:
            text = "\n".join(message["content"] for message in chain.from_iterable(chats))
            for size in (20_000_000, 3_900_000):
                print(f"One chat of {size / 1e6:g} MB: {peak(arguments.tokenizer, scratch, size, text)}")
        warm_up = [[{"role": role, "content": "Good morning"} for role in ("user", "assistant") * 2]]
        for _ in range(arguments.repeats):
            # Both sides are loaded anew, since their caches would otherwise know the text.
            tokenizer: Any = AutoTokenizer.from_pretrained(arguments.tokenizer)
            tokenizer.apply_chat_template(warm_up)
            encode = encoder(arguments.tokenizer, arguments.engine, scratch)
            encode(write(scratch / "warm.jsonl", warm_up))
            found = {
                "apply_chat_template": seconds(partial(tokenizer.apply_chat_template, chats)),
                "encode": encode(arguments.chats),
            }
            for turns in (200, 2000):
                found[f"{turns} turns"] = encode(write(scratch / "long.jsonl", [long_chat(chats, turns)]))
            for name, time_taken in found.items():
                times.setdefault(name, []).append(time_taken)
    best = {name: min(each) for name, each in times.items()}
    print(*(f"{name}: {time_taken:.3f} s" for name, time_taken in best.items()), sep="\n")
    print(f"encode / apply_chat_template: {best['encode'] / best['apply_chat_template']:.2f}")
    print(f"2,000 turns / 200: {best['2000 turns'] / best['200 turns']:.1f}")


if __name__ == "__main__":
    main()

"""`grow`, batch by batch, against one `extend` on all of the text.

    python scripts/benchmarks/grow.py [--shared ../shared] [--batches 10] [--room 4000]

LLaMA is extended on zh, and then meets zh-law. One vocabulary stays in memory; the other is stopped and
reloaded from its last folder for every batch. Times are CPU seconds on one thread.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import hf_tokext
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary


def run(shared: Path, scratch: Path, batches: int, room: int) -> None:
    corpora = shared / "corpus"
    train, test = (list(hf_tokext.Corpus(corpora / "zh-law" / f"{name}.jsonl")) for name in ("train", "test"))

    def tokens(folder: Path) -> int:
        return sum(map(len, Encoder(read_vocabulary(folder)).encode(test)))

    base = hf_tokext.extend(
        shared / "vocab" / "llama2", corpora / "zh" / "train.jsonl", scratch / "base", add=17_953
    ).folder
    at_once = tokens(hf_tokext.extend(base.path, train, scratch / "at-once", add=room).folder.path)
    print(f"The base: {tokens(base.path):,} tokens. One extend by {room:,}: {at_once:,}.")
    print("| Batch | Pieces added | Tokens | Against one extend | Ids moved | Seconds |")
    print("|--:" * 6 + "|")

    running, last = hf_tokext.DynamicVocabulary(base.path, max_size=base.size + room), base.path
    for number in range(batches):
        batch = train[len(train) * number // batches : len(train) * (number + 1) // batches]
        running.watch(batch)
        if running.due():
            running.update()
        start = time.process_time()
        folder = hf_tokext.grow(
            last, batch, scratch / str(number), state=scratch / "state", max_size=base.size + room
        ).folder
        took = time.process_time() - start
        old, new = read_vocabulary(last).ids, read_vocabulary(folder.path).ids
        moved, count, last = sum(new.get(text) != old[text] for text in old), tokens(folder.path), folder.path
        cells = f"{folder.size - base.size:,} | {count:,} | {count / at_once - 1:+.1%} | {moved} | {took:.1f}"
        print(f"| {number + 1} | {cells} |", flush=True)
    kept = running.write(scratch / "running").path
    same = all(
        (kept / name).read_bytes() == (last / name).read_bytes()
        for name in ("tokenizer.model", "tokenizer.json")
    )
    print(f"Never stopped, against reloaded for every batch: {'the same bytes' if same else 'DIFFERENT'}.")
    print(f"The state is {(scratch / 'state').stat().st_size / 1e6:.1f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--room", type=int, default=4000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.shared, Path(scratch), options.batches, options.room)


if __name__ == "__main__":
    main()

"""Each segmenter's accuracy and speed beside pure-Python jieba's, and what --segmenter does to a vocabulary.

    python scripts/benchmarks/segment.py [--shared ../shared] [--models out/segmenters]
        [--only methods|pieces]

Models that are missing from --models are trained there first. Times are CPU seconds on one thread.
"""

import argparse
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import hf_tokext

TRAINED = ("dict", "hmm", "crf", "neural")
MEGABYTE = 333_334


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def model(corpora: Path, models: Path, method: str) -> Path:
    folder, labelled = models / method, corpora / "segmentation"
    if not (folder / "segmenter.npz").exists():
        train = partial(
            hf_tokext.train_segmenter, labelled / "train.txt", folder, method=method, dev=labelled / "dev.txt"
        )
        print(f"Trained {method} in {seconds(train, 1):.1f} s")
    return folder


def methods(corpora: Path, models: Path) -> None:
    import jieba

    jieba.setLogLevel(logging.ERROR)
    jieba.initialize()
    texts = list(hf_tokext.Corpus(corpora / "zh" / "test.jsonl"))
    size = sum(map(len, texts))
    # Han alone, so that no punctuation or space breaks the work up; and one character, where all words tie.
    lines = [(re.sub("[^一-鿿]", "", "".join(texts)) * 2)[:MEGABYTE], "一" * MEGABYTE]
    peer = size / seconds(lambda: [jieba.lcut(text) for text in texts])
    sources = {"rule": "rule", "jieba": "jieba"} | {name: model(corpora, models, name) for name in TRAINED}

    print("| Method | F1 | Recall on unseen words | Characters a second | Times jieba's | 1 MB over 0.1 MB |")
    print("|---|--:|--:|--:|--:|--:|")
    print(f"| Pure-Python jieba | | | {peer:,.0f} | 1 | |")
    for name, source in sources.items():
        cut = hf_tokext.load_segmenter(source)
        scores = hf_tokext.segment(method=cut, gold=corpora / "segmentation" / "test.txt").scores
        repeats = 1 if name == "neural" else 2
        speed = size / seconds(partial(cut.cut, texts), repeats)
        growth = max(
            seconds(partial(cut, line), repeats) / seconds(partial(cut, line[: MEGABYTE // 10]), 2)
            for line in lines
        )
        print(
            f"| `{name}` | {scores.f1:.2f} | {scores.unseen_recall:.1f} | {speed:,.0f} | {speed / peer:.2f} "
            f"| {growth:.1f} |",
            flush=True,
        )


def pieces(shared: Path, models: Path, impact: bool) -> None:
    corpora = shared / "corpus"
    train, test = corpora / "zh" / "train.jsonl", corpora / "zh" / "test.jsonl"
    crf = model(corpora, models, "crf")
    extend = partial(hf_tokext.extend, shared / "vocab" / "llama2", train, add=17_953)
    new = partial(hf_tokext.train, train, vocab_size=16_000)
    makers = {
        "train": new,
        "train --segmenter jieba": partial(new, segmenter="jieba"),
        "train --segmenter crf": partial(new, segmenter=crf),
        "train --algorithm word --segmenter crf": partial(new, algorithm="word", segmenter=crf),
        "extend": extend,
        "extend --segmenter jieba": partial(extend, segmenter="jieba"),
        "extend --segmenter crf": partial(extend, segmenter=crf),
    }
    print("| Command | Tokens | Boundary F1 | Bits per byte | Seconds |\n|---|--:|--:|--:|--:|")
    for name, make in makers.items():
        with tempfile.TemporaryDirectory() as folder:
            took = seconds(partial(make, folder), 1)
            (row,) = hf_tokext.evaluate([folder], test, gold=corpora / "segmentation" / "test.txt")
            bits = ""
            if impact:
                (trained,) = hf_tokext.evaluate([folder], train, model_impact=True)
                bits = f"{trained['bits_per_byte']:.3f} ± {trained['bits_per_byte_sd']:.3f}"
        print(
            f"| `{name}` | {row['tokens']:,} | {row['boundary_f1'] * 100:.1f} | {bits} | {took:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--models", type=Path, default=Path("out/segmenters"))
    parser.add_argument("--only", choices=("methods", "pieces"))
    parser.add_argument(
        "--no-impact", action="store_true", help="Skip the language models, which take most of the time."
    )
    options = parser.parse_args()
    if options.only != "pieces":
        methods(options.shared / "corpus", options.models)
    if options.only != "methods":
        pieces(options.shared, options.models, not options.no_impact)


if __name__ == "__main__":
    main()

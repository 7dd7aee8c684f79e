"""What wider boundaries save on held-out text.

    python scripts/benchmarks/boundaries.py ../shared

It extends each base on a corpus's train.jsonl, and counts the tokens of its test.jsonl, and the pure-ASCII
English lines that get other ids.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import hf_tokext
from hf_tokext.formats.encoder import Encoder
from hf_tokext.reading.read import read_vocabulary

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [
    ("qwen3", "zh", 8_000, "ascii"),
    ("qwen3", "hi", 4_000, "ascii"),
    ("qwen3", "th", 4_000, "ascii"),
    ("qwen3", "en", 2_000, "none"),
    (SMOLLM2, "zh", 16_000, "ascii"),
]


def tokens(shared: Path, output: Path) -> None:
    english = hf_tokext.Corpus(shared / "corpus/en/test.jsonl")
    lines = [line for text in english for line in text.splitlines() if line.strip() and line.isascii()]
    print("| Base | Corpus | Added | Boundaries | Before | After | ASCII lines changed |")
    for (name, language, add, protect), boundaries in product(CASES, ("base", "words", "phrases")):
        base = name if name == SMOLLM2 else shared / "vocab" / name
        train, test = (shared / "corpus" / language / f"{split}.jsonl" for split in ("train", "test"))
        options = {"add": add, "boundaries": boundaries, "protect": protect, "eval_corpus": test}
        counted = hf_tokext.extend(base, train, output, overwrite=True, **options).comparison
        before, after = (Encoder(read_vocabulary(source)).encode(lines) for source in (base, output))
        changed = sum(old != new for old, new in zip(before, after, strict=True))
        print(
            f"| {name} | {language} | {add:,} | {boundaries} | {counted.tokens_before:,} "
            f"| {counted.tokens_after:,} | {changed} of {len(lines)} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        tokens(parser.parse_args().shared, Path(scratch, "out"))


if __name__ == "__main__":
    main()

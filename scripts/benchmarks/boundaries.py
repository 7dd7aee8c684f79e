"""What wider boundaries save on held-out text, and how long a long list of terms takes.

    python scripts/benchmarks/boundaries.py ../shared [--only tokens|terms]

tokens  Extends each base on a corpus's train.jsonl, and counts the tokens of its test.jsonl, and the
        pure-ASCII English lines that get other ids.
terms   Adds 100,000 made-up terms, half Latin and half Han, to Qwen3.
"""

import argparse
import random
import tempfile
import time
from itertools import product
from pathlib import Path

import hf_tokext
from hf_tokext.folders.read import read_vocabulary
from hf_tokext.formats.encoder import Encoder

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = [
    ("qwen3", "zh", 8_000, "ascii"),
    ("qwen3", "hi", 4_000, "ascii"),
    ("qwen3", "th", 4_000, "ascii"),
    ("qwen3", "en", 2_000, "none"),
    (SMOLLM2, "zh", 16_000, "ascii"),
]
TERMS = 100_000
SYLLABLES = "a cor di fen gly hy lo mab nex ol pra quin ri sta thro um vir xa zol ine"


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


def terms(shared: Path, output: Path) -> None:
    rng, syllables = random.Random(0), SYLLABLES.split()
    han = sorted({c for c in (shared / "corpus/zh/train.jsonl").read_text()[:100_000] if "一" <= c <= "龥"})
    found: dict[str, None] = {}
    while len(found) < TERMS:
        found["".join(rng.choices(han if len(found) % 2 else syllables, k=rng.randint(3, 5)))] = None
    start = time.process_time()
    result = hf_tokext.extend(shared / "vocab/qwen3", output=output, words=list(found), overwrite=True)
    seconds = time.process_time() - start
    print(f"{len(result.pieces):,} pieces, {len(result.refused_words):,} terms refused, {seconds:.0f} CPU s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--only", choices=["tokens", "terms"])
    arguments = parser.parse_args()
    for part in (tokens, terms):
        if arguments.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                part(arguments.shared, Path(scratch, "out"))


if __name__ == "__main__":
    main()

"""The figures of docs/terms.md: how often frequent law terms are whole, and how often llama.cpp agrees.

Usage: python scripts/benchmarks/terms.py BASE TRAIN TEST, with llama-tokenize on the PATH.
"""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import rjieba
from tokenizers import Tokenizer

import hf_tokext


def measure(base: str, terms: list[str], text: str, folder: Path) -> None:
    result = hf_tokext.extend(base, output=folder / "out", words=terms)
    old, new = (Tokenizer.from_file(str(Path(path, "tokenizer.json"))) for path in (base, folder / "out"))
    fresh = {term for term in terms if len(old.encode(term, add_special_tokens=False)) > 1}
    encoding = new.encode(text, add_special_tokens=False)
    cuts = {start for start, _ in encoding.offsets}
    matches = re.finditer("|".join(sorted(fresh, key=len, reverse=True)), text)
    whole = [cuts.isdisjoint(range(match.start() + 1, match.end())) for match in matches]
    overlaps = hf_tokext.export(folder / "out", folder / "out.gguf", corpus=[text]).overlaps
    print(f"{len(fresh)} new terms, {len(result.pieces)} ids")
    print(f"  {sum(whole) / len(whole):.2%} of their {len(whole):,} occurrences are whole")
    print(
        f"  {len(old.encode(text)):,} -> {len(encoding):,} tokens; llama.cpp differs at {overlaps} overlaps"
    )


def main(base: str, train: str, test: str) -> None:
    words = Counter(word for text in hf_tokext.Corpus(train) for word in rjieba.cut(text))
    for shortest in (3, 2):
        terms = [word for word, _ in words.most_common() if re.fullmatch(f"[一-鿿]{{{shortest},}}", word)]
        with tempfile.TemporaryDirectory() as folder:
            measure(base, terms[:300], "\n".join(hf_tokext.Corpus(test)), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])

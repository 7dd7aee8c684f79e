"""The figures of docs/terms.md: how often frequent law terms are one token, and how often llama.cpp agrees.

Usage: python scripts/benchmarks/terms.py BASE TRAIN TEST, with llama-tokenize on the PATH.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path

import rjieba
from tokenizers import Tokenizer

import hf_tokext


def spans(ids: list[int], sizes: dict[int, int]) -> set[tuple[int, int]]:
    """Each token as its id and the byte at which it ends."""
    return set(zip(ids, accumulate(sizes[index] for index in ids), strict=True))


def measure(base: str, terms: list[str], text: str, folder: Path) -> None:
    result = hf_tokext.extend(base, output=folder / "out", words=terms)
    tokenizer = Tokenizer.from_file(str(folder / "out/tokenizer.json"))
    encoding = tokenizer.encode(text, add_special_tokens=False)
    found = {match.span() for match in re.finditer("|".join(sorted(terms, key=len, reverse=True)), text)}
    whole = len(found & set(encoding.offsets))
    print(
        f"{len(terms)} terms, {len(result.pieces)} ids: {whole / len(found):.2%} of {len(found):,} are whole"
    )

    hf_tokext.export(folder / "out", folder / "out.gguf")
    command = [
        "llama-tokenize",
        "-m",
        str(folder / "out.gguf"),
        "--stdin",
        "--ids",
        "--no-escape",
        "--no-bos",
    ]
    theirs = json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    sizes = {index: len(piece) for piece, index in tokenizer.get_vocab().items()}
    sizes |= {
        index: len(token.content.encode()) for index, token in tokenizer.get_added_tokens_decoder().items()
    }
    other = spans(encoding.ids, sizes) - spans(theirs, sizes)
    print(f"  llama.cpp differs on {len(other):,} of {len(encoding.ids):,} tokens")


def main(base: str, train: str, test: str) -> None:
    words = Counter(word for text in hf_tokext.Corpus(train) for word in rjieba.cut(text))
    for shortest in (3, 2):
        terms = [word for word, _ in words.most_common() if re.fullmatch(f"[一-鿿]{{{shortest},}}", word)]
        with tempfile.TemporaryDirectory() as folder:
            measure(base, terms[:300], "\n".join(hf_tokext.Corpus(test)), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])

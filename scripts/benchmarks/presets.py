"""What each preset gains on held-out text, against the default settings at the same size.

    python scripts/benchmarks/presets.py ../shared/corpus

CORPORA holds a folder for each corpus below, with a train.jsonl and a test.jsonl. The code corpus is this
Python's standard library, of which every tenth module is held out.
"""

import argparse
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

import hf_tokext

#: With the character coverage that the literature suggests, which the presets were measured against.
LANGUAGES = {"en": 0.990, "zh": 0.995, "ja": 0.998, "ar": 0.992, "tr": 0.990, "hi": None, "th": None}
DOMAINS = {"legal": "zh-law", "classical": "zh-classical"}
DOMAIN_SIZE = 16_000


def measure(train: list[str], test: list[str], **options: Any) -> tuple[int, int, int]:
    """The size, the tokens of `test`, and how many of those are single bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = hf_tokext.train(train, Path(scratch, "out"), **options)
        model = SentencePieceProcessor(model_file=str(folder.path / "tokenizer.model"))
    ids = [index for row in model.encode(test) for index in row]
    return folder.size, len(ids), sum(map(model.is_byte, ids))


def report(
    name: str, train: list[str], test: list[str], coverage: float | None = None, **options: Any
) -> None:
    size, tokens, as_bytes = measure(train, test, **options)
    _, plain, plain_bytes = measure(train, test, vocab_size=size)
    other = ""
    if coverage:
        fixed = measure(train, test, character_coverage=coverage, **options)[1]
        other = f"{fixed / plain - 1:+.1%} at {coverage:.3f}"
    print(
        f"| {options.get('language') or options['domain']} | {name} | {size:,} | {plain:,} "
        f"| {tokens:,} ({tokens / plain - 1:+.1%}) | {plain_bytes:,} → {as_bytes:,} | {other} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    corpora = parser.parse_args().corpora

    def splits(name: str) -> tuple[list[str], list[str]]:
        train, test = (hf_tokext.Corpus(corpora / name / f"{split}.jsonl") for split in ("train", "test"))
        return list(train), list(test)

    print("| Preset | Corpus | Size | Default | With the preset | Byte tokens | With a fixed coverage |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for language, coverage in LANGUAGES.items():
        report(language, *splits(language), coverage, language=language)
    for domain, name in DOMAINS.items():
        report(name, *splits(name), domain=domain, vocab_size=DOMAIN_SIZE)
    modules = [path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]
    train = [text for index, text in enumerate(modules) if index % 10 != 5]
    report("Python's library", train, modules[5::10], domain="code", vocab_size=DOMAIN_SIZE)


if __name__ == "__main__":
    main()

"""What the rules of evidence cost: held-out tokens with them, against those with --no-evidence.

    python scripts/benchmarks/evidence.py ../shared/corpus

CORPORA holds a folder for each corpus below, with a train.jsonl and a test.jsonl. The sums, logs, word lists
and speech units are generated, and a tenth of each is held out.
"""

import argparse
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import hf_tokext
from hf_tokext.training.settings import TooLarge

CORPORA = ["en", "zh", "ja", "ar", "tr", "hi", "th", "zh-law", "zh-classical"]
GENERATED_SIZE, LINES = 2_000, 20_000
EVENTS = ["request {id} completed in {n} ms", "connection refused by 10.0.{n}.1", "cache miss for key {id}"]


def tokens(train: list[str], test: list[str], **options: Any) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = hf_tokext.train(train, Path(scratch, "out"), **options)
        tokenizer = Tokenizer.from_file(str(folder.path / "tokenizer.json"))
    return sum(len(row.ids) for row in tokenizer.encode_batch_fast(test))


def report(name: str, train: list[str], test: list[str], **options: Any) -> None:
    try:
        plain = tokens(train, test, evidence=False, **options)
    except TooLarge as error:
        options["vocab_size"] = error.most
        plain = tokens(train, test, evidence=False, **options)
    try:
        cost = f"{tokens(train, test, **options) / plain - 1:+.1%}"
    except hf_tokext.TokextError as error:
        cost = f"Refused: {error.message}"
    print(f"| {name} | {plain:,} | {cost} |", flush=True)


def generated(english: list[str]) -> Iterator[tuple[str, list[str]]]:
    draw = random.Random(0)
    for form in ("{} + {} = {}", "{}+{}={}"):
        for limit in (100, 1_000, 1_000_000):
            terms = [(draw.randrange(limit), draw.randrange(limit)) for _ in range(LINES)]
            yield (
                f"Sums, `{form.format('a', 'b', 'c')}`, below {limit:,}",
                [form.format(a, b, a + b) for a, b in terms],
            )
    events = (
        draw.choice(EVENTS).format(id=draw.randbytes(4).hex(), n=draw.randrange(255)) for _ in range(LINES)
    )
    yield "Logs", [f"12:{draw.randrange(60):02}:{draw.randrange(60):02} INFO {event}" for event in events]
    words = re.findall("[A-Za-z]+", " ".join(english))
    distinct = list(dict.fromkeys(words))
    yield "Distinct words, one a line", draw.sample(distinct, len(distinct))
    for count in (50_000, 500_000):
        yield f"{count:,} running words, one a line", words[:count]
    units, weights = draw.sample([str(unit) for unit in range(500)], 500), [1 / (5 + n) for n in range(500)]
    for name, gap in (("spaces", " "), ("commas", ",")):
        yield (
            f"Speech units, with {name}",
            [gap.join(draw.choices(units, weights, k=100)) for _ in range(2_000)],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", choices=["languages", "generated"])
    arguments = parser.parse_args()

    def split(name: str, part: str) -> list[str]:
        return list(hf_tokext.Corpus(arguments.corpora / name / f"{part}.jsonl"))

    print("| Corpus | With `--no-evidence` | With the rules |\n|---|--:|--:|")
    if arguments.only != "generated":
        for name in CORPORA:
            report(name, split(name, "train"), split(name, "test"), language=name.partition("-")[0])
        report("tr, with no preset", split("tr", "train"), split("tr", "test"), vocab_size=45_000)
    if arguments.only != "languages":
        for name, lines in generated(split("en", "train")):
            report(name, lines[len(lines) // 10 :], lines[: len(lines) // 10], vocab_size=GENERATED_SIZE)


if __name__ == "__main__":
    main()

"""Bits per byte of SmolLM2 with 4,000 new Chinese tokens, for each way of making their rows.

    python scripts/benchmarks/adapt.py ../shared/corpus --minutes 15

It learns from zh/train. It scores the first 20 KB of zh/test and 10 KB of en/test, in pieces of at most 300
characters after BOS, with the saved models as transformers loads them. Scoring takes a few minutes.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext


def first_pieces(file: Path, size: int) -> list[str]:
    pieces: list[str] = []
    for text in hf_tokext.Corpus(file):
        for start in range(0, len(text), 300):
            if size <= 0:
                return pieces
            pieces.append(text[start : start + 300])
            size -= len(pieces[-1].encode())
    return pieces


@torch.no_grad()
def score(model: Any, tokenizer: Any, pieces: list[str]) -> tuple[float, int]:
    """Bits per byte, and tokens."""
    nats, tokens = 0.0, 0
    for ids in tokenizer(pieces, add_special_tokens=False)["input_ids"]:
        row = torch.tensor([[tokenizer.bos_token_id, *ids]])
        nats += float(model(row, labels=row).loss) * len(ids)
        tokens += len(ids)
    return nats / math.log(2) / len("".join(pieces).encode()), tokens


def load(source: str | Path) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), AutoTokenizer.from_pretrained(
        source
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path, help="the folder that holds zh/ and en/")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a byte-level BPE model"
    )
    parser.add_argument("--add", type=int, default=4000)
    parser.add_argument("--minutes", type=float, default=15, help="0 leaves the fit out")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the folders here, and keep them")
    args = parser.parse_args()
    train = args.corpora / "zh/train.jsonl"
    chinese = first_pieces(args.corpora / "zh/test.jsonl", 20_000)
    english = first_pieces(args.corpora / "en/test.jsonl", 10_000)

    def report(name: str, model: Any, tokenizer: Any) -> None:
        (zh, tokens), (en, _) = (score(model, tokenizer, pieces) for pieces in (chinese, english))
        print(f"{name:<44}Chinese {zh:.3f} in {tokens:>6,} tokens   English {en:.4f}", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        home = args.keep or Path(scratch)
        extended = hf_tokext.extend(args.model, train, home / "tokenizer", add=args.add).folder.path
        if args.minutes:
            wall, cpu = time.monotonic(), time.process_time()
            fit = hf_tokext.adapt(
                args.model, extended, home / "fitted", corpus=train, minutes=args.minutes
            ).fit
            wall, cpu = time.monotonic() - wall, time.process_time() - cpu
            print(f"The fit took {wall / 60:.1f} minutes and {cpu / 60:.1f} CPU minutes: {fit}")
            report(f"adapt --corpus, {args.minutes:g} minutes", *load(home / "fitted"))
        report("adapt, no corpus", *load(hf_tokext.adapt(args.model, extended, home / "plain").folder.path))

        model, old = load(args.model)
        report("The base", model, old)
        new = AutoTokenizer.from_pretrained(extended)
        torch.manual_seed(0)
        rows = model.resize_token_embeddings(len(new), mean_resizing=True).weight.data
        report("transformers' resize_token_embeddings", model, new)
        for index in range(len(old), len(new)):
            spelling = old.backend_tokenizer.model.tokenize(new.convert_ids_to_tokens(index))
            rows[index] = rows[[token.id for token in spelling]].mean(0)
        report("The mean of the tokens that spell it", model, new)


if __name__ == "__main__":
    main()

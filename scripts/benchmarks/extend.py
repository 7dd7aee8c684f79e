"""`extend` against the classic recipe in tokens, and against SentencePiece's trainer in time.

    python scripts/benchmarks/extend.py [--shared ../shared] [--only tokens|cost]

Pieces are learned on each corpus's train.jsonl and counted on its test.jsonl. Times are the CPU seconds of
whole processes on one thread, the best of --repeats. Unix only.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Base, corpus, pieces added, --protect.
CASES = [
    ("llama2", "zh", 17_953, "ascii"),
    ("llama2", "ja", 8_000, "ascii"),
    ("llama2", "ar", 8_000, "ascii"),
    ("llama2", "tr", 4_000, "none"),
    (SMOLLM2, "zh", 16_000, "ascii"),
    (SMOLLM2, "ar", 8_000, "ascii"),
    (SMOLLM2, "tr", 4_000, "none"),
]
ONE_THREAD = {"RAYON_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def documents(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def train_donor(corpus: Path, size: int) -> bytes:
    """SentencePiece's BPE on the text as it is. By default it would fold characters and drop long rows."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(documents(corpus)),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        normalization_rule_name="identity",
        max_sentence_length=1 << 24,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def extend_command(shared: Path, base: str, corpus: Path, add: int, output: Path, *flags: str) -> list[str]:
    source = base if base == SMOLLM2 else str(shared / "vocab" / base)
    arguments = [source, str(corpus), "--add", str(add), "-o", str(output), "--overwrite", *flags]
    return [sys.executable, "-c", "from hf_tokext.cli import main; main()", "extend", *arguments]


def measure(command: list[str]) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen(command, env=os.environ | ONE_THREAD, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def cost(shared: Path, scratch: Path, repeats: int) -> None:
    corpus, tenfold, output = shared / "corpus/zh/train.jsonl", scratch / "tenfold.jsonl", scratch / "out"
    # Repeats are the worst case for memory if they are not screened out: every pair is then indexed.
    with tenfold.open("wb") as file:
        file.writelines([corpus.read_bytes()] * 10)
    commands = {
        "SentencePiece BPE, 20,000 pieces": [sys.executable, __file__, "--train-donor", str(corpus)],
        "extend LLaMA by 17,953": extend_command(shared, "llama2", corpus, 17_953, output),
        "extend SmolLM2 by 16,000": extend_command(shared, SMOLLM2, corpus, 16_000, output),
        "extend LLaMA, ten times the text": extend_command(
            shared, "llama2", tenfold, 17_953, output, "--no-evidence"
        ),
        "extend SmolLM2, ten times the text": extend_command(
            shared, SMOLLM2, tenfold, 16_000, output, "--no-evidence"
        ),
    }
    print("| On zh | CPU s | Times SentencePiece | Peak MB |\n|---|---|---|---|")
    peer = None
    for name, command in commands.items():
        seconds, memory = min(measure(command) for _ in range(1 if str(tenfold) in command else repeats))
        peer = peer or seconds
        print(f"| {name} | {seconds:.1f} | {seconds / peer:.1f} | {memory:,.0f} |", flush=True)


def tokens(shared: Path, scratch: Path) -> None:
    from dataclasses import replace

    from hf_tokext.formats.encoder import Encoder
    from hf_tokext.formats.sentencepiece import SentencePieceModel, parse_sentencepiece
    from hf_tokext.reading.read import read_vocabulary
    from hf_tokext.vocabulary import Piece, Vocabulary

    lines = "\n".join(documents(shared / "corpus/en/test.jsonl")).split("\n")
    english = [line for line in lines if line.strip() and line.isascii()]

    def total(vocabulary: Vocabulary, texts: list[str]) -> str:
        return f"{sum(map(len, Encoder(vocabulary).encode(texts))):,}"

    def changed(old: Vocabulary, new: Vocabulary) -> int:
        return sum(
            a != b for a, b in zip(Encoder(old).encode(english), Encoder(new).encode(english), strict=True)
        )

    print("| Base | Corpus | Added | Before | extend | Without the leading ▁ | ASCII lines changed ", end="")
    print(f"of {len(english)} | Classic | ASCII lines changed |\n{'|---' * 9}|")
    for base, language, add, protect in CASES:
        corpus, output = shared / "corpus" / language / "train.jsonl", scratch / "out"
        measure(extend_command(shared, base, corpus, add, output, "--protect", protect))
        old = read_vocabulary(base if base == SMOLLM2 else shared / "vocab" / base)
        new, test = read_vocabulary(output), documents(corpus.with_name("test.jsonl"))
        bare, classic = "", ["", ""]
        if isinstance(new.model, SentencePieceModel):
            # tokenizer-extension counts with add_dummy_prefix off. These protobuf bytes turn it off.
            bare = total(
                replace(new, model=replace(new.model, header=new.model.header + b"\x1a\x02\x18\x00")), test
            )
            # The classic recipe, tuned: the donor's alphabet, then its first merges.
            donor = parse_sentencepiece(train_donor(corpus, 2 * add + 4_000))
            missing = sorted(
                (p.text for p in donor.pieces if p.text not in old.ids), key=lambda t: len(t) > 1
            )
            merged = old.with_pieces(map(Piece, missing[:add]))
            classic = [total(merged, test), str(changed(old, merged))]
        row = [base.split("/")[-1], language, f"{add:,}", total(old, test), total(new, test), bare]
        print("|", " | ".join([*row, str(changed(old, new)), *classic]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark hf-tokext extend.")
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[3] / "shared")
    parser.add_argument("--only", choices=["tokens", "cost"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--train-donor", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train_donor:
        train_donor(args.train_donor, 20_000)
        return
    with tempfile.TemporaryDirectory() as scratch:
        # First, because a child's peak memory starts from that of the process that forks it.
        if args.only != "tokens":
            cost(args.shared, Path(scratch), args.repeats)
        if args.only != "cost":
            tokens(args.shared, Path(scratch))


if __name__ == "__main__":
    main()

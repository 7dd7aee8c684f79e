"""`train` against the bare trainers: tokens on held-out text, CPU time, and memory on a large corpus.

    python scripts/benchmarks/train.py ../shared/corpus
    python scripts/benchmarks/train.py ../shared/corpus --memory 1000

CORPORA holds zh/ and en/, each with a train.jsonl and a test.jsonl.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sentencepiece
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

import hf_tokext

SIZE = 16_000
Count = Callable[[list[str]], int]


def read(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def bare_sentencepiece(corpus: Path, output: Path, algorithm: str) -> Count:
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(read(corpus)),
        model_prefix=str(output / "bare"),
        model_type=algorithm,
        vocab_size=SIZE,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        byte_fallback=True,
        max_sentence_length=1 << 30,
        num_threads=1,
        minloglevel=2,
    )
    model = str(output / "bare.model")
    return lambda texts: sum(map(len, sentencepiece.SentencePieceProcessor(model_file=model).encode(texts)))


def bare_byte_bpe(corpus: Path, output: Path, algorithm: str) -> Count:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=SIZE, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(read(corpus), trainer)
    tokenizer.save(str(output / "bare.json"))
    return lambda texts: sum(len(encoding.ids) for encoding in tokenizer.encode_batch(texts))


def compare(folder: Path, algorithm: str, repeat: int, scratch: Path) -> str:
    """The least CPU time of `repeat` runs each, taken in turn."""
    corpus, output = folder / "train.jsonl", scratch / "ours"
    bare, learning, whole = [], [], []
    began: dict[str, float] = {}

    def note(stage: str, done: int, total: int | None) -> None:
        began.setdefault(stage, time.process_time())

    for _ in range(repeat):
        start = time.process_time()
        count = (bare_byte_bpe if algorithm == "byte-bpe" else bare_sentencepiece)(corpus, scratch, algorithm)
        bare.append(time.process_time() - start)
        began.clear()
        gc.collect()
        start = time.process_time()
        hf_tokext.train(corpus, output, vocab_size=SIZE, algorithm=algorithm, overwrite=True, progress=note)  # type: ignore[arg-type]
        whole.append(time.process_time() - start)
        learning.append(began["Writing and checking"] - start)
    test = read(folder / "test.jsonl")
    tokenizer = AutoTokenizer.from_pretrained(output, trust_remote_code=True)
    ours, theirs = sum(map(len, tokenizer(test, add_special_tokens=False)["input_ids"])), count(test)
    return (
        f"| {folder.name} | {algorithm} | {theirs:,} | {ours:,} ({ours / theirs - 1:+.2%}) | {min(bare):.2f} "
        f"| {min(learning) / min(bare):.2f} | {min(whole) / min(bare):.2f} |"
    )


def write_large(source: Path, target: Path, megabytes: int, *, one_line: bool) -> None:
    """Random cuts of the source, spliced, so that the text does not repeat itself as copies would."""
    text, choose = " ".join(read(source)).replace("\n", " "), random.Random(0)
    if one_line:
        text = text.replace(" ", "")
    with target.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            starts = (choose.randrange(len(text)) for _ in range(20))
            file.write(
                ("".join(text[start : start + 30] for start in starts) + "\n" * (not one_line)).encode()
            )


def peak_memory(corpus: Path, algorithm: str, output: Path) -> str:
    command = [sys.executable, "-c", "from hf_tokext.cli import main; main()", "train", str(corpus)]
    command += ["-o", str(output), "--vocab-size", "32000", "--algorithm", algorithm, "--overwrite"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"train failed on {corpus.name}")
    counts = json.loads((output / "hf_tokext.json").read_bytes())["corpus"]
    return (
        f"| {corpus.stem} | {counts['bytes'] / 1e6:,.0f} | {algorithm} "
        f"| {counts.get('sampled', 1) * counts['bytes'] / 1e6:.0f} "
        f"| {usage.ru_maxrss * 1024 / 1e9:.2f} | {usage.ru_utime + usage.ru_stime:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--algorithms", nargs="+", default=["bpe", "unigram", "byte-bpe"])
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument(
        "--memory", type=int, metavar="MB", help="measure peak memory on this much text (Linux)"
    )
    arguments = parser.parse_args()
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.memory:
            print("| Corpus | MB | Algorithm | Sample, MB | Peak, GB | CPU s |\n|---|--:|---|--:|--:|--:|")
            for language, share, one_line in (("zh", 1, False), ("en", 1, False), ("zh", 0.1, True)):
                large = scratch / f"{language}{', one line' * one_line}.txt"
                source = arguments.corpora / language / "train.jsonl"
                write_large(source, large, int(arguments.memory * share), one_line=one_line)
                for algorithm in arguments.algorithms[: 1 if one_line else None]:
                    print(peak_memory(large, algorithm, scratch / "out"), flush=True)
                large.unlink()
            return
        # Start-up: the imports that a first run makes, and the objects that they leave for the collector.
        hf_tokext.train(["warm up"], scratch / "ours", vocab_size=270)
        gc.freeze()
        print("| Corpus | Algorithm | Bare tokens | Ours | Bare, CPU s | Learning | With writing and check |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for algorithm in arguments.algorithms:
            for language in ("zh", "en"):
                print(compare(arguments.corpora / language, algorithm, arguments.repeat, scratch), flush=True)


if __name__ == "__main__":
    main()

"""`train` against other trainers: tokens on held-out text, CPU time, and memory on a large corpus.

    python scripts/benchmarks/train.py ../shared/corpus
    python scripts/benchmarks/train.py ../shared/corpus --peers rustbpe ffbpe gigatoken
    python scripts/benchmarks/train.py ../shared/corpus --memory zh=110 en=1000

CORPORA holds a folder for each corpus, with a train.jsonl and a test.jsonl. The peers must be installed.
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
import tiktoken
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

import hf_tokext

SIZE, LARGE_SIZE = 16_000, 32_000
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


#: DeepSeek-V3's three split patterns as one. `train` chooses them for this text, for its combining marks.
_CJK = "一-龥\u3040-ゟ゠-ヿ"
PATTERN = (
    rf"\p{{N}}{{1,3}}|[{_CJK}]+|[[:punct:]][A-Za-z]+"
    rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}\p{{N}}]?[\p{{L}}\p{{M}}--[{_CJK}]]+| ?[\p{{P}}\p{{S}}--[{_CJK}]]+[\r\n]*"
    rf"|\s*[\r\n]+|\s+(?=[\p{{N}}{_CJK}])|\s+(?!\S)|\s+|[^\s\p{{L}}\p{{M}}\p{{N}}\p{{P}}\p{{S}}]+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
Ranks = dict[bytes, int]


def rustbpe(texts: list[str]) -> tuple[Ranks, str]:
    import rustbpe

    tokenizer = rustbpe.Tokenizer()
    tokenizer.train_from_iterator(iter(texts), LARGE_SIZE, pattern=PATTERN)
    return {bytes(piece): rank for piece, rank in tokenizer.get_mergeable_ranks()}, PATTERN


def ffbpe(texts: list[str]) -> tuple[Ranks, str]:
    import ffbpe

    counter = ffbpe.PreTokenizer([], pat_str=PATTERN).word_counter()
    counter.add_source(texts)
    trainer = ffbpe.BpeTrainer([], unit="byte")
    trainer.add_word_counter(counter)
    trainer.train(LARGE_SIZE)
    return trainer.vocab, PATTERN


def gigatoken(texts: list[str]) -> tuple[Ranks, str]:
    """It takes no pattern, and splits as GPT-2 does."""
    import gigatoken

    pieces, _ = gigatoken.train_bpe("\n".join(texts).encode(), LARGE_SIZE, [])
    return {piece: rank for rank, piece in pieces.items()}, GPT2_PATTERN


PEERS = {"rustbpe": rustbpe, "ffbpe": ffbpe, "gigatoken": gigatoken}


def compare_peers(corpora: Path, peers: list[str], scratch: Path) -> None:
    """`byte-bpe` on all corpora but chat together. Our time includes reading, writing and checking."""
    folders = [path.parent for path in sorted(corpora.glob("*/train.jsonl")) if path.parent.name != "chat"]
    files = [folder / "train.jsonl" for folder in folders]
    test = [text for folder in folders for text in read(folder / "test.jsonl")]
    start = time.process_time()
    result = hf_tokext.train(files, scratch / "all", vocab_size=LARGE_SIZE, algorithm="byte-bpe")
    ours = time.process_time() - start
    tokenizer = Tokenizer.from_file(str(result.path / "tokenizer.json"))
    tokens = sum(len(each.ids) for each in tokenizer.encode_batch_fast(test))
    print("| Trainer | Text read | Held-out tokens | CPU s | Ours ÷ theirs |\n|---|--:|--:|--:|--:|")
    print(f"| `train` | {result.sampled:.0%} | {tokens:,} | {ours:.1f} | |", flush=True)
    texts = [text for file in files for text in read(file)]
    for name in peers:
        start = time.process_time()
        ranks, pattern = PEERS[name](texts)
        seconds = time.process_time() - start
        encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        tokens = sum(len(encoding.encode_ordinary(text)) for text in test)
        print(f"| {name} | 100% | {tokens:,} | {seconds:.1f} | {ours / seconds:.2f} |", flush=True)


def write_large(source: Path, target: Path, megabytes: int) -> None:
    """Random cuts of the source, spliced. Each is too short to be screened out as a repeat."""
    text, choose = " ".join(read(source)).replace("\n", " "), random.Random(0)
    if len(text.encode()) < 2 * len(text):
        # Text with spaces is cut between its words, and one cut in 100 is glued on, which makes new words.
        words = text.split()
        cuts = [" ".join(words[at : at + 3]) + " " * (at % 100 > 0) for at in range(len(words))]
    else:
        cuts = [text[at : at + 6] for at in range(len(text))]
    with target.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            file.write(("".join(choose.choices(cuts, k=50)) + "\n").encode())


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
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="compare byte-bpe with these")
    parser.add_argument("--memory", nargs="+", metavar="CORPUS=MB", help="measure peak memory (Linux)")
    arguments = parser.parse_args()
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.memory:
            print("| Corpus | MB | Algorithm | Sample, MB | Peak, GB | CPU s |\n|---|--:|---|--:|--:|--:|")
            for language, megabytes in (each.split("=") for each in arguments.memory):
                large = scratch / f"{language}.txt"
                write_large(arguments.corpora / language / "train.jsonl", large, int(megabytes))
                for algorithm in arguments.algorithms:
                    print(peak_memory(large, algorithm, scratch / "out"), flush=True)
                large.unlink()
            return
        # Start-up: the imports that a first run makes, and the objects that they leave for the collector.
        hf_tokext.train(["warm up"], scratch / "ours", vocab_size=270)
        gc.freeze()
        if arguments.peers is not None:
            compare_peers(arguments.corpora, arguments.peers, scratch)
            return
        print("| Corpus | Algorithm | Bare tokens | Ours | Bare, CPU s | Learning | With writing and check |")
        print("|---|---|--:|--:|--:|--:|--:|")
        for algorithm in arguments.algorithms:
            for language in ("zh", "en"):
                print(compare(arguments.corpora / language, algorithm, arguments.repeat, scratch), flush=True)


if __name__ == "__main__":
    main()

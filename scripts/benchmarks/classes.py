"""The exact class beside its bare engine, and the time that a folder takes to load.

python scripts/benchmarks/classes.py [--shared ../shared] [--threads 1]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sentencepiece
from transformers import AutoTokenizer

import hf_tokext

FAMILIES = ["chatglm-6b", "chatglm-6b-early", "chatglm2-6b", "chatglm3-6b", "glm-4-9b-chat"]


def best_times(
    calls: list[Callable[[], object]], clock: Callable[[], float], repeats: int = 5
) -> list[float]:
    """The calls take turns, so that a busy moment hits them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(repeats):
        for place, call in enumerate(calls):
            start = clock()
            call()
            best[place] = min(best[place], clock() - start)
    return best


def bare_calls(tok, folder: Path, texts: list[str], threads: int) -> tuple[Callable, Callable]:
    """The engine's fastest calls for the same texts, without placeholders, control tokens or masks."""
    if tok._settings.engine == "tiktoken":
        engine = tok._engine.native
        rows = list(map(engine.encode_ordinary, texts))
        loop = lambda: list(map(engine.encode_ordinary, texts))  # noqa: E731
        encode = loop if threads == 1 else partial(engine.encode_ordinary_batch, texts, num_threads=threads)
        return encode, lambda: list(map(engine.decode, rows))
    engine = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    rows = engine.encode(texts)
    return partial(engine.encode, texts, num_threads=threads), partial(
        engine.decode, rows, num_threads=threads
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)
    clock = time.process_time if arguments.threads == 1 else time.perf_counter
    corpora = {
        name: list(hf_tokext.Corpus(arguments.shared / "corpus" / name / "test.jsonl"))
        for name in ("zh", "en")
    }
    print("| Family | Encode zh | Encode en | Decode zh | Decode en | Load, s |\n|---|---|---|---|---|---|")
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = hf_tokext.convert(arguments.shared / "vocab" / family, Path(scratch, "folder")).path
            (load,) = best_times(
                [partial(AutoTokenizer.from_pretrained, folder, trust_remote_code=True)], clock, 2
            )
            tok = hf_tokext.GLMTokenizer.from_pretrained(folder)
            encoding, decoding = [], []
            for texts in corpora.values():
                encode, decode = bare_calls(tok, folder, texts, arguments.threads)
                ours = partial(tok, texts, verbose=False)
                times = best_times(
                    [encode, ours, decode, partial(tok.batch_decode, ours()["input_ids"])], clock
                )
                encoding.append(times[0] / times[1])
                decoding.append(times[2] / times[3])
        print(f"| `{family}` |", *(f"{value:.2f} |" for value in (*encoding, *decoding, load)))


if __name__ == "__main__":
    main()

"""The engines of `encode` beside other native tokenizers: their speed, and whether their ids are exact.

pip install --no-deps --target peers fastokens tokie kitoken
pip install --no-deps --target tokenizers-1 'tokenizers>=1,<2'
python scripts/benchmarks/engines.py --peers peers --tokenizers-1 tokenizers-1 [--shared ../shared]
python scripts/benchmarks/engines.py llama2 --engines sentencepiece-words sentencepiece

tokenizers 1.0 cannot be installed beside transformers, so it has a folder of its own. Each engine runs in a
fresh process on one thread, and reads each text once, so that no cache has seen it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

VOCABULARIES = ["qwen3", "glm-4-9b-chat", "chatglm2-6b"]
#: These always run. "encode" is the default engine. The figures of our engines include their checks.
BASELINES = ["exact", "encode"]
PEERS = ["tokenizers 1.0", "fastokens", "tokie", "kitoken"]
#: The most text of each language, in characters.
SIZES = {"zh": 1_500_000, "en": 2_000_000}


def open_engine(name: str, source: str, file: str) -> Callable[[list[str]], Any]:
    """Returns a function that gives a row of ids for each text, with nothing added around it."""
    if name == "tokenizers 1.0":
        import tokenizers

        native = tokenizers.Tokenizer.from_file(file).compile()
        return lambda texts: [row.ids for row in native.encode_batch(texts, add_special_tokens=False)]
    if name == "fastokens":
        import fastokens

        native = fastokens.Tokenizer.from_file(file)

        def encode(texts: list[str]) -> Any:
            ids, offsets = native.encode_batch_flat(texts)
            return np.split(
                np.frombuffer(ids, np.uint32), np.frombuffer(offsets, np.uint64)[1:-1].astype(int)
            )

        return encode
    if name == "tokie":
        import tokie

        native = tokie.Tokenizer.from_json(file)
        return lambda texts: [native.encode(text, add_special_tokens=False).ids for text in texts]
    if name == "kitoken":
        import kitoken

        return kitoken.Kitoken.from_tokenizers_file(file).encode_all
    import hf_tokext

    return hf_tokext.ArrayEncoder(source, special_tokens=False, engine=None if name == "encode" else name)


def child(name: str, source: str, file: str, texts_file: str) -> None:
    encode, results = open_engine(name, source, file), {}
    # Some engines finish loading at their first call.
    encode(["a", "好"])
    for language, texts in json.loads(Path(texts_file).read_bytes()).items():
        start = time.process_time()
        rows = encode(texts)
        seconds = time.process_time() - start
        rows = rows.to_pylist() if hasattr(rows, "to_pylist") else rows
        results[language] = seconds, [zlib.crc32(np.array(row, np.int32)) for row in rows]
    print(json.dumps(results))


def measure(name: str, path: Path | None, *files: Path) -> dict[str, Any] | None:
    """The CPU seconds and a hash of each row, by language. None if the engine fails on the vocabulary."""
    threads = dict.fromkeys(("RAYON_NUM_THREADS", "FASTOKENS_BPE_THREADS", "OMP_NUM_THREADS"), "1")
    paths = os.pathsep.join(filter(None, [str(path or ""), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, **threads, "PYTHONPATH": paths}
    run = subprocess.run(
        [sys.executable, __file__, "child", name, *files], env=environment, capture_output=True
    )
    if run.returncode:
        print(f"{name}: {run.stderr.decode().strip().splitlines()[-1][:200]}", file=sys.stderr)
    return None if run.returncode else json.loads(run.stdout)


def read_texts(shared: Path, vocabulary: Any) -> dict[str, list[str]]:
    """Chinese and English for speed. The other scripts and the hard texts test only the ids."""
    import hf_tokext
    from hf_tokext.formats.exactness import probes

    def head(name: str, size: int) -> list[str]:
        return next(hf_tokext.Corpus(shared / "corpus" / name / "train.jsonl").batches(size))

    others = [text for name in ("ja", "ar", "hi", "th", "tr") for text in head(name, 50_000)]
    texts = {name: head(name, size) for name, size in SIZES.items()}
    return texts | {"others": others + probes(vocabulary, most_pieces=4000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vocabularies", nargs="*", default=VOCABULARIES)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--engines", nargs="+", default=["gigatoken", *PEERS], help="Ours, or peers.")
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--tokenizers-1", type=Path)
    arguments = parser.parse_args()
    from hf_tokext.formats.tokenizer_json import tokenizer_json
    from hf_tokext.reading.read import read_vocabulary
    from hf_tokext.vocabulary import Vocabulary

    print("| Tokenizer | Engine | zh | en | ÷ encode, zh | Texts with other ids |\n|---|---|--:|--:|--:|--:|")
    for name in arguments.vocabularies:
        vocabulary = read_vocabulary(source := arguments.shared / "vocab" / name)
        texts = read_texts(arguments.shared, vocabulary)
        with tempfile.TemporaryDirectory() as scratch:
            files = source, Path(scratch, "tokenizer.json"), Path(scratch, "texts.json")
            # Without the added tokens, which `encode` handles outside of its engines.
            files[1].write_text(tokenizer_json(Vocabulary(vocabulary.pieces, vocabulary.model)), "utf-8")
            files[2].write_text(json.dumps(texts))
            paths = {PEERS[0]: arguments.tokenizers_1} | dict.fromkeys(PEERS[1:], arguments.peers)
            runs = {each: measure(each, paths.get(each), *files) for each in [*BASELINES, *arguments.engines]}
        for engine, run in runs.items():
            if run is None:
                print(f"| {name} | {engine} | fails | | | |")
                continue
            zh, en = (len("".join(texts[language]).encode()) / 1e6 / run[language][0] for language in SIZES)
            wrong = sum(np.not_equal(run[part][1], runs["exact"][part][1]).sum() for part in texts)
            ratio, count = runs["encode"]["zh"][0] / run["zh"][0], sum(map(len, texts.values()))
            print(
                f"| {name} | {engine} | {zh:.1f} | {en:.1f} | {ratio:.2f} | {wrong:,} of {count:,} |",
                flush=True,
            )


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["child"] else main()

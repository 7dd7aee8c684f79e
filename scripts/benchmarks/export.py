"""Three measurements of `export` against llama.cpp, whose programs must be on the path.

    python scripts/benchmarks/export.py ids ../shared
    python scripts/benchmarks/export.py generate ../shared --llama-cpp .venvs/llama-cpp/source
    python scripts/benchmarks/export.py speed ../shared --type Q4_K

ids       Changes real vocabularies in each way, and compares the ids of llama-tokenize and AutoTokenizer on
          every test corpus.
generate  Extends and adapts SmolLM2, exports it by both routes, and compares the greedy output of llama.cpp
          and transformers. It also lists the tensors whose bytes differ from the base file's.
speed     Times an export from a base file of 4 GB beside a copy of that file. The model has Qwen3-8B's
          vocabulary and width, random weights, and 4,000 new tokens. It needs Linux and 25 GB of disk.

scripts/install_llama_cpp.sh installs the programs and the converter.
"""

import argparse
import json
import os
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

import gguf
import numpy as np

import hf_tokext
from hf_tokext.adapting.companions import ModelFolder
from hf_tokext.exporting.gguf_file import Tensor, read_header, size_in_bytes, value_of, write_gguf
from hf_tokext.exporting.quantisation import quantise
from hf_tokext.progress import silent

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "中国的首都是", "我想知道，为什么天空是蓝色的？", "def fibonacci(n):"]
WIDTH, BASE_ROWS, NEW_ROWS = 4096, 151_936, 155_776
TIMED_EXPORT = """
import re, sys, time
import hf_tokext.exporting.comparison, hf_tokext.exporting.routes
from hf_tokext import export
start = time.perf_counter()
export(sys.argv[1], sys.argv[2], base_gguf=sys.argv[3])
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(time.perf_counter() - start, int(peak) * 1024 / 1e9)
"""


def run(*command: object, text: str = "") -> str:
    # llama-simple has no flag for this, and its threads spin while they wait for a busy core.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    result = subprocess.run(
        list(map(str, command)), input=text.encode(), capture_output=True, env=environment
    )
    if result.returncode:
        raise SystemExit(result.stderr.decode(errors="replace")[-2000:])
    return result.stdout.decode(errors="replace")


def ids(shared: Path, scratch: Path, names: list[str]) -> None:
    from transformers import AutoTokenizer

    vocab = shared / "vocab"
    zh, hi = (hf_tokext.Corpus(shared / f"corpus/{n}/train.jsonl", max_documents=5000) for n in ("zh", "hi"))
    cases = {
        "llama3+zh": lambda out: hf_tokext.extend(vocab / "llama3", zh, out, add=4000),
        "smollm2+zh": lambda out: hf_tokext.extend(SMOLLM2, zh, out, add=4000),
        "qwen3+hi": lambda out: hf_tokext.extend(vocab / "qwen3", hi, out, add=4000, boundaries="words"),
        "qwen3-pruned": lambda out: hf_tokext.prune(vocab / "qwen3", zh, out, remove=100_000),
        "llama2+zh": lambda out: hf_tokext.extend(vocab / "llama2", zh, out, add=4000),
        "bpe": lambda out: hf_tokext.train([*zh, *hi], out, vocab_size=12_000),
        "byte-bpe": lambda out: hf_tokext.train([*zh, *hi], out, vocab_size=12_000, algorithm="byte-bpe"),
        "glm-4": lambda out: hf_tokext.convert(vocab / "glm-4-9b-chat", out),
        "chatglm2": lambda out: hf_tokext.convert(vocab / "chatglm2-6b", out),
        "chatglm3": lambda out: hf_tokext.convert(vocab / "chatglm3-6b", out),
    }
    texts = list(hf_tokext.Corpus(*sorted(shared.glob("corpus/*/test.jsonl"))))
    print(f"{len(texts):,} documents, {sum(map(len, texts)):,} characters")
    for name in names or cases:
        folder, file = scratch / name, scratch / f"{name}.gguf"
        cases[name](folder)
        result = hf_tokext.export(folder, file)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        # Both sides encode the text between two control tokens on its own.
        rows = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        wanted = [index for row in rows for index in (*row, tokenizer.eos_token_id)]
        prompt = "".join(text + tokenizer.eos_token for text in texts)
        composes = any("NFC" in note for note in result.notes)
        prompt = unicodedata.normalize("NFC", prompt) if composes else prompt
        found = run("llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape", "--no-bos", text=prompt)
        verdict = "the same" if json.loads(found) == wanted else "DIFFERENT"
        form = ", given in NFC" if composes else ""
        print(f"{name}: {result.pre_tokenizer}, {len(wanted) - len(rows):,} ids, {verdict}{form}", flush=True)


def generate(shared: Path, scratch: Path, checkout: Path, length: int = 16) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    original = ModelFolder(SMOLLM2).path
    zh = hf_tokext.Corpus(shared / "corpus/zh/train.jsonl", max_documents=5000)
    hf_tokext.extend(original, zh, scratch / "tokenizer", add=4000)
    folder = hf_tokext.adapt(
        original, scratch / "tokenizer", scratch / "model", for_training=True
    ).folder.path
    files = {"--llama-cpp": hf_tokext.export(folder, scratch / "converted.gguf", llama_cpp=checkout).path}
    run(sys.executable, checkout / "convert_hf_to_gguf.py", original, "--outfile", scratch / "BF16.gguf")
    for kind in ("BF16", "Q8_0", "Q4_K_M"):
        base = scratch / f"{kind}.gguf"
        if not base.exists():
            run("llama-quantize", scratch / "BF16.gguf", base, kind)
        result = hf_tokext.export(folder, scratch / f"from-{kind}.gguf", base_gguf=base)
        files[f"--base-gguf {kind}"] = result.path
        old, new = ({t.name: t.data for t in gguf.GGUFReader(path).tensors} for path in (base, result.path))
        changed = [name for name in new if not np.array_equal(old.get(name), new[name])]
        print(f"{kind}: of {len(new)} tensors, the bytes changed in {changed}")

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=length, do_sample=False)[0].tolist()
        start = inputs["input_ids"].shape[1]
        print(f"transformers: {tokenizer.decode(output)!r}")
        for name, file in files.items():
            text = run("llama-simple", "-m", file, "-n", length, prompt)
            # A token may end inside a character.
            prefixes = (tokenizer.decode(output[: start + n]).rstrip("\ufffd") for n in range(1, length + 1))
            same = sum(map(text.startswith, prefixes))
            print(f"  {name}: the first {same} of {length} tokens are the same")


def make_model(shared: Path, scratch: Path, kind: str) -> tuple[Path, Path]:
    """A folder in bfloat16, and its base's file of 4 GB. Each tensor repeats one square of noise."""
    folder, base, types = scratch / "model", scratch / "base.gguf", gguf.GGMLQuantizationType
    zh = hf_tokext.Corpus(shared / "corpus/zh/train.jsonl", max_documents=5000)
    hf_tokext.extend(shared / "vocab/qwen3", zh, folder, add=4000)
    (folder / "config.json").write_text(json.dumps({"vocab_size": NEW_ROWS}))
    metadata = read_header(hf_tokext.export(shared / "vocab/qwen3", scratch / "vocab.gguf").path).metadata
    tokens = metadata["tokenizer.ggml.tokens"].value
    tokens += [f"[PAD{index}]" for index in range(len(tokens), BASE_ROWS)]

    square = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 50
    exact = gguf.quantize(square, types.BF16)
    main, head = types[kind], types["Q6_K" if kind == "Q4_K" else kind]
    rounded = {each: quantise(gguf.dequantize(exact, types.BF16), each) for each in (main, head)}
    plan = [("token_embd", "model.embed_tokens", BASE_ROWS, main), ("output", "lm_head", BASE_ROWS, head)]
    layers = 0
    while sum(size_in_bytes((rows, WIDTH), each) for _, _, rows, each in plan) < 4e9:
        names = {"attn_q": "self_attn.q_proj", "attn_v": "self_attn.v_proj", "ffn_up": "mlp.up_proj"}
        names |= {"attn_k": "self_attn.k_proj", "ffn_gate": "mlp.gate_proj"}
        for name, theirs in names.items():
            rows = WIDTH * (3 if name.startswith("ffn") else 1)
            plan.append((f"blk.{layers}.{name}", f"model.layers.{layers}.{theirs}", rows, main))
        layers += 1

    def repeated(block: np.ndarray, rows: int) -> list[np.ndarray]:
        return [block[: rows - start] for start in range(0, rows, WIDTH)]

    tensors = [
        Tensor(f"{name}.weight", (rows, WIDTH), each, repeated(rounded[each], rows).copy)
        for name, _, rows, each in plan
    ]
    write_gguf(base, metadata | {"llama.block_count": value_of(layers)}, tensors, silent)
    header, end = {}, 0
    for _, name, rows, _ in plan:
        shape = [NEW_ROWS if rows == BASE_ROWS else rows, WIDTH]
        start, end = end, end + shape[0] * WIDTH * 2
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    with (folder / "model.safetensors").open("wb") as file:
        listed = json.dumps(header).encode()
        listed += b" " * (-len(listed) % 8)
        file.write(struct.pack("<Q", len(listed)) + listed)
        for entry in header.values():
            file.writelines(repeated(exact, entry["shape"][0]))
    return folder, base


def speed(shared: Path, scratch: Path, kind: str, runs: int) -> None:
    folder, base = make_model(shared, scratch, kind)
    output, rounds = scratch / "output.gguf", []
    for _ in range(runs):
        os.sync()
        start = time.perf_counter()
        shutil.copyfile(base, output)
        cached = time.perf_counter() - start
        with output.open("rb") as file:
            os.fsync(file.fileno())
        copied = time.perf_counter() - start
        output.unlink()
        seconds, memory = map(float, run(sys.executable, "-c", TIMED_EXPORT, folder, output, base).split())
        output.unlink()
        rounds.append((cached, copied, seconds, memory))
    cached, copied, seconds, memory = map(statistics.median, zip(*rounds, strict=True))
    print(f"A {kind} base of {base.stat().st_size / 1e9:.2f} GB; medians of {runs} runs")
    print(f"copy: {copied:.1f} s until it is on the disk, {cached:.1f} s until it is in the system's cache")
    ratios = f"{seconds / copied:.2f}x and {seconds / cached:.2f}x"
    print(f"export: {seconds:.1f} s until it is on the disk ({ratios}), {memory:.2f} GB of memory")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=["ids", "generate", "speed"])
    parser.add_argument("shared", type=Path, help="the folder that holds vocab/ and corpus/")
    parser.add_argument("--only", nargs="+", default=[], metavar="CASE", help="the cases of ids to run")
    parser.add_argument("--llama-cpp", type=Path, default=Path(".venvs/llama-cpp/source"), metavar="DIR")
    parser.add_argument("--type", choices=["Q8_0", "Q4_K"], default="Q4_K", help="of the base file in speed")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if not shutil.which("llama-tokenize"):
        raise SystemExit("llama.cpp's programs are not on the path. See scripts/install_llama_cpp.sh.")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.measurement == "ids":
            ids(arguments.shared, Path(scratch), arguments.only)
        elif arguments.measurement == "generate":
            generate(arguments.shared, Path(scratch), arguments.llama_cpp)
        else:
            speed(arguments.shared, Path(scratch), arguments.type, arguments.runs)


if __name__ == "__main__":
    main()

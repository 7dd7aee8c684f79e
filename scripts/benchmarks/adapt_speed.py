"""Characters a second that a base and its adapted model write, in transformers and in llama.cpp.

    python scripts/benchmarks/adapt_speed.py HuggingFaceTB/SmolLM2-135M-Instruct runs/135m/default \\
        ../shared/corpus/zh/test.jsonl --llama-cpp .venvs/llama-cpp

Each model continues the same prompts, one at a time, sampling at temperature 0.7 and top-p 0.9. transformers
runs in float32, and its time includes the short prompt. llama.cpp runs Q8_0, and reports its own time.
"""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext
from hf_tokext.adapting.companions import ModelFolder

STEPS = 40


def in_transformers(source: str, prompts: list[str]) -> float:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(source)
    torch.manual_seed(0)
    characters, began = 0, time.perf_counter()
    for prompt in prompts:
        batch = tokenizer(prompt, return_tensors="pt")
        ids = model.generate(
            **batch, max_new_tokens=STEPS, do_sample=True, temperature=0.7, top_p=0.9, top_k=0
        )
        characters += len(tokenizer.decode(ids[0, batch["input_ids"].shape[1] :], skip_special_tokens=True))
    return characters / (time.perf_counter() - began)


def in_llama_cpp(source: str, prompts: list[str], home: Path) -> float:
    def run(program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(each) for each in (home / "bin" / program, *arguments)]
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="ignore",
        )

    characters, seconds = 0, 0.0
    with tempfile.TemporaryDirectory() as scratch:
        full, small = Path(scratch, "full.gguf"), Path(scratch, "small.gguf")
        hf_tokext.export(ModelFolder(source).path, full, llama_cpp=home / "source")
        run("llama-quantize", full, small, "Q8_0")
        for seed, prompt in enumerate(prompts):
            sampling = ("--temp", 0.7, "--top-p", 0.9, "--top-k", 0, "--min-p", 0, "--seed", seed)
            options = (
                "-n",
                STEPS,
                "-c",
                256,
                "-t",
                torch.get_num_threads(),
                "-no-cnv",
                "--no-display-prompt",
            )
            done = run("llama-completion", "-m", small, "-p", prompt, *options, *sampling)
            characters += len(done.stdout.replace("[end of text]", "").strip())
            times = re.findall(r"(?:sampling|(?<!prompt) eval) time = +([\d.]+) ms", done.stderr)
            seconds += sum(map(float, times)) / 1000
    return characters / seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("base")
    parser.add_argument("adapted")
    parser.add_argument("corpus", help="its first documents give the prompts")
    parser.add_argument("--prompts", type=int, default=8)
    parser.add_argument("--llama-cpp", type=Path, metavar="DIR", help="holds bin/ and source/")
    args = parser.parse_args()
    lines = (
        line for text in hf_tokext.Corpus(args.corpus) for line in text.split("\n")[:3] if len(line) > 60
    )
    starts = [line for line, _ in zip(lines, range(args.prompts), strict=False)]
    prompts = [" ".join(line.split()[:8]) if line[:20].isascii() else line[:12] for line in starts]

    def report(engine: str, base: float, adapted: float) -> None:
        print(
            f"{engine}: {base:.1f} characters a second before, {adapted:.1f} after: {adapted / base:.2f}",
            flush=True,
        )

    report("transformers", *(in_transformers(source, prompts) for source in (args.base, args.adapted)))
    if args.llama_cpp:
        report(
            "llama.cpp",
            *(in_llama_cpp(source, prompts, args.llama_cpp) for source in (args.base, args.adapted)),
        )


if __name__ == "__main__":
    main()

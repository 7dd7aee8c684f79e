"""Peak memory and CPU time of `adapt` on a sharded checkpoint of 4 GB, beside transformers' own resize.

    python scripts/benchmarks/adapt_memory.py ../shared

The checkpoint is LLaMA-shaped, with 7B's embeddings and fewer layers, in shards of at most 500 MB. It gets
the 49,953 tokens of Chinese-LLaMA, and then a LoRA is carried over to it. It needs 10 GB of disk. Linux only.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MAKE = """
import sys, torch, transformers
config = transformers.LlamaConfig(num_hidden_layers=9)
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config).half()
model.to_empty(device="cpu")
noise = torch.randn(1 << 20).half() / 50
for parameter in model.parameters():
    for block in parameter.data.view(-1).split(len(noise)):
        block.copy_(noise[: len(block)])
model.save_pretrained(sys.argv[1], max_shard_size="500MB")
import peft
model.name_or_path = sys.argv[1]
config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], modules_to_save=["embed_tokens", "lm_head"])
peft.get_peft_model(model, config).save_pretrained(sys.argv[2], save_embedding_layers=False)
"""
RESIZE = """
import sys, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
model.resize_token_embeddings(49953, mean_resizing=False)
model.save_pretrained(sys.argv[2], max_shard_size="500MB")
"""
ADAPT = "from hf_tokext.cli import main; main()"


def measure(code: str, *arguments: object) -> tuple[float, float]:
    """A process's peak resident GB, mapped files included, and its CPU seconds."""
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("A step failed; see its message above.")
    return usage.ru_maxrss * 1024 / 1e9, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "shared", type=Path, help="the folder that holds vocab/llama2 and vocab/chinese-llama"
    )
    vocab = parser.parse_args().shared / "vocab"
    with tempfile.TemporaryDirectory() as scratch:
        model, output, lora = (Path(scratch, name) for name in ("model", "output", "lora"))
        measure(MAKE, model, lora)
        for file in (vocab / "llama2").iterdir():
            shutil.copyfile(file, model / file.name)
        sizes = [file.stat().st_size for file in model.glob("*.safetensors")]
        print(f"{sum(sizes) / 1e9:.2f} GB in {len(sizes)} shards of at most {max(sizes) / 1e6:.0f} MB")

        ours = measure(ADAPT, "adapt", model, vocab / "chinese-llama", "--for-training", "-o", output)
        print(f"Rows after adapt: {json.loads((output / 'config.json').read_text())['vocab_size']:,}")
        carried = measure(ADAPT, "adapt", lora, output, "-o", lora.with_name("carried"))
        shutil.rmtree(output)
        peer = measure(RESIZE, model, output)
    runs = {"adapt the model": ours, "adapt a LoRA with both tables": carried, "load, resize, save": peer}
    for name, (memory, seconds) in runs.items():
        print(
            f"{name}: {memory:.2f} GB ({memory / peer[0]:.2f}x), {seconds:.1f} s ({seconds / peer[1]:.2f}x)"
        )


if __name__ == "__main__":
    main()

"""Whether work survives a change of vocabulary, by the commands of docs/carry.md.

    python scripts/benchmarks/carry.py ../shared models --keep runs/carry
    python scripts/benchmarks/carry.py ../shared union

`models` tunes SmolLM2-135M on chat/train.jsonl with a LoRA and saved tables, fits 24 terms on the base, and
carries over both the adapter and the merged fine-tune. `union` merges Qwen3's extensions for Hindi and Thai.
"""

import argparse
import json
import tempfile
from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TERMS = [*json.loads(Path(__file__).with_name("adapt_terms.json").read_text("utf-8"))["360m"]]
REQUESTS = ["How do I make tea?", "What is a volcano?", "Name a large city.", "Why do cats purr?"]
REQUESTS += ["Say hello.", "What is a noun?", "Who was Mozart?", "How far is the Moon?"]


def tune(chats: Path, home: Path, steps: int) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    config = peft.LoraConfig(
        target_modules="all-linear", modules_to_save=["embed_tokens"], ensure_weight_tying=True
    )
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32), config)
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 2e-4)
    for line in chats.read_text("utf-8").splitlines()[:steps]:
        ids = tokenizer.apply_chat_template(json.loads(line)["messages"], return_tensors="pt")["input_ids"][
            :, :160
        ]
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(home / "my-lora")
    model.merge_and_unload().save_pretrained(home / "my-fine-tune")
    hf_tokext.convert(BASE, home / "my-fine-tune")


def answers(base: str | Path, adapter: Path | None) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(base, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    chats = [[{"role": "user", "content": request}] for request in REQUESTS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    return tokenizer.batch_decode(model.generate(**batch, max_new_tokens=24, do_sample=False))


def models(shared: Path, home: Path, steps: int) -> None:
    if not (home / "my-fine-tune").exists():
        tune(shared / "corpus/chat/train.jsonl", home, steps)
    if not (home / "new-base").exists():
        hf_tokext.extend(BASE, None, home / "with-terms", words=TERMS, overwrite=True)
        print(hf_tokext.adapt(BASE, home / "with-terms", home / "new-base"), flush=True)
    carried = hf_tokext.adapt(home / "my-lora", home / "new-base", home / "new-lora", overwrite=True)
    before = answers(BASE, home / "my-lora")
    for name, pair in (
        ("The carried adapter", (home / "new-base", carried.path)),
        ("The base alone", (BASE, None)),
    ):
        same = sum(one == other for one, other in zip(before, answers(*pair), strict=True))
        print(f"{name} gives {same} of the adapter's {len(before)} answers word for word.", flush=True)
    print(hf_tokext.adapt(home / "my-fine-tune", home / "new-base", home / "new-fine-tune", overwrite=True))


def union(shared: Path, home: Path, steps: int) -> None:
    languages = ("hi", "th")
    for language in languages:
        hf_tokext.extend(
            shared / "vocab/qwen3", shared / f"corpus/{language}/train.jsonl", home / language, add=4000
        )
    print(hf_tokext.merge(*(home / language for language in languages), home / "union"))
    for language in languages:
        texts = list(hf_tokext.Corpus(shared / f"corpus/{language}/test.jsonl"))
        rows = (
            AutoTokenizer.from_pretrained(home / name)(texts)["input_ids"] for name in (language, "union")
        )
        alone, joined = (sum(map(len, each)) for each in rows)
        print(f"{language}: {alone:,} tokens alone, and {joined:,} in the union ({joined / alone - 1:+.2%})")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shared", type=Path, help="the folder that holds vocab/ and corpus/")
    parser.add_argument("job", choices=["models", "union"])
    parser.add_argument("--steps", type=int, default=40, help="of the LoRA")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the folders here, and reuse the models"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (models if args.job == "models" else union)(args.shared, args.keep or Path(scratch), args.steps)


if __name__ == "__main__":
    main()

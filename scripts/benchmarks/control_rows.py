"""The most probability that new control tokens take at any place of three model-written chats.

python scripts/benchmarks/control_rows.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_tokext

CHATS = [
    (
        "What is the capital of France? Name a random word too.",
        "The capital of France is Paris. A random word: marmalade.",
    ),
    ("请介绍一下长城。", "长城是中国古代的防御工程。"),
    (
        "Write code to add, and invent a name",
        "```python\ndef add(a, b):\n    return a + b\n```\nName: Zx Qorblat",
    ),
]
GROUPS = {
    "A pad token": {"<|pad|>": ""},
    "1,024 codes": {f"<|audio_{number}|>": "" for number in range(1024)},
    "1,024 codes with descriptions": {
        f"<|img_{number}|>": f"the image code {number}" for number in range(1024)
    },
}


def main(source: str, scratch: Path) -> None:
    lines = (f"{token}\t{text}\n" for group in GROUPS.values() for token, text in group.items())
    (scratch / "tokens.txt").write_text("".join(lines), "utf-8")
    hf_tokext.edit(source, scratch / "new", special_tokens=["pad=<|pad|>"], token_file=scratch / "tokens.txt")
    folder = hf_tokext.adapt(source, scratch / "new", scratch / "model").folder.path
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer, places = AutoTokenizer.from_pretrained(folder), []
    for question, answer in CHATS:
        chat = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        ids = tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)["input_ids"]
        with torch.no_grad():
            places.append(model(ids).logits[0].softmax(-1))
    for name, group in GROUPS.items():
        print(f"{name}: {torch.cat(places)[:, tokenizer.convert_tokens_to_ids([*group])].sum(1).max():.4%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))

"""A short tour on the shipped samples: train a GLM-style tokenizer, and use it through transformers.

python scripts/quickstart.py [FOLDER]
"""

import argparse
import os
import sys
from pathlib import Path

import hf_tokext
from hf_tokext.configs import CONFIGS

SAMPLES = CONFIGS / "samples"
TEXTS = ["你好，今天我们一起训练分词器。", "A good tokenizer loses nothing.", "if x:\n    print('龘')"]


def train_and_show(folder: Path) -> None:
    from transformers import AutoTokenizer

    print(f"$ hf-tokext train tokenizer_configs/samples -o {folder} --vocab-size 3000 --preset glm")
    hf_tokext.train(SAMPLES, folder, vocab_size=3000, preset="glm", overwrite=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    print(f"AutoTokenizer loaded a {type(tokenizer).__name__} with {len(tokenizer):,} tokens.")
    for text in TEXTS:
        ids = tokenizer(text)["input_ids"]
        print(f"\ntext     {text!r}")
        print("tokens  ", *tokenizer.convert_ids_to_tokens(ids))
        print("ids     ", *ids)
        print(f"decoded  {tokenizer.decode(ids)!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a GLM-style tokenizer on the shipped samples.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out/quickstart"))
    folder = parser.parse_args().folder
    # Such as the advice to install PyTorch, which a tokenizer does not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    train_and_show(folder / "glm")


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        sys.exit(f"error: {error}")

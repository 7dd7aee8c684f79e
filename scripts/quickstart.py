"""A short tour on the shipped, model-written samples: train a GLM-style tokenizer, extend one, compare them.

python scripts/quickstart.py [FOLDER]
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import hf_tokext
from hf_tokext.files.reading import CONFIGS

TEXTS = ["你好，我们一起训练分词器。", "A good tokenizer loses nothing.", "if x:\n    print('龘')"]


def read_sample(language: str) -> tuple[list[str], list[str]]:
    """The paragraphs to learn from, and every fourth one, which is held out."""
    paragraphs = list(hf_tokext.Corpus(CONFIGS / "samples" / f"{language}.txt"))
    return [text for index, text in enumerate(paragraphs) if index % 4], paragraphs[::4]


def load(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def show(folder: Path) -> None:
    tokenizer = load(folder)
    print(f"AutoTokenizer loads {folder} as a {type(tokenizer).__name__} with {len(tokenizer):,} tokens.")
    for text in TEXTS:
        ids = tokenizer(text)["input_ids"]
        print(f"\ntext     {text!r}")
        print("tokens  ", *tokenizer.convert_ids_to_tokens(ids))
        print("ids     ", *ids)
        print(f"decoded  {tokenizer.decode(ids)!r}")


def tour(out: Path) -> None:
    (chinese, chinese_test), (english, english_test) = read_sample("zh"), read_sample("en")

    print("1. Train a GLM-style tokenizer on Chinese and English")
    hf_tokext.train(chinese + english, out / "glm", vocab_size=1600, preset="glm", overwrite=True)
    show(out / "glm")

    print("\n2. Train one on English alone, and extend it with 500 Chinese tokens")
    hf_tokext.train(english, out / "english", vocab_size=700, overwrite=True)
    change = hf_tokext.extend(
        out / "english", chinese, out / "extended", add=500, eval_corpus=chinese_test, overwrite=True
    ).comparison
    print(
        f"Held-out Chinese takes {change.tokens_before:,} tokens before, and {change.tokens_after:,} after."
    )
    for name in ("english", "extended"):
        print(f"{name:8}", *load(out / name).tokenize("我们的模型"))

    print("\n3. Compare the three on held-out text")
    folders = [out / name for name in ("english", "extended", "glm")]
    hf_tokext.evaluate(folders, {"Chinese": chinese_test, "English": english_test}, html=out / "report.html")
    print(f"Open {out / 'report.html'} in a browser.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Train, extend and compare tokenizers on the shipped samples."
    )
    parser.add_argument("folder", nargs="?", type=Path, default=Path("out"))
    # Such as the advice to install PyTorch, which a tokenizer does not need.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    tour(parser.parse_args().folder)


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        sys.exit(f"error: {error}")

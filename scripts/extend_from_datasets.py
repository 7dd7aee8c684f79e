"""Extend a tokenizer on a `datasets` corpus, and measure it on a part that was held out.

    python scripts/extend_from_datasets.py HuggingFaceTB/SmolLM2-135M-Instruct json \
        --data-files zh.jsonl --add 4000 -o smollm2-zh
"""

import argparse
import sys

from datasets import load_dataset

import hf_tokext


def main() -> None:
    parser = argparse.ArgumentParser(description="Extend a tokenizer on a `datasets` corpus.")
    parser.add_argument("base", help="a tokenizer folder, a model file or a Hub id")
    parser.add_argument("dataset", help="as for load_dataset: a Hub dataset, or a format such as json")
    parser.add_argument("--config")
    parser.add_argument("--data-files")
    parser.add_argument("--split", default="train")
    parser.add_argument("--text-column")
    parser.add_argument("--add", type=int, default=8000)
    parser.add_argument("-o", "--output", required=True)
    args = parser.parse_args()

    dataset = load_dataset(args.dataset, args.config, data_files=args.data_files, split=args.split)
    parts = dataset.train_test_split(test_size=0.05, seed=0)
    result = hf_tokext.extend(
        args.base,
        hf_tokext.Corpus(parts["train"], text_column=args.text_column),
        args.output,
        add=args.add,
        eval_corpus=hf_tokext.Corpus(parts["test"], text_column=args.text_column),
    )

    comparison = result.comparison
    print(f"{result.folder.path}: {result.first_id:,} tokens before, {result.folder.size:,} now")
    print(f"Held-out text: {comparison.tokens_before:,} tokens before, {comparison.tokens_after:,} now")
    print("Before:", comparison.pieces_before)
    print("After: ", comparison.pieces_after)


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        sys.exit(f"error: {error}")

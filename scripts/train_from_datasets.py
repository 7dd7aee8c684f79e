"""Train a tokenizer on a `datasets` corpus, filtered on the way and streamed, so that it may be of any size.

python scripts/train_from_datasets.py json --data-files zh.jsonl --language zh -o my-tokenizer
"""

import argparse
import sys

from datasets import load_dataset
from transformers import AutoTokenizer

import hf_tokext

HELD_OUT = 20


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tokenizer on a `datasets` corpus.")
    parser.add_argument("dataset", help="as for load_dataset: a Hub dataset, or a format such as json")
    parser.add_argument("--config")
    parser.add_argument("--data-files")
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--language")
    parser.add_argument("--vocab-size", type=int)
    parser.add_argument("-o", "--output", required=True)
    args = parser.parse_args()

    rows = load_dataset(args.dataset, args.config, data_files=args.data_files, split="train", streaming=True)
    # Your own cleaning goes here.
    rows = rows.filter(lambda row: len(row.get(args.text_column) or "") >= 10)
    corpus = hf_tokext.Corpus(rows.skip(HELD_OUT), text_column=args.text_column)
    folder = hf_tokext.train(corpus, args.output, language=args.language, vocab_size=args.vocab_size)

    texts = [row[args.text_column] for row in rows.take(HELD_OUT)]
    tokenizer = AutoTokenizer.from_pretrained(folder.path, trust_remote_code=True)
    tokens = sum(map(len, tokenizer(texts, add_special_tokens=False)["input_ids"]))
    print(f"{folder.path}: {folder.size:,} tokens, from {corpus.summary()['documents']:,} documents")
    print(f"Held-out text: {sum(map(len, texts)) / tokens:.2f} characters per token")


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        sys.exit(f"error: {error}")

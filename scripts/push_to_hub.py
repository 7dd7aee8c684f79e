"""Push a tokenizer folder to a private repo, and load it back as its users will.

hf auth login
python scripts/push_to_hub.py my-tokenizer my-name/my-tokenizer
"""

import argparse
import sys

from transformers import AutoTokenizer

import hf_tokext


def main() -> None:
    parser = argparse.ArgumentParser(description="Push a tokenizer folder, and load it back.")
    parser.add_argument("folder")
    parser.add_argument("repo")
    parser.add_argument("--public", action="store_true")
    args = parser.parse_args()

    pushed = hf_tokext.push(args.folder, args.repo, public=args.public)
    print(
        f"{pushed.url}: {len(pushed.added)} files added, {len(pushed.replaced)} replaced, "
        f"{len(pushed.removed)} removed"
    )

    # Naming the commit means that only the code that was just pushed can run.
    tokenizer = AutoTokenizer.from_pretrained(pushed.repo, revision=pushed.commit, trust_remote_code=True)
    print(tokenizer.tokenize("你好, world"))


if __name__ == "__main__":
    try:
        main()
    except hf_tokext.TokextError as error:
        sys.exit(f"error: {error}")

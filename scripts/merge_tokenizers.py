"""The usual way to give LLaMA a Chinese vocabulary, with the usual flags, outputs and ids.

    python scripts/merge_tokenizers.py --llama_tokenizer_dir llama/ --chinese_sp_model_file chinese_sp.model

Use it to match a model that was trained on those ids. For a new model, `hf-tokext extend` gives fewer tokens
and leaves English as it was.
"""

import argparse
import shutil
import sys
from pathlib import Path

import hf_tokext

SP_FILE = Path("merged_tokenizer_sp/chinese_llama.model")
HF_FOLDER = Path("merged_tokenizer_hf")
SAMPLE = "今天天气很好，我们一起去公园散步。The weather was fine in 2023."


def main() -> None:
    parser = argparse.ArgumentParser(description="Merge a Chinese SentencePiece model into LLaMA's.")
    parser.add_argument("--llama_tokenizer_dir", required=True, help="a folder, a model file or a Hub id")
    parser.add_argument("--chinese_sp_model_file", default="./chinese_sp.model")
    args = parser.parse_args()

    base, donor = args.llama_tokenizer_dir, args.chinese_sp_model_file
    result = hf_tokext.merge(base, donor, HF_FOLDER, classic=True, overwrite=True)
    SP_FILE.parent.mkdir(exist_ok=True)
    shutil.copyfile(HF_FOLDER / "tokenizer.model", SP_FILE)

    print(f"LLaMA: {result.first_id} tokens. Chinese: {len(hf_tokext.vocab(donor))} tokens.")
    print(f"Merged: {result.folder.size} tokens, {len(result.pieces)} of them new.")
    print(f"Sample: {SAMPLE}")
    for label, tokenizer in (("LLaMA", base), ("Merged", HF_FOLDER)):
        print(f"{label}: {hf_tokext.show(tokenizer, SAMPLE)[0].pieces}")
    print(f"Wrote {SP_FILE} and {HF_FOLDER}/. LlamaTokenizer gives other ids, so load the folder with")
    print(f"    AutoTokenizer.from_pretrained('{HF_FOLDER}', trust_remote_code=True)")


if __name__ == "__main__":
    try:
        main()
    except (hf_tokext.TokextError, OSError) as error:
        sys.exit(f"error: {error}")

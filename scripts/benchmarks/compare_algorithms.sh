#!/usr/bin/env bash
# Four algorithms at 16,000 pieces and LLaMA with 16,000 more, on Chinese and English.
# Usage: bash scripts/benchmarks/compare_algorithms.sh SHARED OUT
set -euo pipefail
shared=$1 out=$2

for language in zh en; do
  corpus=$shared/corpus/$language
  for algorithm in bpe unigram byte-bpe wordpiece; do
    hf-tokext train "$corpus/train.jsonl" -o "$out/$language/$algorithm" --algorithm $algorithm --vocab-size 16000 --overwrite
  done
  protect=$([ $language = en ] && echo none || echo ascii)
  hf-tokext extend "$shared/vocab/llama2" "$corpus/train.jsonl" --add 16000 --protect "$protect" -o "$out/$language/llama2-extended" --overwrite
  folders=("$out/$language"/{bpe,unigram,byte-bpe,wordpiece,llama2-extended})
  hf-tokext evaluate "${folders[@]}" --corpus "$corpus/test.jsonl"
  # Model impact trains, so it never sees the test split.
  hf-tokext evaluate "${folders[@]}" --corpus "$corpus/train.jsonl" --model-impact
done

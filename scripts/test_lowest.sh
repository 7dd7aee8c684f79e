#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, on Python 3.10, and runs the
# quickstart and some tests there. The torch and peft extras are left out: an old torch is a download of 3 GB.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_uv

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# uv looks for Python on the path, where pyenv puts only the version that is active.
for folder in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10*/bin; do PATH="$folder:$PATH"; done
uv venv --quiet --python 3.10 "$scratch/venv"
export VIRTUAL_ENV="$scratch/venv" PATH="$scratch/venv/bin:$PATH"

# Exact pins, because uv's lowest-direct resolution silently passes over a bound that cannot be installed.
grep -oE '"[[:alnum:]_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' >"$scratch/lowest.txt"
uv pip install --quiet --constraints "$scratch/lowest.txt" '.[crf,gigatoken,gguf]' pytest
hf-tokext --help >/dev/null
python scripts/quickstart.py "$scratch/out"
hf-tokext check "$scratch/out/glm"
# The tests that are left out need torch or datatrove, or a word tokenizer's hash as Python 3.11 made it.
pytest --quiet tests/release/test_stored.py tests/corpus/test_formats.py tests/cli/test_views.py \
  -k 'not (neural or adapted or counts or cluster or public_function or (finished_output and word))'
pytest --quiet tests/exporting/test_quantisation.py tests/exporting/test_vocabularies.py \
  -k 'reads_back or special_ids or unigram_with'

# datatrove needs a newer numpy and huggingface-hub than we do, so its own bounds are tested afterwards.
grep -E '^(datatrove|orjson)==' "$scratch/lowest.txt" >"$scratch/datatrove.txt"
uv pip install --quiet --constraints "$scratch/datatrove.txt" '.[datatrove]'
pytest --quiet tests/encoding/test_cluster.py -k 'after_a_reader or every_task'

#!/usr/bin/env bash
# Installs the project and three versions of transformers, then runs the tests. Arguments go to pytest.
# The tests of export skip until scripts/install_llama_cpp.sh has been run.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_uv

python tests/support/stacks.py &
uv pip install --quiet --python .venv --editable '.[dev]'
wait $!
# The workers already fill the cores, and torch's own threads would fight them.
OMP_NUM_THREADS=1 python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"

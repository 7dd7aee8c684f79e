#!/usr/bin/env bash
# Installs the project into .venv and runs the tour in quickstart.py.
set -euo pipefail
source "$(dirname "$0")/env.sh"

pip install --quiet --editable .
python scripts/quickstart.py "$@"

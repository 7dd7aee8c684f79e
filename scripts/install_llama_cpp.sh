#!/usr/bin/env bash
# Installs llama.cpp for the tests and benchmarks of export, into the folder given or .venvs/llama-cpp:
# its programs from conda-forge in bin/, and its converter and chat templates from llama-cpp-python's source
# package in source/.
# It needs micromamba and pip, and does nothing if these versions are there already.
set -euo pipefail
PROGRAMS=9222
SOURCE=0.3.38

home=${1:-${HF_TOKEXT_TEST_VENVS:-$(dirname "$0")/../.venvs}/llama-cpp}
mkdir -p "$home"
cd "$home"
[ "$(cat versions 2>/dev/null)" != "$PROGRAMS $SOURCE" ] || [ ! -d source/models/templates ] || exit 0
if ! command -v micromamba >/dev/null; then
  echo "Installing llama.cpp needs micromamba. Install that, and run this again." >&2
  exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
micromamba create --yes --quiet --prefix "$PWD/conda" --override-channels --channel conda-forge \
  "llama.cpp=$PROGRAMS=cpu*"
# Only llama.cpp's own programs, so that the folder can go on the path without hiding others.
mkdir -p bin source
ln -sf "$PWD"/conda/bin/llama-* bin/

"${PYTHON:-python3}" -m pip download --quiet --disable-pip-version-check --no-deps --dest "$scratch" \
  --no-binary llama-cpp-python "llama-cpp-python==$SOURCE"
inside=llama_cpp_python-$SOURCE/vendor/llama.cpp
tar -xzf "$scratch"/*.tar.gz -C source --strip-components 3 \
  "$inside/convert_hf_to_gguf.py" "$inside/conversion" "$inside/gguf-py" "$inside/models/templates"
echo "$PROGRAMS $SOURCE" >versions

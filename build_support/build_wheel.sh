#!/usr/bin/env bash
# Builds a manylinux wheel into dist/, for the Python and the TensorFlow of the current environment.
# It runs on systems whose glibc and libstdc++ are no older than this one's.
# Usage: build_support/build_wheel.sh [PIP_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
CUDAARCHS=${CUDAARCHS:-common} python3 -m pip wheel --no-deps --wheel-dir "$scratch" "$@" .

python3 -m venv "$scratch/tools"
PATH=$scratch/tools/bin:$PATH
pip install --quiet auditwheel patchelf
# TensorFlow has loaded its libraries by the time that ours need them.
auditwheel repair --exclude 'libtensorflow_*' --wheel-dir dist "$scratch"/detops-*.whl

#!/usr/bin/env bash
# Builds detops_kernels without TensorFlow into FOLDER/site, ready for PYTHONPATH.
# Usage: tests/scripts/build_kernels.sh FOLDER [CMAKE_OPTION...]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
folder=$1
shift

cmake -S "$root" -B "$folder" -DDETOPS_TENSORFLOW=OFF \
  -DPython_EXECUTABLE="$(python3 -c 'import sys; print(sys.executable)')" "$@"
cmake --build "$folder" --parallel "$(nproc)"
cmake --install "$folder" --prefix "$folder/site"
cp "$root"/python/detops_kernels/*.py "$folder/site/detops_kernels"

#!/usr/bin/env bash
# Builds the CUDA kernels for this machine's GPU, tests them through the binding and through XLA's
# handlers under JAX, tests them again under compute-sanitizer, and times them beside PyTorch's.
# Needs neither TensorFlow nor a network.
# Usage: tests/scripts/run_on_gpu.sh [BENCHMARK_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/../.."

python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("PyTorch sees no GPU.")'
python3 -c 'import jax; jax.devices("cuda")' 2>/dev/null || { echo 'JAX sees no GPU.' >&2; exit 1; }
tests/scripts/build_kernels.sh build/gpu -DDETOPS_CUDA=ON
export PYTHONPATH=$PWD/build/gpu/site

run_tests=(python3 -m pytest -q --sweep tests/kernels -k cuda)
"${run_tests[@]}"
JAX_PLATFORMS=cuda,cpu python3 -m pytest -q tests/xla_handlers

# With PyTorch's memory pool, an overrun would land in a neighbouring tensor unnoticed. Copies to the
# host are not checked, since a lattice's unused rows are never written.
sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --check-api-memory-access no "${run_tests[@]}" 2>&1 | sed -u "s/^/$1: /"
}
runs=()
for tool in memcheck initcheck racecheck synccheck; do
  sanitize $tool &
  runs+=($!)
done
for run in "${runs[@]}"; do wait "$run"; done

python3 -m benchmarks.gpu "$@"

#!/usr/bin/env bash
# Tests the CPU kernels and the emulated CUDA kernels under AddressSanitizer and
# UndefinedBehaviorSanitizer. Needs GCC.
# Usage: tests/run_sanitized.sh [PYTEST_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

tests/build_kernels.sh build/sanitized -DDETOPS_CUDA=OFF -DCMAKE_CXX_COMPILER=g++ \
  -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DDETOPS_SANITIZE=address,undefined,float-cast-overflow

# Python itself is not instrumented, so the runtime must be loaded first, with the C++ library whose
# exceptions it intercepts. Python frees little at exit, so leaks are not looked for.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  PYTHONPATH=$PWD/build/sanitized/site \
  python3 -m pytest -q --capture=sys tests/kernels "$@"

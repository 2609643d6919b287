#!/usr/bin/env bash
# Tests the kernels under GCC's sanitizers.
#   address: AVX2 and the emulated CUDA kernels, for bad accesses and undefined behaviour; with
#            --sweep, every instruction set
#   thread:  the tests that share work among threads, for data races
# Usage: tests/run_sanitized.sh address|thread [PYTEST_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/.."

kind=${1:-}
case $kind in
  address)
    isas=avx2
    if [[ " $* " == *' --sweep '* ]]; then isas='sse2;avx2;avx512'; fi
    options=(-DDETOPS_SANITIZE=address,undefined,float-cast-overflow -DDETOPS_ISAS="$isas"
      -DDETOPS_EMULATED=ON)
    runtime=libasan.so
    tests=(tests/kernels)
    ;;
  thread)
    # Threads share their work in the same way under every instruction set.
    options=(-DDETOPS_SANITIZE=thread -DDETOPS_ISAS=sse2)
    runtime=libtsan.so
    tests=(tests/kernels/test_threads.py)
    ;;
  *)
    echo "The first argument must be address or thread, but it is '$kind'." >&2
    exit 2
    ;;
esac
shift

tests/build_kernels.sh "build/$kind" -DDETOPS_CUDA=OFF -DCMAKE_CXX_COMPILER=g++ \
  -DCMAKE_CXX_FLAGS_RELEASE=-Og "${options[@]}"

# Python itself is not instrumented, so the runtime must be loaded first, with the C++ library whose
# exceptions it intercepts. Python frees little at exit, so leaks are not looked for.
python=$(python3 -c 'import sys; print(sys.executable)')
LD_PRELOAD="$(g++ -print-file-name=$runtime) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  TSAN_OPTIONS=halt_on_error=1 \
  OPENBLAS_NUM_THREADS=1 \
  PYTHONPATH=$PWD/build/$kind/site \
  "$python" -m pytest -q --capture=sys "${tests[@]}" "$@"

#!/usr/bin/env bash
# Tests the kernels under GCC's sanitizers.
#   address: AVX2 and the emulated CUDA kernels, for bad accesses and undefined behaviour
#   thread:  the tests that share work among threads, for data races
# Both take only float32. With --sweep, address takes every type, instruction set and kernel test.
# Usage: tests/scripts/run_sanitized.sh address|thread [PYTEST_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/../.."

kind=${1:-}
flags=-DDETOPS_ONLY_FLOAT32
case $kind in
  address)
    isas=avx2
    tests=(tests/kernels/test_{robustness,refusals}.py tests/kernels/test_values.py::test_empty_axis
      tests/kernels/test_threads.py::test_any_number_of_threads
      tests/kernels/test_random_calls.py::test_damaged_call)
    if [[ " $* " == *' --sweep '* ]]; then isas='sse2;avx2;avx512' flags='' tests=(tests/kernels); fi
    options=(-DDETOPS_SANITIZE=address,undefined,float-cast-overflow -DDETOPS_EMULATED=ON)
    runtime=libasan.so
    ;;
  thread)
    isas=sse2  # Threads share their work in the same way under every instruction set.
    tests=(tests/kernels/test_threads.py)
    options=(-DDETOPS_SANITIZE=thread)
    runtime=libtsan.so
    ;;
  *)
    echo "The first argument must be address or thread, but it is '$kind'." >&2
    exit 2
    ;;
esac
shift

tests/scripts/build_kernels.sh "build/$kind" -DDETOPS_CUDA=OFF -DDETOPS_ISAS="$isas" \
  -DCMAKE_CXX_COMPILER=g++ -DCMAKE_CXX_FLAGS_RELEASE="-Og $flags" "${options[@]}"

# Python itself is not instrumented, so the runtime must be loaded first, with the C++ library whose
# exceptions it intercepts. Python frees little at exit, so leaks are not looked for.
# Without -S, an editable install would put its own kernels before these.
python=$(python3 -c 'import sys; print(sys.executable)')
packages=$(python3 -c 'import sys; print(*filter(None, sys.path), sep=":")')
LD_PRELOAD="$(g++ -print-file-name=$runtime) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  TSAN_OPTIONS=halt_on_error=1 \
  OPENBLAS_NUM_THREADS=1 \
  PYTHONPATH=$PWD/build/$kind/site:$packages \
  "$python" -S -m pytest -q --capture=sys "${tests[@]}" "$@"

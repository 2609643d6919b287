#!/usr/bin/env bash
# Fuzzes the kernels with libFuzzer, for ten minutes unless an option says otherwise. Needs Clang.
# Usage: tests/fuzz/kernels.sh [LIBFUZZER_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$PWD/build/fuzz
sanitizers=address,undefined,float-cast-overflow
cmake -S . -B "$folder" -DDETOPS_TENSORFLOW=OFF -DDETOPS_CUDA=OFF '-DDETOPS_ISAS=sse2;avx2' \
  -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
  -DDETOPS_EMULATED=ON -DDETOPS_SANITIZE=fuzzer-no-link,$sanitizers
cmake --build "$folder" --target detops_kernels --parallel "$(nproc)"
clang++ -std=c++17 -O1 -g -I. -fsanitize=fuzzer,$sanitizers tests/fuzz/kernels.cc \
  -L"$folder/cc" -Wl,-rpath,"$folder/cc" -ldetops_kernels -o "$folder/kernels"

mkdir -p "$folder/corpus"
ASAN_OPTIONS=allocator_may_return_null=1:quarantine_size_mb=32 "$folder/kernels" "$folder/corpus" \
  -artifact_prefix="$folder/" -max_total_time=600 -max_len=256 -len_control=0 -timeout=60 "$@"

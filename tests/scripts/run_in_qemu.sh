#!/usr/bin/env bash
# Tests the kernels on CPUs that an x86-64 machine is not. Needs Debian 12 with qemu-user and
# g++-aarch64-linux-gnu.
#   nehalem: the installed package, on a CPU without AVX
#   aarch64: a cross build, under Debian's Python for Arm
# Usage: tests/scripts/run_in_qemu.sh nehalem|aarch64 [PYTEST_OPTION...]
set -euo pipefail
cd "$(dirname "$0")/../.."

folder=$PWD/build/aarch64
root=$folder/root
site=$folder/site

unpack_python() {
  local apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64
    -oDir::State="$folder/apt" -oDir::State::status=/dev/null -oDir::Cache="$folder/apt")
  mkdir -p "$folder/apt/lists/partial"
  "${apt[@]}" update
  (cd "$folder/apt" && "${apt[@]}" download python3.11-minimal libpython3.11-{minimal,stdlib,dev} \
    libc6 libstdc++6 libgcc-s1 zlib1g libexpat1 libssl3 libffi8 libbz2-1.0 liblzma5 libuuid1)
  for package in "$folder"/apt/*.deb; do dpkg -x "$package" "$root"; done
  python3 -m pip install --quiet --target "$site" --python-version 3.11 --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    hypothesis ml_dtypes numpy pybind11 pytest
}

cross_build() {
  cmake -S . -B "$folder" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$root" \
    -DPython_EXECUTABLE="$root/usr/bin/python3.11" \
    -DPython_INCLUDE_DIR="$root/usr/include/python3.11" \
    -Dpybind11_DIR="$site/pybind11/share/cmake/pybind11" -DPYBIND11_USE_CROSSCOMPILING=ON \
    -DPYTHON_MODULE_EXTENSION=.so -DPYTHON_MODULE_DEBUG_POSTFIX= -DPYTHON_IS_DEBUG=OFF \
    -DDETOPS_TENSORFLOW=OFF -DDETOPS_CUDA=OFF -DDETOPS_WERROR=ON -DDETOPS_EMULATED=ON \
    -DCMAKE_POLICY_DEFAULT_CMP0190=NEW
  cmake --build "$folder" --parallel "$(nproc)"
  cmake --install "$folder" --prefix "$site"
  cp python/detops_kernels/*.py "$site/detops_kernels"
}

case ${1:-} in
  nehalem)
    qemu-x86_64 -cpu Nehalem "$(python3 -c 'import sys; print(sys.executable)')" \
      -m pytest -q --sweep tests/kernels -k sse2 "${@:2}"
    ;;
  aarch64)
    [[ -d $site ]] || unpack_python
    cross_build
    PYTHONPATH=$site qemu-aarch64 -cpu cortex-a72 -L "$root" "$root/usr/bin/python3.11" \
      -m pytest -q --sweep tests/kernels -k neon "${@:2}"
    ;;
  *)
    echo "The first argument must be nehalem or aarch64, but it is '${1:-}'." >&2
    exit 2
    ;;
esac

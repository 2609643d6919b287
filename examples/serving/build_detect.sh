#!/bin/sh
# Builds detect.cc as OUTPUT, against the TensorFlow in the environment of $PYTHON. That must be the
# one that detops was built for. The program itself does not use Python.
set -eu
output=${1:?usage: build_detect.sh OUTPUT}
tensorflow=$("${PYTHON:-python3}" -c \
  'from importlib.util import find_spec; print(find_spec("tensorflow").submodule_search_locations[0])')

# The default linker takes several times as long over libraries of this size.
linker=$(command -v ld.gold >/dev/null && echo -fuse-ld=gold || true)

"${CXX:-c++}" -std=c++17 -O1 -Wall -Wextra $linker -o "$output" "$(dirname "$0")/detect.cc" \
  -isystem "$tensorflow/include" -Xlinker -rpath -Xlinker "$tensorflow" \
  "$tensorflow/libtensorflow_cc.so.2" "$tensorflow/libtensorflow_framework.so.2"

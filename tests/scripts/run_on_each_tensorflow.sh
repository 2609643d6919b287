#!/usr/bin/env bash
# Installs detops beside each supported minor version of TensorFlow, as a user would, checks that
# the version is kept, and runs the tests of the ops and the stored models.
# Usage: tests/scripts/run_on_each_tensorflow.sh [REQUIREMENT...], such as tf-nightly or tensorflow==2.21.0
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $# == 0 ]]; then
  mapfile -t supported < <(PYTHONPATH=build_support python3 -c '
from installed_tensorflow import NEWEST, OLDEST
for minor in range(OLDEST[1], NEWEST[1] + 1):
    print(f"tensorflow=={OLDEST[0]}.{minor}.*")')
  set -- "${supported[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tensorflows() { "$scratch/bin/pip" freeze | grep -Ei '^(tensorflow|tf.nightly)(.cpu)?=='; }

for requirement in "$@"; do
  python3 -m venv --clear "$scratch"
  "$scratch/bin/pip" install --quiet "$requirement"
  before=$(tensorflows)
  echo "== $before"
  "$scratch/bin/pip" install --quiet ".[test]"
  diff <(echo "$before") <(tensorflows)
  "$scratch/bin/pytest" -q -n auto tests/ops tests/serving/test_stored_models.py
done

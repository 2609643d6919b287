#!/usr/bin/env bash
# What CI leaves out for time: every case of every test, and every instruction set under the
# sanitizers. Run it after a change to a kernel, in an environment where the README's tests run.
set -euo pipefail
cd "$(dirname "$0")/../.."

pytest -q -n auto --sweep
tests/scripts/run_sanitized.sh address --sweep
tests/scripts/run_sanitized.sh thread --sweep

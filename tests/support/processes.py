"""Runs Python in a new process, for settings that are read only once."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# Importing TensorFlow spends a fifth of its time collecting garbage, and a third on two optional
# libraries that only other tests need.
QUICK_START = """\
import gc, os, sys
gc.set_threshold(100_000)
if os.getenv("KERAS_BACKEND") != "jax":
    sys.modules["jax"] = sys.modules["scipy.signal"] = None
"""
# Python's last garbage collections take a second. Tests of how a process ends must keep them.
QUICK_EXIT = "import atexit; atexit.register(gc.freeze)\n"


def run_command(*arguments, seconds=900, **environment):
    """Runs the interpreter. The time limit turns a deadlock into a failure."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=CHECKOUT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=seconds,
    )


def run_python(script, **environment):
    """Returns the last line that `script` prints. The script can import `tests`."""
    done = run_command("-c", QUICK_START + QUICK_EXIT + textwrap.dedent(script), **environment)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.splitlines()[-1]

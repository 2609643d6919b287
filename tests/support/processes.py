"""Runs Python in a new process, for settings that are read only once."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# Collecting garbage is a fifth of the time that importing TensorFlow takes.
COLLECT_SELDOM = "import gc; gc.set_threshold(100_000)\n"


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
    done = run_command("-c", COLLECT_SELDOM + textwrap.dedent(script), **environment)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.splitlines()[-1]

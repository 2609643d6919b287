import json
import subprocess
import sys

import pytest

from tests.support.processes import CHECKOUT


@pytest.mark.parametrize("kind", ["SSD", pytest.param("RFCN", marks=pytest.mark.sweep)])
def test_fit_on_two_devices_matches_one(shapes_folder, kind):
    command = [sys.executable, "-m", "tests.models.mirrored", shapes_folder, kind]
    done = subprocess.run(command, capture_output=True, text=True, cwd=CHECKOUT)
    assert done.returncode == 0, done.stderr
    largest_change, largest_difference = json.loads(done.stdout)
    assert largest_change > 1e-3
    assert largest_difference < 1e-6

import json
import subprocess
import sys

from tests.processes import CHECKOUT


def test_fit_on_two_devices_matches_one(shapes_folder):
    command = [sys.executable, "-m", "tests.models.mirrored", shapes_folder]
    done = subprocess.run(command, capture_output=True, text=True, cwd=CHECKOUT)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert list(results) == ["SSD", "RFCN"]
    for largest_change, largest_difference in results.values():
        assert largest_change > 1e-3
        assert largest_difference < 1e-6

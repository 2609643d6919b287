import json

import pytest

from tests.support.processes import run_python


@pytest.mark.parametrize("kind", ["SSD", pytest.param("RFCN", marks=pytest.mark.sweep)])
def test_fit_on_two_devices_matches_one(shapes_folder, kind):
    script = f"from tests.models.mirrored import main; main({str(shapes_folder)!r}, {kind!r})"
    largest_change, largest_difference = json.loads(run_python(script))
    assert largest_change > 1e-3
    assert largest_difference < 1e-6

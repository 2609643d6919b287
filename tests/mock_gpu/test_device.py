"""The TensorFlow tests again, on the mock device."""

import os
import subprocess
import sys

from tests.kernels.driver import needs_emulated
from tests.mock_gpu.building import build, needs_tensorflow_cpu
from tests.support.processes import CHECKOUT, QUICK_START

# Those whose outcome depends on the device.
TESTS = [
    "tests/mock_gpu/on_device.py",
    "tests/ops/test_values.py::test_matches_reference",
    "tests/ops/test_values.py::test_features_may_have_any_float_type",
    "tests/ops/test_values.py::test_empty_axis",
    "tests/ops/test_values.py::test_non_finite_activations_flow",
    "tests/layers/test_contract.py::test_equals_its_op_in_functional_and_subclassed_models",
    "tests/layers/test_contract.py::test_an_empty_batch_gives_an_empty_result",
    "tests/layers/test_contract.py::test_channels_first_gives_the_same_with_the_same_weights",
]
ALL_TESTS = [
    *("tests/mock_gpu/on_device.py", "tests/ops/test_values.py", "tests/layers/test_contract.py"),
    *(f"tests/ops/test_{name}.py" for name in ("vectors", "gradients", "input_forms")),
    *(f"tests/ops/test_{name}.py" for name in ("deform_conv", "dense_crf")),
    *(f"tests/layers/test_{name}.py" for name in ("pooling", "convolution", "detection")),
]


@needs_emulated
@needs_tensorflow_cpu
def test_ops_layers_and_detectors_on_the_mock_gpu(tmp_path, pytestconfig):
    options = ["-q", "-p", "no:cacheprovider", "-p", "tests.mock_gpu.plugin"]
    selection = ["-k", "not compile and not forced"]
    selection += ["--sweep", *ALL_TESTS] if pytestconfig.getoption("sweep") else TESTS
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            f"{QUICK_START}import pytest; sys.exit(pytest.main())",
            *options,
            *selection,
        ],
        cwd=CHECKOUT,
        env=os.environ | {"MOCK_GPU_LIBRARY": str(build(tmp_path, with_kernels=True))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]

"""Where the build does not suit the GPU, the ops run on the CPU, and say why."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import detops_kernels
from tests.mock_gpu.building import build, needs_tensorflow_cpu
from tests.support.compiling import shared_library
from tests.support.processes import run_python


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """The environment of a machine with this driver and these GPUs."""
    folder = tmp_path_factory.mktemp("driver")
    driver = shared_library(folder / "libcuda.so.1", ["tests/mock_gpu/driver.cc"])
    shutil.copy(driver, folder / "libnvidia-ml.so.1")

    def machine(driver_version, installed, visible=None):
        return {
            "LD_LIBRARY_PATH": str(folder),
            "DRIVER_VERSION": str(driver_version),
            "INSTALLED_GPUS": "".join(f"{gpu:03}" for gpu in installed),
            "VISIBLE_GPUS": "".join(f"{gpu:03}" for gpu in visible or installed),
        }

    return machine


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """The check alone, as in a build with CUDA 12.6 for `75-real;86-real;100`."""
    built = ["MAJOR=12", "MINOR=6", "MACHINE_CODE=75,86,100", "PTX=100"]
    return shared_library(
        tmp_path_factory.mktemp("check") / "libcheck.so",
        ["cc/core/cuda_support.cc"],
        ["-DDETOPS_HAS_CUDA", *(f"-DDETOPS_CUDA_{fact}" for fact in built)],
    )


@pytest.mark.parametrize(
    ("driver", "installed", "visible", "problem", "starts_cuda"),
    [
        (12060, [75, 89], None, None, False),
        (12000, [86], None, None, False),
        (13000, [120], None, None, False),
        (11080, [75], None, "needs a driver for CUDA 12, but this one supports only 11.8", False),
        (12060, [80], None, "no machine code for a GPU of compute capability 8.0.", True),
        (12060, [70], None, "7.0. That GPU needs a build with nvcc 12", True),
        (12040, [120], None, "12.0, and the driver is too old to compile its PTX", True),
        (12060, [35, 86], [86], None, True),
    ],
)
def test_the_cause_is_found(check, machine, driver, installed, visible, problem, starts_cuda):
    # Loaded first, the check takes the place of the one that was built.
    script = f"""if True:
        import ctypes
        ctypes.CDLL({str(check)!r}, ctypes.RTLD_GLOBAL)
        import detops_kernels
        print(detops_kernels.cuda_problem())
    """
    environment = os.environ | machine(driver, installed, visible)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert str(problem) in done.stdout.decode()
    assert done.stderr == b"cuInit\n" * starts_cuda


@needs_tensorflow_cpu
def test_keras_trains_on_the_cpu_after_one_warning(machine, tmp_path):
    script = """
        import contextlib, io, json, os, warnings
        import keras, numpy as np
        from tensorflow.python.framework.load_library import load_pluggable_device_library
        load_pluggable_device_library(os.environ["MOCK_GPU_LIBRARY"])

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import detops
            from detops_cli.__main__ import main

            features, rois = keras.Input((4, 4, 1)), keras.Input((1, 4))
            scaled = keras.layers.Dense(1, kernel_initializer="ones")(features)
            model = keras.Model([features, rois], detops.layers.ROIPooling(1)(scaled, rois))
            model.compile("sgd", "mae")
            inputs = [np.arange(16.0).reshape(1, 4, 4, 1), np.float32([[[0, 0, 3, 3]]])]
            loss = model.train_on_batch(inputs, np.zeros((1, 1, 1, 1, 1)))
            with contextlib.redirect_stdout(io.StringIO()) as info:
                main(["info"])
        ours = [str(x.message) for x in caught if "detops" in str(x.message)]
        print(json.dumps([float(loss), ours, info.getvalue()]))
    """
    library = str(build(tmp_path, with_kernels=False))
    printed = run_python(script, MOCK_GPU_LIBRARY=library, **machine(11080, [75]))
    loss, (warning,), info = json.loads(printed)
    assert loss == 15
    cause = "supports only 11.8" if detops_kernels.cuda_version() else "built without CUDA"
    assert cause in warning and "pip install" in warning and "DETOPS_CUDA=ON" in warning
    assert warning in info

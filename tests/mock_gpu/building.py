"""Builds the mock device."""

from importlib import metadata

import pytest

import detops_kernels
from tests.support.compiling import folder_of, shared_library

needs_tensorflow_cpu = pytest.mark.skipif(
    not any(metadata.distributions(name="tensorflow-cpu")),
    reason="the mock GPU needs tensorflow-cpu",
)


def build(folder, with_kernels):
    """Without kernels, it is a GPU that TensorFlow sees and detops knows nothing of."""
    tensorflow = folder_of("tensorflow")
    names = ["device", "our_kernels", "stock_kernels"] if with_kernels else ["device"]
    return shared_library(
        folder / "libmock_gpu.so",
        [f"tests/mock_gpu/{name}.cc" for name in names],
        ["-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64", "-isystem", tensorflow / "include"],
        [
            detops_kernels.LIBRARY_DIR / "libdetops_kernels.so",
            tensorflow / "libtensorflow_framework.so.2",
        ],
    )

import ctypes
import os

import pytest

import detops_kernels
from tests.support.compiling import shared_library

# JAX would take most of a GPU's memory, which PyTorch and TensorFlow share here.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def handlers(tmp_path_factory):
    """Builds the real handlers against JAX's headers, and registers them."""
    import jax

    path = shared_library(
        tmp_path_factory.mktemp("handlers") / "libhandlers.so",
        ["tf_ops/xla_handlers.cc"],
        ["-isystem", jax.ffi.include_dir()],
        [detops_kernels.LIBRARY_DIR / "libdetops_kernels.so"],
    )
    library = ctypes.CDLL(str(path))
    jax.ffi.register_ffi_target("detops", jax.ffi.pycapsule(library.DetopsCpuHandler), "cpu")
    jax.ffi.register_ffi_target("detops", jax.ffi.pycapsule(library.DetopsGpuHandler), "CUDA")

"""A pytest plugin that runs tests on the mock device, whose library MOCK_GPU_LIBRARY names."""

import ctypes
import os

import tensorflow as tf
from tensorflow.python.framework.load_library import load_pluggable_device_library

# All of these have kernels for a real GPU.
STOCK_OPS = """
    Add AddN AddV2 All BatchMatMulV2 Bitcast BroadcastTo Cast ConcatV2 Equal Fill MatMul Mul Neg
    Pack RealDiv Reciprocal Rsqrt RsqrtGrad SelectV2 Slice Softmax SplitV Square StridedSlice Sub
    Sum Transpose Unpack UnsortedSegmentSum ZerosLike
""".split()  # noqa: SIM905

# Global, and before detops, so that its symbols take the place of the kernel library's.
library = ctypes.CDLL(os.environ["MOCK_GPU_LIBRARY"], ctypes.RTLD_GLOBAL)
library.LargestCopyToHost.restype = ctypes.c_uint64
load_pluggable_device_library(os.environ["MOCK_GPU_LIBRARY"])
for op in STOCK_OPS:
    library.LendKernels(op.encode())
assert tf.config.list_physical_devices("GPU")


def pytest_configure():
    from detops import _library

    _library.XLA_AVAILABLE = False  # XLA cannot compile for the device, so Keras must not ask it.

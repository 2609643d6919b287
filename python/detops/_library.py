"""Loads the op libraries into TensorFlow, after checking that they were built for it."""

from __future__ import annotations

import os
import warnings
from typing import Any

import tensorflow as tf

import detops_kernels
from detops._tracing import for_edge, refuse_keras_export

REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir"

try:
    BUILT_AGAINST = (detops_kernels.LIBRARY_DIR / "tensorflow_version.txt").read_text().strip()
except FileNotFoundError:
    raise ImportError(
        "detops was built with DETOPS_TENSORFLOW=OFF, so only `detops_kernels` can be imported."
    ) from None


def _cannot_load(reason: str) -> ImportError:
    return ImportError(
        f"detops was built against TensorFlow {BUILT_AGAINST} and {reason} TensorFlow "
        f"{tf.__version__}, which is installed. To rebuild it, run this in its source folder:"
        f"\n    {REINSTALL} ."
    )


def _load_ops() -> Any:
    if "dev" in BUILT_AGAINST:
        warnings.warn(
            f"detops was built against the nightly TensorFlow {BUILT_AGAINST}, with which it is "
            "not tested.",
            stacklevel=2,
        )
    if BUILT_AGAINST.split(".")[:2] != tf.__version__.split(".")[:2]:
        raise _cannot_load("does not work with")
    try:
        return tf.load_op_library(str(detops_kernels.LIBRARY_DIR / "libdetops_ops.so"))
    except tf.errors.NotFoundError as error:
        raise _cannot_load("failed to load into this build of") from error


def _load_xla() -> bool:
    try:
        tf.load_op_library(str(detops_kernels.LIBRARY_DIR / "libdetops_xla.so"))
    except tf.errors.NotFoundError as error:
        warnings.warn(f"detops works, but not under XLA: {error.message}", stacklevel=2)
        return False
    return True


def _why_not_on_gpu() -> str | None:
    """Why the ops have no GPU kernels, whether or not there is a GPU."""
    if detops_kernels.cuda_version() is None:
        return "It was built without CUDA."
    return detops_kernels.cuda_problem()


def gpu_problem() -> str | None:
    """The cause and the cure, if TensorFlow has a GPU and the ops cannot use it."""
    # Listing the GPUs starts CUDA, which a build that suits them must leave to the user.
    if not (cause := _why_not_on_gpu()) or not tf.config.list_physical_devices("GPU"):
        return None
    return (
        f"detops cannot use the GPU, so its ops run on the CPU and without XLA. {cause} "
        "To build it for this GPU, run this in its source folder:"
        f"\n    {REINSTALL} -Ccmake.define.DETOPS_CUDA=ON ."
    )


_ISA = detops_kernels.default_isa()  # a bad DETOPS_ISA fails here, and not in the first op
_RAW_OPS = _load_ops()
_DEFAULTS = {name: op.attrs for name, op in detops_kernels.OPS.items()}
XLA_AVAILABLE = _load_xla()
if _problem := gpu_problem():
    warnings.warn(_problem, stacklevel=1)


def compiles_on_default_device() -> bool:
    """Whether XLA has the ops where Keras would run them. Unlike a graph, it uses one device."""
    return XLA_AVAILABLE and not (_why_not_on_gpu() and tf.config.get_visible_devices("GPU"))


def under_xla() -> bool:
    """Whether the caller is being traced for XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def fewest_fast_images() -> int:
    """Without AVX-512, oneDNN convolves a batch of one a hundred times as slowly as one of two."""
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not for_edge()
    return 2 if onednn and build_info()["isa"] in ("sse2", "avx2") else 1


def build_info() -> dict[str, Any]:
    """Describes this build.

    Returns:
        A dict: "isa", the instruction set in use; "cuda", the CUDA version or None;
        "tensorflow", the version built against; and "xla", whether the ops compile.
    """
    return {
        "isa": _ISA,
        "cuda": detops_kernels.cuda_version(),
        "tensorflow": BUILT_AGAINST,
        "xla": XLA_AVAILABLE,
    }


def raw_op(op: str, /, **arguments: Any) -> Any:
    """Calls the op `Detops<op>` on tensors, as `cc/ops/*/op.h` declares it.

    A bad shape or attribute is a ValueError, eagerly as in a graph.
    """
    if not tf.executing_eagerly():
        refuse_keras_export(op)
    try:
        # TensorFlow's wrapper has ints as the defaults of floats, which its fast path refuses.
        return getattr(_RAW_OPS, f"Detops{op}")(**_DEFAULTS[op] | arguments)
    except (ValueError, tf.errors.InvalidArgumentError):
        message = _shape_error(detops_kernels.OPS[op], arguments)
        if message is None:
            raise
    raise ValueError(message)


def _shape_error(op: Any, arguments: dict[str, Any]) -> str | None:
    """Runs the op's own check alone, which words its verdict without TensorFlow's wrapping."""
    inputs = [arguments[name] for name in op.inputs]
    if any(tensor.shape.rank is None for tensor in inputs):
        return None
    try:
        op.infer(
            [arguments.get(name, default) for name, default in op.attrs.items()],
            [(0, x.dtype.name, [-1 if n is None else n for n in x.shape]) for x in inputs],
        )
    except ValueError as error:
        return str(error)
    return None

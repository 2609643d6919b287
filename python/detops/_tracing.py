"""What a graph is being traced for, where that is not TensorFlow itself."""

import contextlib
import contextvars
import traceback
from collections.abc import Iterator

USE_OUR_EXPORT = (
    'Use `detops.export(model, folder, format="litert")` or `format="onnx"`; OpenVINO reads the '
    "ONNX file."
)

_FOR_EDGE = contextvars.ContextVar("for_edge", default=False)
_KERAS_EXPORTERS = {f"keras.src.export.{name}" for name in ("litert", "onnx", "openvino")}


def for_edge() -> bool:
    """Whether the graph is for LiteRT, ONNX Runtime or OpenVINO.

    Its shapes are then fixed, and it has no assertions, strings, float64, sparse tensors or lists
    of tensors.
    """
    return _FOR_EDGE.get()


@contextlib.contextmanager
def tracing_for_edge() -> Iterator[None]:
    token = _FOR_EDGE.set(True)
    try:
        yield
    finally:
        _FOR_EDGE.reset(token)


def refuse_keras_export(op: str) -> None:
    """Stops `model.export` from writing one of our ops into a file that no runtime could load.

    Keras has no hook for that and its converters pass unknown ops on, so this looks at the callers.
    """
    callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
    if callers & _KERAS_EXPORTERS:
        raise ValueError(
            f"Keras's `model.export` cannot convert the op Detops{op}. {USE_OUR_EXPORT}"
        )

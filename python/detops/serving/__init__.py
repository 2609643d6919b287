"""SavedModels for TensorFlow Serving: their signatures, warm-up requests and version folders."""

from detops.serving.exporting import OP_LIBRARY, export
from detops.serving.limits import MAX_BATCH, MAX_BATCH_PIXELS, MAX_BYTES, MAX_PIXELS, MAX_SIDE

__all__ = [
    "MAX_BATCH",
    "MAX_BATCH_PIXELS",
    "MAX_BYTES",
    "MAX_PIXELS",
    "MAX_SIDE",
    "OP_LIBRARY",
    "export",
]

"""SavedModels for TensorFlow Serving: their signatures, warm-up requests and version folders."""

from detops.serving.exporting import export
from detops.serving.limits import (
    MAX_BATCH,
    MAX_BATCH_PIXELS,
    MAX_BLOCKS,
    MAX_BYTES,
    MAX_PIXELS,
    MAX_SIDE,
)
from detops.serving.saved_model import OP_LIBRARY

__all__ = [
    "MAX_BATCH",
    "MAX_BATCH_PIXELS",
    "MAX_BLOCKS",
    "MAX_BYTES",
    "MAX_PIXELS",
    "MAX_SIDE",
    "OP_LIBRARY",
    "export",
]

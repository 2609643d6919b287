"""SavedModels for TensorFlow Serving: their signatures, warm-up requests and version folders."""

from detops.serving.decoding import MAX_BYTES, MAX_PIXELS
from detops.serving.detector_signatures import MAX_BATCH
from detops.serving.exporting import OP_LIBRARY, export

__all__ = ["MAX_BATCH", "MAX_BYTES", "MAX_PIXELS", "OP_LIBRARY", "export"]

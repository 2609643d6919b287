"""Every forward op again in stock TensorFlow, for SavedModels that need no op library.

A fallback takes and returns what the raw op of its name does (`cc/ops/*/op.h`). `make_portable`
puts them in place of the ops in a graph that is already traced, so that it reaches inside cached
`tf.function`s and leaves the model as it was.
"""

from detops.portable.fallbacks import FALLBACKS, run_fallback
from detops.portable.rewriting import make_portable

__all__ = ["FALLBACKS", "make_portable", "run_fallback"]

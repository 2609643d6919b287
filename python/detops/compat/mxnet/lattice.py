"""MXNet's permutohedral filter."""

import tensorflow as tf

from detops import ops
from detops.arguments import TensorLike, op_function


@op_function
def Permutohedral(data: TensorLike, pos: TensorLike, normalize: bool = False) -> tf.Tensor:
    """Filters `(batch, channels, ...)` data in the space of `(batch, dimensions, ...)` positions.

    See `detops.permutohedral_filter`; `normalize` is its `"after"`.

    Example:

    >>> Permutohedral([[[1, 3, 8]]], [[[0, 0, 50]]], normalize=True).numpy().round(3).tolist()
    [[[2.0, 2.0, 8.0]]]
    """
    return ops.permutohedral_filter(
        data, pos, normalize="after" if normalize else None, data_format="channels_first"
    )

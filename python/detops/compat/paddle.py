"""PaddlePaddle 1.x's target assignment.

A LoD tensor is two arguments here: all images' rows stacked, and the `batch + 1` offsets at
which each image's rows start and the last one's end.
"""

import numpy as np
import tensorflow as tf

from detops import ops
from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    check_shapes,
    indices,
    op_function,
    sizes,
    tensor,
)

__all__ = ["target_assign"]


@op_function
def target_assign(
    X: TensorLike,
    X_lod: TensorLike,
    MatchIndices: TensorLike,
    NegIndices: TensorLike | None = None,
    NegIndices_lod: TensorLike | None = None,
    mismatch_value: float = 0,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gathers the row of `X` that each anchor is matched to; see `detops.target_assign`.

    Args:
        X: `(num_rows, P, K)` of any numeric type. Anchor `a` reads column `a mod P`.
        X_lod: `(batch + 1,)` offsets into `X`.
        MatchIndices: `(batch, num_anchors)` rows within each image, or -1.
        NegIndices: Optional `(num_negatives, 1)` anchors.
        NegIndices_lod: `(batch + 1,)` offsets into `NegIndices`.
        mismatch_value: What negatives and anchors without a match get.

    Returns:
        `Out` `(batch, num_anchors, K)`, typed like `X`, and float32 `OutWeight`
        `(batch, num_anchors, 1)`, which is 1 for matches and negatives.

    Example:

    >>> out, weight = target_assign([[[3]], [[5]], [[7]]], [0, 1, 3], [[0, -1], [1, 0]])
    >>> out[..., 0].numpy().tolist(), weight[..., 0].numpy().tolist()
    ([[3, 0], [7, 5]], [[1.0, 0.0], [1.0, 1.0]])
    """
    X, matches = tensor("X", X), indices("MatchIndices", MatchIndices)
    check_shapes(X=(X, "num_rows, P, K"), MatchIndices=(matches, "batch, num_anchors"))
    (num_rows, columns, width), (batch, num_anchors) = sizes(X), sizes(matches)

    negatives = None
    if NegIndices is not None:
        stacked = tf.reshape(indices("NegIndices", NegIndices), [-1])
        slots = _rows_by_image("NegIndices_lod", NegIndices_lod, tf.size(stacked))
        negatives = _gather(stacked, slots, -1)

    # With row numbers as labels, the op checks every index and says which row to read.
    targets = ops.target_assign(
        tf.zeros([batch, num_rows, num_anchors, 0]),
        _rows_by_image("X_lod", X_lod, num_rows),
        matches,
        negatives,
        background_label=-1,
    )
    cells = targets.labels * columns + tf.range(num_anchors) % columns
    cells = tf.where(targets.labels < 0, -1, cells)
    out = _gather(tf.reshape(X, [num_rows * columns, width]), cells, mismatch_value)
    return out, targets.label_weights[..., None]


def _rows_by_image(name: str, lod: TensorLike, num_rows: TensorLike) -> tf.Tensor:
    """Lists each image's row numbers in a `(batch, num_rows)` table padded with -1.

    A narrower table would have a shape that depends on values, which XLA cannot compile.
    """
    lod = indices(name, lod)
    check_shapes(**{name: (lod, "batch + 1")})
    _check_offsets(name, tf.get_static_value(lod), tf.get_static_value(num_rows))
    rows = lod[:-1, None] + tf.range(num_rows)
    return tf.where((rows >= 0) & (rows < tf.minimum(lod[1:, None], num_rows)), rows, -1)


def _check_offsets(name: str, lod: np.ndarray | None, num_rows: int | None) -> None:
    """Checks what is constant. Other offsets are cut to the rows that exist."""
    if lod is None or num_rows is None:
        return
    if len(lod) == 0 or lod[0] != 0 or lod[-1] != num_rows or np.any(np.diff(lod) < 0):
        raise ArgumentValueError(
            f"`{name}` must rise from 0 to the number of rows, {num_rows}, "
            f"but it is {lod.tolist()}."
        )


def _gather(values: tf.Tensor, rows: tf.Tensor, fill: float) -> tf.Tensor:
    """Like `tf.gather`, but row -1 gives `fill`."""
    padding = [[1, 0]] + [[0, 0]] * (values.shape.rank - 1)
    return tf.gather(tf.pad(values, padding, constant_values=tf.cast(fill, values.dtype)), rows + 1)

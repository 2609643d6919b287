"""The true boxes and labels that matching starts from."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from detops import arguments
from detops._library import under_xla
from detops.arguments import TensorLike
from detops.arguments.assertions import after, refuse
from detops.ops import ragged


def padded_truths(boxes: TensorLike, labels: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Converts dense or ragged truths to `(batch, truths, 4)` and int32 `(batch, truths)`."""
    boxes = arguments.with_row_shape(
        "boxes", arguments.rows("boxes", boxes, tf.float32), [4], "(batch, truths, 4)"
    )
    labels = arguments.index_rows("labels", labels, "(batch, truths)")
    boxes = arguments.with_rows_of("boxes", boxes, "labels", labels)
    return ragged.padded(boxes, 0), ragged.padded(labels, -1)


def invalid_truths(function: str, boxes: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Refuses labels below -1 and real boxes that are not finite, as `refused` does."""
    is_finite = tf.reduce_all(tf.math.is_finite(boxes), -1)
    return refused(
        (labels < -1) | ((labels >= 0) & ~is_finite),
        lambda image, row: [
            f"{function}: `boxes` must be finite and `labels` at least -1, but row ", row,
            " of image ", image, " is ", boxes[image, row], " with the label ", labels[image, row],
            ".",
        ],
    )  # fmt: skip


def refused(bad: tf.Tensor, describe: Callable[..., Sequence[Any]]) -> tf.Tensor:
    """Raises InvalidArgumentError if an entry is true. XLA cannot, so `bad` is handed back."""
    return bad if under_xla() else after([refuse(bad, describe)], bad)

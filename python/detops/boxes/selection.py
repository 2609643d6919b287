"""The steps from many scored boxes to a short list, shared by detections and proposals."""

import math

import tensorflow as tf

from detops.arguments import TensorLike, check_shapes, coordinates, integer, refuse_autocast, sizes
from detops.boxes.geometry import sides


def clip_boxes(boxes: tf.Tensor, image_size: TensorLike) -> tf.Tensor:
    """Clips `(batch, n, 4)` boxes to `(height, width)`, given once or per image.

    A coordinate that is not finite stays as it is, so that its box is still dropped.
    """
    refuse_autocast(image_size=image_size)
    image_size = coordinates("image_size", image_size, boxes.dtype)
    check_shapes(deltas=(boxes, "batch, n, 4"), image_size=(image_size, "[batch], 2"))
    corner = tf.reshape(image_size, [-1, 1, 2])[..., ::-1]
    clipped = tf.maximum(tf.minimum(boxes, tf.tile(corner, [1, 1, 2])), 0)
    return tf.where(tf.math.is_finite(boxes), clipped, boxes)


def is_usable(boxes: tf.Tensor, min_size: float = 0.0) -> tf.Tensor:
    """Tells which boxes are finite, have an area and have no side under `min_size`."""
    size = sides(boxes)
    return tf.reduce_all(tf.math.is_finite(size) & (size > 0) & (size >= min_size), axis=-1)


def best_candidates(
    scores: tf.Tensor, eligible: TensorLike, max_candidates: int | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Sorts `(batch, n)` scores from the highest, ties in order, and keeps the first.

    NaN and ineligible scores go last as `-inf`, which `nms` drops.

    Returns:
        The scores and their indices, both `(batch, min(n, max_candidates))`.
    """
    eligible = tf.logical_and(eligible, ~tf.math.is_nan(scores))
    scores = tf.where(eligible, scores, tf.constant(-math.inf, scores.dtype))
    count = sizes(scores)[1]
    if max_candidates is not None:
        most = integer("max_candidates", max_candidates, minimum=1)
        count = min(count, most) if isinstance(count, int) else tf.minimum(count, most)
    best = tf.math.top_k(scores, count)
    return best.values, best.indices


def take(values: tf.Tensor, indices: tf.Tensor, fill: int = 0) -> tf.Tensor:
    """Gathers `(batch, k)` rows from `(batch, n, ...)` values; index -1 gives `fill`."""
    padding = [[0, 0], [1, 0]] + [[0, 0]] * (values.shape.rank - 2)
    return tf.gather(tf.pad(values, padding, constant_values=fill), indices + 1, batch_dims=1)

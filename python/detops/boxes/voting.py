"""Box voting (Gidaris and Komodakis, 2015): the suppressed boxes help to place the kept one."""

import tensorflow as tf

from detops.boxes.overlap import box_iou, ratio
from detops.boxes.selection import take


def vote(
    boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, kept: tf.Tensor, threshold: float
) -> tf.Tensor:
    """Each kept box becomes the mean, by score, of its class's boxes with an IoU over `threshold`.

    The first three are `(batch, n, ...)`, where a score of `-inf` marks a box that is unusable.
    `kept` has `(batch, k)` indices, and -1 gives a box of zeros.
    """
    usable = scores > 0
    boxes, scores = tf.where(usable[..., None], boxes, 0), tf.where(usable, scores, 0)
    kept_boxes = take(boxes, kept)
    same_class = take(labels, kept)[..., None] == labels[:, None]
    weights = tf.where(same_class & (box_iou(kept_boxes, boxes) > threshold), scores[:, None], 0)
    # Not a matrix product, which a GPU rounds to 11 bits by default.
    sums = [tf.reduce_sum(weights * edge[:, None], -1) for edge in tf.unstack(boxes, 4, -1)]
    total = tf.reduce_sum(weights, -1, keepdims=True)
    return tf.where(total > 0, ratio(tf.stack(sums, -1), total), kept_boxes)

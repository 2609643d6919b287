"""The overlap of rotated boxes, in float64 if there is any. It follows `cc/common/boxes/rotated.h`.

In the first box's frame, clamping the second box's outline to the first leaves an outline of their
intersection. Green's theorem gives its area edge by edge, so no polygon is ever clipped.
"""

from __future__ import annotations

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import sizes
from detops.arguments.assertions import after, require_shape
from detops.portable.arithmetic import all_finite, index_type, widest_float
from detops.portable.taps import in_pieces

PAIR_COST = 16
"""A pair that overlaps holds about as much memory as this many entries of a sparse matrix."""

# The corners in turn, as multiples of half the width and of half the height.
CORNERS = [[-1], [1], [1], [-1]], [[-1], [-1], [1], [1]]


def rotated_box_iou(boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
    (batch, count, _), others = sizes(boxes1, tf.int64), sizes(boxes2, tf.int64)[1]
    checks = [
        require_shape("rotated_box_iou", "boxes1", boxes1, [batch, count, 5]),
        require_shape("rotated_box_iou", "boxes2", boxes2, [batch, others, 5]),
    ]
    first, second = map(frames_of, after(checks, (boxes1, boxes2)))
    first = tf.reshape(first, [6, batch * count, 1])
    images = tf.range(batch * count, dtype=index_type()) // tf.cast(count, index_type())

    def compare(piece: slice) -> tf.Tensor:
        ious = overlaps_of(first[:, piece], tf.gather(second, images[piece], axis=1))
        return tf.cast(ious, boxes1.dtype)

    ious = in_pieces(compare, batch * count, PAIR_COST * others, boxes1.dtype)
    return tf.reshape(ious, [batch, count, others])


def frames_of(boxes: tf.Tensor) -> tf.Tensor:
    """From `(..., 5)` to `(6, ...)`: centre, half sides, cosine and sine. A bad box is a point."""
    usable = all_finite(boxes) & (boxes[..., 2] > 0) & (boxes[..., 3] > 0)
    boxes = tf.cast(tf.where(usable[..., None], boxes, 0), widest_float())
    x, y, width, height, angle = tf.unstack(boxes, 5, -1)
    return tf.stack([x, y, width / 2, height / 2, tf.cos(angle), tf.sin(angle)])


def overlaps_of(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """The IoUs of two `frames_of` that broadcast to `(6, n, m)`."""
    x1, y1, w1, h1, cos1, sin1 = tf.unstack(first, 6)
    x2, y2, w2, h2, cos2, sin2 = tf.unstack(second, 6)
    dx, dy = x2 - x1, y2 - y1
    x, y = dx * cos1 + dy * sin1, dy * cos1 - dx * sin1
    cos, sin = cos2 * cos1 + sin2 * sin1, sin2 * cos1 - cos2 * sin1

    # Boxes meet unless a side of one separates them.
    along, across = tf.abs(cos), tf.abs(sin)
    meet = (
        (w1 > 0)
        & (w2 > 0)
        & (tf.abs(x) < w1 + w2 * along + h2 * across)
        & (tf.abs(y) < h1 + w2 * across + h2 * along)
        & (tf.abs(dx * cos2 + dy * sin2) < w2 + w1 * along + h1 * across)
        & (tf.abs(dy * cos2 - dx * sin2) < h2 + w1 * across + h1 * along)
    )
    grid = sizes(meet, tf.int64)
    placed = [tf.broadcast_to(value, grid) for value in (x, y, cos, sin, w1, h1, w2, h2)]
    if for_edge():  # The pairs that meet have no fixed number.
        return tf.where(meet, tf.reshape(_iou(*(tf.reshape(v, [-1]) for v in placed)), grid), 0)
    pairs = tf.where(meet)
    ious = _iou(*(tf.gather_nd(value, pairs) for value in placed))
    return tf.tensor_scatter_nd_update(tf.zeros(grid, ious.dtype), pairs, ious)


def _iou(*pairs: tf.Tensor) -> tf.Tensor:
    """Takes the second box's centre and turn in the first's frame, and both boxes' half sides."""
    x, y, cos, sin, w1, h1, w2, h2 = pairs
    u, v = (
        tf.constant(signs, half.dtype) * half for signs, half in zip(CORNERS, (w2, h2), strict=True)
    )
    shared = _area_within(x + (u * cos - v * sin), y + (u * sin + v * cos), w1, h1)
    ious = shared / (4 * (w1 * h1 + w2 * h2) - shared)
    return tf.where(ious > 0, tf.minimum(ious, 1), 0)


def _area_within(
    x: tf.Tensor, y: tf.Tensor, half_width: tf.Tensor, half_height: tf.Tensor
) -> tf.Tensor:
    """The integral of clamped x by clamped y round polygons whose corners are `(4, pairs)`."""
    next_x, next_y = (tf.gather(corners, [1, 2, 3, 0]) for corners in (x, y))
    start, end = _clip(y, half_height), _clip(next_y, half_height)
    moves = start != end
    rise = tf.where(moves, next_y - y, 1)
    ends = [x + (next_x - x) * ((height - y) / rise) for height in (start, end)]
    low, high = tf.minimum(*ends), tf.maximum(*ends)

    # From `low` to `high`, x is first left of the box, then inside it, then right of it.
    near, far = _clip(low, half_width), _clip(high, half_width)
    left, right = tf.minimum(high, near) - low, high - tf.maximum(low, far)
    left, inside, right = tf.maximum(left, 0), far - near, tf.maximum(right, 0)
    length = left + inside + right
    mean = (half_width * (right - left) + inside * (near + far) / 2) / length
    return tf.reduce_sum(tf.where(moves, (end - start) * tf.where(length > 0, mean, near), 0), 0)


def _clip(value: tf.Tensor, bound: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(value, -bound), bound)

"""detops in place of the two slow functions of keras-hub's D-FINE, with their signatures."""

from collections.abc import Sequence

import tensorflow as tf

import detops

PADDING_COST = 1e9  # keras-hub fills the columns past an image's truths with this.


def attention(
    value: tf.Tensor,
    dynamic_spatial_shapes: tf.Tensor,
    sampling_locations: tf.Tensor,
    attention_weights: tf.Tensor,
    num_points: Sequence[int],
    slice_sizes: Sequence[int],
    spatial_shapes: Sequence[tuple[int, int]],
    num_levels: int,
    num_queries: int,
    method: str = "default",
) -> tf.Tensor:
    """For `multi_scale_deformable_attention_v2`, whose other arguments follow from these four."""
    if method != "default":
        raise ValueError(f'detops samples bilinearly: `method` must be "default", not {method!r}.')
    return detops.deformable_attention(
        value, spatial_shapes, sampling_locations, attention_weights, points_per_level=num_points
    )


def assignment(cost_matrix: tf.Tensor, num_queries: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For `hungarian_assignment`: each query's index, its truth, and whether it has one."""
    # Only a column of nothing but padding is left out, so that a NaN cost is not taken for one.
    truths = tf.math.count_nonzero(tf.reduce_any(cost_matrix != PADDING_COST, 0), dtype=tf.int32)
    matches = detops.linear_assignment(cost_matrix[None], truths[None])[0]
    return tf.range(num_queries), tf.maximum(matches, 0), matches >= 0

"""ROI align over a pyramid: the sampling engine, once for each level, on that level's ROIs."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import sizes
from detops.arguments.assertions import after, refuse
from detops.portable.roi_sample import sample_bins
from detops.portable.rois import Rois

FUNCTION = "multilevel_roi_align"


def multilevel_roi_align(
    rois: tf.Tensor,
    rows: int,
    cols: int,
    spatial_scale: float,
    levels: int,
    sampling_ratio: int,
    aligned: bool,
    canonical_size: float,
    canonical_level: int,
    **inputs: tf.Tensor,
) -> tf.Tensor:
    maps = _checked([inputs[f"level{level}"] for level in range(levels)])
    regions = Rois(FUNCTION, rois, maps[0])
    chosen = _levels_of(regions.boxes, levels, canonical_size, canonical_level)
    scales = tf.constant(spatial_scale / 2.0 ** np.arange(levels), tf.float32)
    channels = sizes(maps[0], tf.int64)[3]

    def pool(features: tf.Tensor, some: Rois, level: Any) -> tf.Tensor:
        return sample_bins(
            features,
            some,
            "align",
            rows=rows,
            cols=cols,
            spatial_scale=scales[level],
            sampling_ratio=sampling_ratio,
            aligned=aligned,
        )

    if for_edge():  # A level's share of the ROIs has no fixed size, so each level gets them all.
        shares = [regions.masked(chosen == level) for level in range(levels)]
        return sum(
            share.listed(pool(maps[level], share, level), rows, cols, channels)
            for level, share in enumerate(shares)
        )

    def pool_level(level: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        subset = regions.subset(tf.where(chosen == level)[:, 0])
        bins = pool(tf.switch_case(level, [lambda x=x: x for x in maps]), subset, level)
        return level + 1, parts.write(
            level, tf.reshape(bins, [subset.count, rows * cols * channels])
        )

    # A loop in the graph, which then holds one copy of the engine however many levels there are.
    parts = tf.TensorArray(maps[0].dtype, levels, infer_shape=False, element_shape=[None, None])
    _, parts = tf.while_loop(
        lambda level, _: level < levels, pool_level, (tf.constant(0), parts), parallel_iterations=1
    )
    places = tf.math.invert_permutation(tf.argsort(chosen, stable=True))
    return regions.listed(tf.gather(parts.concat(), places), rows, cols, channels)


def _checked(maps: list[tf.Tensor]) -> list[tf.Tensor]:
    shapes = tf.stack([tf.shape(level, tf.int64) for level in maps])

    def describe(level: tf.Tensor) -> list[Any]:
        return [
            f"{FUNCTION}: all `features` must have the same batch size and channels, but level 0 ",
            *("has shape ", shapes[0], " and level ", level, " has shape ", shapes[level], "."),
        ]

    return after([refuse(tf.reduce_any((shapes != shapes[0])[:, ::3], 1), describe)], maps)


def _levels_of(
    boxes: tf.Tensor, levels: int, canonical_size: float, canonical_level: int
) -> tf.Tensor:
    """Counts the levels after the first whose least area a box has. No logarithm has to round."""
    sides = tf.maximum(boxes[:, 2:] - boxes[:, :2], 0)
    least = (canonical_size * 2.0 ** (np.arange(1, levels) - canonical_level - 1e-6)) ** 2
    # Rounded up, so that float32 areas compare as they would in float64.
    rounded = least.astype(np.float32)
    least = np.where(rounded < least, np.nextafter(rounded, np.float32(np.inf)), rounded)
    return tf.reduce_sum(tf.cast(sides[:, :1] * sides[:, 1:] >= least, tf.int32), 1)

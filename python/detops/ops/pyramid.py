"""ROI align over the levels of a feature pyramid."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from detops import arguments
from detops.arguments import (
    ArgumentTypeError,
    ArgumentValueError,
    IntPair,
    TensorLike,
    op_function,
)
from detops.ops import layout
from detops.ops.gradients import Forward, gradient_of
from detops.ops.regions import grid_attrs, pool_regions

LEVELS = tuple(f"level{index}" for index in range(8))
"""The raw op's inputs for the maps."""


@op_function
def multilevel_roi_align(
    features: Sequence[TensorLike],
    rois: TensorLike,
    output_size: IntPair,
    *,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    canonical_size: float = 224,
    canonical_scale: float = 1 / 16,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Applies `roi_align` to each region on the level of a pyramid that suits its size (FPN).

    A region whose area is at least that of a square of side `canonical_size`, and under four times
    that, goes to the level of scale `canonical_scale`. Each doubling of the side moves it one level
    coarser, as far as there are levels. Gradients reach every level.

    Args:
        features: A list of up to 8 maps `(batch, height, width, channels)`, finest first, of the
            same type, batch and channels.
        rois: `(rois, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, rois, 4)`, in pixels.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scales: Each map's cells per image pixel. Each is half the one before.
        sampling_ratio: Samples along each side of a bin; 0 takes about one a cell.
        aligned: As for `roi_align`.
        canonical_size: A side in pixels.
        canonical_scale: One of `spatial_scales`, or a further half or double of them.
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, channels)`; typed like `features`.

    Example:

    >>> features = [tf.fill((1, 32, 32, 1), 8.0), tf.fill((1, 16, 16, 1), 16.0)]
    >>> rois = [[[0, 0, 100, 100], [0, 0, 224, 224]]]
    >>> pooled = multilevel_roi_align(
    ...     features, rois, 1, spatial_scales=[1 / 8, 1 / 16], sampling_ratio=2
    ... )
    >>> pooled.numpy().ravel().tolist()
    [8.0, 16.0]
    """
    maps = _checked_maps(features, data_format)
    scales = pyramid_scales(spatial_scales)
    if len(scales) != len(maps):
        raise ArgumentValueError(
            f"`spatial_scales` must have a scale for each of the {len(maps)} `features`, "
            f"but it is {spatial_scales!r}."
        )
    rois = arguments.regions(rois, maps[0])
    maps = [layout.channels_last(level, data_format) for level in maps]
    _refuse_growing(maps)
    maps += [arguments.absent(4, maps[0].dtype)] * (len(LEVELS) - len(maps))
    return pool_regions(
        "MultilevelRoiAlign",
        rois,
        None,
        data_format,
        **dict(zip(LEVELS, maps, strict=True)),
        **grid_attrs(output_size, scales[0]),
        levels=len(scales),
        sampling_ratio=arguments.integer("sampling_ratio", sampling_ratio),
        aligned=arguments.flag("aligned", aligned),
        canonical_size=arguments.number("canonical_size", canonical_size),
        canonical_level=canonical_level(scales, canonical_scale),
    )


def _checked_maps(features: Sequence[TensorLike], data_format: str) -> list[tf.Tensor]:
    if not isinstance(features, Sequence):
        raise ArgumentTypeError(
            f"`features` must be a list of maps, but it is a {type(features).__name__}."
        )
    if not 1 <= len(features) <= len(LEVELS):
        raise ArgumentValueError(
            f"`features` must have from 1 to the limit of {len(LEVELS)} maps, "
            f"but it has {len(features)}."
        )
    maps = [
        arguments.feature_map("features", arguments.floats("features", level), data_format)
        for level in features
    ]
    if len({level.dtype for level in maps}) > 1:
        types = [level.dtype.name for level in maps]
        raise ArgumentTypeError(f"`features` must all have one type, but they have {types}.")
    return maps


def _refuse_growing(maps: list[tf.Tensor]) -> None:
    grids = [tuple(level.shape[1:3]) for level in maps]
    cells = [rows * cols for rows, cols in grids if rows and cols]
    if cells != sorted(cells, reverse=True):
        raise ArgumentValueError(
            f"`features` must list the finest map first, but their sizes are {grids}."
        )


def pyramid_scales(spatial_scales: Sequence[float]) -> tuple[float, ...]:
    """Checks that each scale is half the one before."""
    is_list = np.ndim(spatial_scales) == 1 and len(spatial_scales) > 0
    scales = [arguments.number("spatial_scales", x) for x in spatial_scales] if is_list else []
    if not is_list or any(_halvings(scales[0], x) != level for level, x in enumerate(scales)):
        raise ArgumentValueError(
            "`spatial_scales` must be a list of positive numbers, each half the one before, "
            f"such as [1 / 4, 1 / 8, 1 / 16], but it is {spatial_scales!r}."
        )
    return tuple(scales)


def canonical_level(scales: Sequence[float], canonical_scale: float) -> int:
    """The level that has, or would have, this scale."""
    level = _halvings(scales[0], arguments.number("canonical_scale", canonical_scale))
    if level is None:
        raise ArgumentValueError(
            f"`canonical_scale` must be a power of two times `spatial_scales` = {list(scales)}, "
            f"but it is {canonical_scale}."
        )
    return level


def _halvings(first: float, scale: float) -> int | None:
    """How often `first` must be halved to give `scale`, if that is a whole number."""
    if not (0 < first < math.inf and 0 < scale < math.inf):
        return None
    count = math.log2(first) - math.log2(scale)
    return round(count) if abs(count - round(count)) < 1e-6 else None


@gradient_of("MultilevelRoiAlign")
def _gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    grads = functools.cache(lambda: forward.call("MultilevelRoiAlignGrad", grad=grad))
    return {LEVELS[n]: lambda n=n: grads()[n] for n in range(forward.attrs["levels"])}


@gradient_of("MultilevelRoiAlignGrad")
def _second_gradient(forward: Forward, *grads: tf.Tensor | None) -> dict[str, Any]:
    def pool() -> tf.Tensor:
        maps = {
            name: tf.zeros_like(forward.inputs[name]) if grad is None else grad
            for name, grad in zip(LEVELS, grads, strict=True)
        }
        return forward.call("MultilevelRoiAlign", **maps)

    return {"grad": pool}

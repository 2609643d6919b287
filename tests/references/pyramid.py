"""ROI align over a pyramid: each level pools its own ROIs, and takes the others for padding."""

import math

import numpy as np

from tests.references.pooling import roi_align, roi_align_grad


def level_of(rois, spatial_scales, canonical_size=224, canonical_scale=1 / 16):
    """The index into `spatial_scales` of each ROI."""
    rois = np.where(rois[:, :1] == -1, 0, rois).astype(np.float32)
    area = (rois[:, 3:] - rois[:, 1:3]).clip(0).prod(-1).astype(np.float64)
    with np.errstate(divide="ignore"):
        steps = np.floor(np.log2(np.sqrt(area) / np.float32(canonical_size)) + 1e-6)
    canonical = round(math.log2(spatial_scales[0] / canonical_scale))
    return (canonical + steps).clip(0, len(spatial_scales) - 1).astype(int)


def _each_level(
    features, rois, spatial_scales, canonical_size=224, canonical_scale=1 / 16, **options
):
    """Yields the arguments of `roi_align`."""
    levels = level_of(rois, spatial_scales, canonical_size, canonical_scale)
    for level, (one_map, scale) in enumerate(zip(features, spatial_scales, strict=True)):
        own = np.where((levels == level)[:, None], rois, -1)
        yield {"features": one_map, "rois": own, "spatial_scale": scale, **options}


def multilevel_roi_align(features, rois, output_size, **options):
    levels = _each_level(features, rois, output_size=output_size, **options)
    return sum(roi_align(**level) for level in levels)


def multilevel_roi_align_grad(upstream, features, rois, output_size, **options):
    """The gradients are named `level0`, `level1` and so on."""
    levels = _each_level(features, rois, output_size=output_size, **options)
    return {
        f"level{index}": roi_align_grad(upstream, **level)["features"]
        for index, level in enumerate(levels)
    }

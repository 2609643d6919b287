"""Rotated boxes: overlaps by clipping polygons in float64, and pooling one sample at a time."""

import itertools
import math

import numpy as np

from tests.references.matching import suppress
from tests.references.sizes import pair

f32 = np.float32
HALF = f32(0.5)


def corners(cx, cy, width, height, angle):
    cos, sin = math.cos(angle), math.sin(angle)
    own = [(a * width / 2, b * height / 2) for a, b in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]
    return [(cx + u * cos - v * sin, cy + u * sin + v * cos) for u, v in own]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _inside(polygon, start, end):
    """The part of `polygon` on the inner side of a line (Sutherland and Hodgman)."""

    def depth(x, y):
        return (end[0] - start[0]) * (y - start[1]) - (end[1] - start[1]) * (x - start[0])

    kept = []
    for (x0, y0), (x1, y1) in _edges(polygon):
        before, after = depth(x0, y0), depth(x1, y1)
        if before > 0:
            kept.append((x0, y0))
        if (before > 0) != (after > 0):
            t = before / (before - after)
            kept.append((x0 + t * (x1 - x0), y0 + t * (y1 - y0)))
    return kept


def _iou(a, b):
    polygon = corners(b[0] - a[0], b[1] - a[1], *b[2:])
    for edge in _edges(corners(0, 0, *a[2:])):
        polygon = _inside(polygon, *edge)
    overlap = abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in _edges(polygon))) / 2
    return overlap / (a[2] * a[3] + b[2] * b[3] - overlap)


def _radii(boxes):
    """Of the circles round the boxes; NaN for a box that overlaps nothing."""
    solid = np.isfinite(boxes).all(-1) & (boxes[..., 2:4] > 0).all(-1)
    return np.where(solid, np.hypot(boxes[..., 2], boxes[..., 3]) / 2, np.nan)


def rotated_box_iou(boxes1, boxes2):
    first, second = np.broadcast_arrays(
        boxes1.astype(np.float64)[..., None, :], boxes2.astype(np.float64)[..., None, :, :]
    )
    with np.errstate(invalid="ignore"):
        distance = np.linalg.norm(first[..., :2] - second[..., :2], axis=-1)
    near = distance < _radii(first) + _radii(second)
    ious = np.zeros(near.shape)
    ious[near] = list(map(_iou, first[near].tolist(), second[near].tolist()))
    return ious


def rotated_nms(boxes, scores, max_outputs, **options):
    return suppress(rotated_box_iou, boxes, scores, max_outputs, **options)


def _along_side(length, bins, sampling_ratio):
    """`[bins, samples]` distances from the box's centre."""
    step = length / f32(bins)
    count = sampling_ratio or max(math.ceil(step), 0)
    index, sample = np.arange(bins, dtype=f32)[:, None], np.arange(count, dtype=f32)
    return -HALF * length + index * step + (sample + HALF) * step / f32(max(count, 1))


def _neighbours(at, size):
    """The cells before and after each sample, and their weights."""
    at = at.astype(np.float64).clip(0, size - 1)
    low, high = np.floor(at).astype(int), np.ceil(at).astype(int)
    return [(low, 1 - (at - low)), (high, at - low)]


def _terms(features, rois, output_size, spatial_scale=1.0, sampling_ratio=0):
    """Yields indices into the output and into `features`, and the weights between them."""
    (_, height, width, _), (rows, cols) = features.shape, pair(output_size)
    for r, (image, *box, angle) in enumerate(np.asarray(rois, f32)):
        if image == -1:
            continue
        cx, cy, box_width, box_height = f32(box) * f32(spatial_scale)
        cos, sin = f32(math.cos(angle)), f32(math.sin(angle))
        v = _along_side(box_height, rows, sampling_ratio)[:, None, :, None]
        u = _along_side(box_width, cols, sampling_ratio)[None, :, None, :]
        x, y = cx - HALF + u * cos - v * sin, cy - HALF + u * sin + v * cos
        kept = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
        i, j, _, _ = np.nonzero(kept)
        for (row, y_weight), (col, x_weight) in itertools.product(
            _neighbours(y[kept], height), _neighbours(x[kept], width)
        ):
            yield (r, i, j), (int(image), row, col), (y_weight * x_weight)[:, None] / x[0, 0].size


def rotated_roi_align(features, rois, output_size, **options):
    pooled = np.zeros((len(rois), *pair(output_size), features.shape[-1]))
    for bins, cells, weights in _terms(features, rois, output_size, **options):
        np.add.at(pooled, bins, weights * features[cells].astype(np.float64))
    return pooled


def rotated_roi_align_grad(upstream, features, rois, output_size, **options):
    gradient = np.zeros(features.shape)
    for bins, cells, weights in _terms(features, rois, output_size, **options):
        np.add.at(gradient, cells, weights * upstream[bins].astype(np.float64))
    return {"features": gradient}

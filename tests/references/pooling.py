"""ROI pooling of every kind, one bin at a time."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tests.references.sizes import pair

f32 = np.float32
HALF = f32(0.5)


class Bin(NamedTuple):
    """`output[target]` is a weighted sum over `channels` of `image`.

    `y` and `x` map a row or a column to its weight; a cell's weight is their product.
    """

    target: tuple
    image: int
    channels: np.ndarray
    y: dict
    x: dict

    @property
    def cells(self):
        return (self.image, *np.ix_(list(self.y), list(self.x), self.channels))

    @property
    def weights(self):
        return np.outer(list(self.y.values()), list(self.x.values()))

    def read(self, features):
        return np.einsum("yx,yxc->c", self.weights, features[self.cells].astype(np.float64))


def _gather(bins, features, shape):
    pooled = np.zeros(shape)
    for bin in bins:
        pooled[bin.target] = bin.read(features)
    return pooled


def _scatter(bins, features, upstream):
    gradient = np.zeros(features.shape)
    for bin in bins:
        gradient[bin.cells] += bin.weights[..., None] * upstream[bin.target].astype(np.float64)
    return {"features": gradient}


def _round(value):
    """Rounds halves away from zero."""
    return int(math.copysign(math.floor(abs(float(value)) + 0.5), value))


def _grid(rois, output_size):
    """Yields `(r, i, j), image, (y1, y2, i, rows), (x1, x2, j, cols)`, skipping padding rows."""
    rows, cols = pair(output_size)
    for r, (image, x1, y1, x2, y2) in enumerate(np.asarray(rois, f32)):
        if image != -1:
            for i, j in itertools.product(range(rows), range(cols)):
                yield (r, i, j), int(image), (y1, y2, i, rows), (x1, x2, j, cols)


def _output_shape(features, rois, output_size, groups=1):
    return (len(rois), *pair(output_size), features.shape[-1] // math.prod(pair(groups)))


def _group_channels(depth, groups, y, x):
    """The channels that a position-sensitive bin reads."""
    (group_rows, group_cols), (*_, i, rows), (*_, j, cols) = pair(groups), y, x
    first = i * group_rows // rows * group_cols + j * group_cols // cols
    return np.arange(first, depth, group_rows * group_cols)


def _interpolation(samples, size, divisor, slope=False):
    """Weights of the clamped samples' sum, or of its derivative, over `divisor`."""
    weights = {}
    for sample in samples:
        at = min(max(float(sample), 0), size - 1)
        low, high = math.floor(at), math.ceil(at)
        for cell, weight in zip(
            (low, high), (-1, 1) if slope else (1 - (at - low), at - low), strict=True
        ):
            weights[cell] = weights.get(cell, 0) + weight / divisor
    return weights


def _max_axis(first, last, index, bins, size, scale):
    start = _round(first * scale)
    length = max(_round(last * scale) - start + 1, 1)
    low, high = start + index * length // bins, start + ((index + 1) * length + bins - 1) // bins
    return range(max(low, 0), min(high, size))


def _maxima(features, rois, output_size, spatial_scale):
    """Yields the output index of each non-empty bin and the cells of its first maxima."""
    _, height, width, depth = features.shape
    for target, image, y, x in _grid(rois, output_size):
        rows = _max_axis(*y, height, f32(spatial_scale))
        cols = _max_axis(*x, width, f32(spatial_scale))
        if rows and cols:
            window = features[image, rows.start : rows.stop, cols.start : cols.stop]
            best = window.astype(np.float64).reshape(len(rows) * len(cols), depth).argmax(0)
            row, col = np.divmod(best, len(cols))
            yield target, (image, rows.start + row, cols.start + col, np.arange(depth))


def _bilinear_axis(first, last, index, bins, size):
    extent = f32(size - 1)
    if bins == 1:
        at = HALF * (first + last) * extent
    elif index == bins - 1:
        at = last * extent
    else:
        at = f32(index) * ((last - first) * extent / f32(bins - 1)) + first * extent
    return _interpolation([at] if 0 <= at <= extent else [], size, 1)


def _bilinear_bins(features, rois, output_size):
    _, height, width, depth = features.shape
    for target, image, y, x in _grid(rois, output_size):
        weights = _bilinear_axis(*y, height), _bilinear_axis(*x, width)
        yield Bin(target, image, np.arange(depth), *weights)


def roi_pool(features, rois, output_size, *, spatial_scale=1.0, method="max"):
    shape = _output_shape(features, rois, output_size)
    if method == "bilinear":
        return _gather(_bilinear_bins(features, rois, output_size), features, shape)
    pooled = np.zeros(shape)
    for target, cells in _maxima(features, rois, output_size, spatial_scale):
        pooled[target] = features[cells]
    return pooled


def roi_pool_grad(upstream, features, rois, output_size, *, spatial_scale=1.0, method="max"):
    if method == "bilinear":
        return _scatter(_bilinear_bins(features, rois, output_size), features, upstream)
    gradient = np.zeros(features.shape)
    for target, cells in _maxima(features, rois, output_size, spatial_scale):
        gradient[cells] += upstream[target].astype(np.float64)
    return {"features": gradient}


def _align_axis(first, last, index, bins, size, scale, sampling_ratio, aligned):
    shift = HALF if aligned else f32(0)
    start = first * scale - shift
    length = last * scale - shift - start
    step = (length if aligned else max(length, f32(1))) / f32(bins)
    count = sampling_ratio if sampling_ratio > 0 else math.ceil(step)
    samples = [
        start + f32(index) * step + (f32(u) + HALF) * step / f32(count) for u in range(count)
    ]
    return _interpolation([at for at in samples if -1 <= at <= size], size, count)


def _align_bins(
    features, rois, output_size, groups, spatial_scale=1.0, sampling_ratio=0, aligned=True
):
    _, height, width, depth = features.shape
    options = f32(spatial_scale), sampling_ratio, aligned
    for target, image, y, x in _grid(rois, output_size):
        weights = _align_axis(*y, height, *options), _align_axis(*x, width, *options)
        yield Bin(target, image, _group_channels(depth, groups, y, x), *weights)


def roi_align(features, rois, output_size, *, position_sensitive=False, **options):
    groups = output_size if position_sensitive else 1
    bins = _align_bins(features, rois, output_size, groups, **options)
    return _gather(bins, features, _output_shape(features, rois, output_size, groups))


def roi_align_grad(upstream, features, rois, output_size, *, position_sensitive=False, **options):
    groups = output_size if position_sensitive else 1
    return _scatter(_align_bins(features, rois, output_size, groups, **options), features, upstream)


def _rounded_span(first, last, scale, shift):
    """The start and the length of a box whose corners are rounded before they are scaled."""
    start = f32(_round(first)) * scale - shift
    return start, max((f32(_round(last)) + f32(1)) * scale - shift - start, f32(0.1))


def _average_axis(first, last, index, bins, size, scale):
    start, length = _rounded_span(first, last, scale, f32(0))
    step = length / f32(bins)
    low, high = math.floor(f32(index) * step + start), math.ceil(f32(index + 1) * step + start)
    cells = range(max(low, 0), min(high, size))
    return {cell: 1 / len(cells) for cell in cells}


def _average_bins(features, rois, output_size, spatial_scale, groups):
    _, height, width, depth = features.shape
    scale = f32(spatial_scale)
    for target, image, y, x in _grid(rois, output_size):
        weights = _average_axis(*y, height, scale), _average_axis(*x, width, scale)
        yield Bin(target, image, _group_channels(depth, groups, y, x), *weights)


def psroi_pool(features, rois, output_size, *, spatial_scale=1.0, group_size=None):
    groups = group_size or output_size
    bins = _average_bins(features, rois, output_size, spatial_scale, groups)
    return _gather(bins, features, _output_shape(features, rois, output_size, groups))


def psroi_pool_grad(upstream, features, rois, output_size, *, spatial_scale=1.0, group_size=None):
    bins = _average_bins(features, rois, output_size, spatial_scale, group_size or output_size)
    return _scatter(bins, features, upstream)


def _deformable_axis(first, last, index, bins, size, offset, scale, count, offset_scale):
    """Returns the weights of a moved bin, and their derivative with respect to `offset`."""
    start, length = _rounded_span(first, last, scale, HALF)
    step = length / f32(bins)
    origin = f32(index) * step + start + offset_scale * offset * length
    samples = [origin + f32(u) * (step / f32(count)) for u in range(count)]
    kept = [at for at in samples if -0.5 <= at <= size - 0.5]
    slopes = _interpolation(kept, size, len(kept), slope=True)
    gain = float(offset_scale) * float(length)
    return _interpolation(kept, size, len(kept)), {at: gain * w for at, w in slopes.items()}


def _deformable_bins(
    features, rois, offsets, size, groups, spatial_scale=1.0, sampling_ratio=4, offset_scale=0.1
):
    """Yields each bin of each offset class, with its derivatives by index into `offsets`."""
    _, height, width, depth = features.shape
    offsets = np.zeros((len(rois), 1, 1, 2)) if offsets is None else offsets
    offsets = offsets.astype(np.float64 if features.dtype == np.float64 else f32)
    (rows, cols), (_, part_rows, part_cols, pairs) = pair(size), offsets.shape
    options = f32(spatial_scale), sampling_ratio, f32(offset_scale)
    for (r, i, j), image, y, x in _grid(rois, size):
        channels = _group_channels(depth, groups, y, x)
        part = r, i * part_rows // rows, j * part_cols // cols
        for k, outputs in enumerate(np.split(np.arange(len(channels)), pairs // 2)):
            dx, dy = (*part, 2 * k), (*part, 2 * k + 1)
            y_weights, y_slopes = _deformable_axis(*y, height, offsets[dy], *options)
            x_weights, x_slopes = _deformable_axis(*x, width, offsets[dx], *options)
            bin = Bin((r, i, j, outputs), image, channels[outputs], y_weights, x_weights)
            yield bin, {dy: bin._replace(y=y_slopes), dx: bin._replace(x=x_slopes)}


def deformable_psroi_pool(features, rois, offsets, output_size, *, group_size=None, **options):
    groups = group_size or output_size
    bins = _deformable_bins(features, rois, offsets, output_size, groups, **options)
    shape = _output_shape(features, rois, output_size, groups)
    return _gather((bin for bin, _ in bins), features, shape)


def deformable_psroi_pool_grad(
    upstream, features, rois, offsets, output_size, *, group_size=None, **options
):
    groups = group_size or output_size
    bins = list(_deformable_bins(features, rois, offsets, output_size, groups, **options))
    gradients = _scatter((bin for bin, _ in bins), features, upstream)
    if offsets is not None:
        gradients["offsets"] = np.zeros(offsets.shape)
        for bin, derivatives in bins:
            weights = upstream[bin.target].astype(np.float64)
            for entry, derivative in derivatives.items():
                gradients["offsets"][entry] += weights @ derivative.read(features)
    return gradients

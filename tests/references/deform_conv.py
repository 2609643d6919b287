"""Deformable convolution: gather each tap's four neighbours, then contract with the kernel."""

import itertools

import numpy as np

from tests.references.sizes import convolution_grid, pair


def _neighbours(features, offsets, kernel_size, strides=1, padding="valid", dilation_rate=1):
    """Yields `(cells, weight, y_slope, x_slope)` for each of the four corners.

    All are `[B, rows, cols, taps, C]`; a corner off the map has weight and slopes 0.
    """
    batch, height, width, depth = features.shape
    real = np.float64 if features.dtype == np.float64 else np.float32
    (top, left), (rows, cols) = convolution_grid(
        (height, width), kernel_size, strides, padding, dilation_rate
    )
    (stride_y, stride_x), (dilation_y, dilation_x) = pair(strides), pair(dilation_rate)
    taps = kernel_size[0] * kernel_size[1]
    image, i, j, tap, channel = np.ogrid[:batch, :rows, :cols, :taps, :depth]
    u, v = np.divmod(tap, kernel_size[1])
    y = (i * stride_y - top + u * dilation_y).astype(real)
    x = (j * stride_x - left + v * dilation_x).astype(real)
    y = y + _per_channel(offsets[..., 0::2], taps, depth).astype(real)
    x = x + _per_channel(offsets[..., 1::2], taps, depth).astype(real)
    accepted = (y > -1) & (y < height) & (x > -1) & (x < width)
    for down, right in itertools.product((0, 1), repeat=2):
        row, col = np.floor(y).astype(int) + down, np.floor(x).astype(int) + right
        on_map = accepted & (row >= 0) & (row < height) & (col >= 0) & (col < width)
        y_weight, x_weight = on_map * (1 - abs(y - row)), on_map * (1 - abs(x - col))
        cells = image, row.clip(0, height - 1), col.clip(0, width - 1), channel
        yield cells, y_weight * x_weight, (2 * down - 1) * x_weight, (2 * right - 1) * y_weight


def _per_channel(array, taps, depth):
    """`[..., offset_groups * taps]` to `[..., taps, C]`."""
    groups = array.shape[-1] // taps
    grouped = array.reshape(*array.shape[:-1], groups, taps).swapaxes(-1, -2)
    return np.repeat(grouped, depth // groups, axis=-1)


def _per_group(array, groups):
    """The transpose of `_per_channel`."""
    *leading, taps, depth = array.shape
    summed = array.reshape(*leading, taps, groups, depth // groups).sum(-1)
    return summed.swapaxes(-1, -2).reshape(*leading, groups * taps)


def _connections(kernel, depth):
    """`[C, F]`: whether a channel and a filter are in the same group."""
    *_, group_depth, filters = kernel.shape
    groups = depth // group_depth
    return np.kron(np.eye(groups), np.ones((group_depth, filters // groups)))


def _dense_kernel(kernel, depth):
    """The grouped kernel as `[taps, C, F]`, zero between groups."""
    flat = kernel.astype(np.float64).reshape(-1, *kernel.shape[2:])
    return np.tile(flat, (1, depth // kernel.shape[2], 1)) * _connections(kernel, depth)


def _modulation(mask, taps, depth):
    return 1.0 if mask is None else _per_channel(mask.astype(np.float64), taps, depth)


def deform_conv2d(features, offsets, kernel, *, mask=None, **geometry):
    dense = _dense_kernel(kernel, features.shape[-1])
    corners = _neighbours(features, offsets, kernel.shape[:2], **geometry)
    samples = sum(weight * features[cells].astype(np.float64) for cells, weight, _, _ in corners)
    return np.tensordot(samples * _modulation(mask, *dense.shape[:2]), dense, 2)


def deform_conv2d_grad(upstream, features, offsets, kernel, *, mask=None, **geometry):
    dense = _dense_kernel(kernel, features.shape[-1])
    taps, depth, filters = dense.shape
    groups = offsets.shape[-1] // (2 * taps)
    upstream = upstream.astype(np.float64)
    modulation = _modulation(mask, taps, depth)
    to_columns = np.tensordot(upstream, dense, (3, 2))
    to_samples = to_columns * modulation

    samples, to_features, to_offsets = 0, np.zeros(features.shape), np.zeros(offsets.shape)
    for cells, weight, *slopes in _neighbours(features, offsets, kernel.shape[:2], **geometry):
        corner = features[cells].astype(np.float64)
        samples += weight * corner
        np.add.at(to_features, cells, weight * to_samples)
        for axis, slope in enumerate(slopes):
            to_offsets[..., axis::2] += _per_group(slope * corner * to_samples, groups)

    to_dense = np.tensordot(samples * modulation, upstream, ((0, 1, 2), (0, 1, 2)))
    to_dense *= _connections(kernel, depth)
    to_kernel = to_dense.reshape(taps, -1, kernel.shape[2], filters).sum(1).reshape(kernel.shape)
    gradients = {"features": to_features, "offsets": to_offsets, "kernel": to_kernel}
    if mask is not None:
        gradients["mask"] = _per_group(samples * to_columns, groups)
    return gradients

"""Size arguments as the ops read them."""


def pair(size):
    """Returns `(y, x)` for a number or a pair."""
    return tuple(size) if isinstance(size, (tuple, list)) else (size, size)


def convolution_axis(size, taps, stride, dilation, padding):
    """Returns the padding before the first pixel, and the output size, along one axis."""
    reach = (taps - 1) * dilation + 1
    if padding == "same":
        outputs = -(-size // stride)
        return max((outputs - 1) * stride + reach - size, 0) // 2, outputs
    before = 0 if padding == "valid" else padding
    return before, (size + 2 * before - reach) // stride + 1


def convolution_grid(map_size, kernel_size, strides=1, padding="valid", dilation_rate=1):
    """Returns `(top, left)` padding and the `(rows, cols)` of the output."""
    axes = map(
        convolution_axis, map_size, kernel_size, pair(strides), pair(dilation_rate), pair(padding)
    )
    return tuple(zip(*axes, strict=True))

"""Masks as PNG and .npy files."""

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from detops_cli.mask_drawing import distinct_colours
from detops_cli.refinement import Mask

# Pixels times labels. The CRF needs several float32 arrays of this size at once.
MAX_VALUES = 2**29

Size = tuple[int, ...]


def read(path: Path, unknown: int | None, size: Size, resize: bool) -> Mask:
    """Reads the mask of an image whose `(height, width)` is `size`."""
    try:
        mask = (_read_array if path.suffix.lower() == ".npy" else _read_png)(path, unknown, size)
        if not mask.shares.any():
            raise ValueError("no pixel has a label")
        if mask.shares.shape[:2] != size and not resize:
            raise ValueError(
                f"its height and width are {mask.shares.shape[:2]}, but the image's are {size}. "
                "Pass --resize to stretch it"
            )
    except (ValueError, OSError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot use the mask {path}: {reason}") from None
    shares = tf.image.resize(mask.shares, size, "bilinear" if mask.is_soft else "nearest")
    shares = tf.math.divide_no_nan(shares, tf.reduce_sum(shares, -1, keepdims=True))
    return dataclasses.replace(mask, shares=shares.numpy())


def _read_png(path: Path, unknown: int | None, size: Size) -> Mask:
    with Image.open(path) as image:
        if image.format != "PNG" or image.mode not in ("P", "L", "1", "I;16"):
            raise ValueError(
                f"it must be a palette or grey PNG, but it is a {image.format} in mode {image.mode}"
            )
        labels = np.asarray(image.convert("L") if image.mode == "1" else image)
        mask = _from_labels(labels, unknown, size)
        if image.mode != "P":
            return mask
        palette, transparency = image.getpalette() or [], image.info.get("transparency")
    # Pillow would save a label past the palette's end with too few bits.
    palette += [0] * (3 * (mask.names.max(initial=0) + 1) - len(palette))
    return dataclasses.replace(mask, palette=palette, transparency=transparency)


def _read_array(path: Path, unknown: int | None, size: Size) -> Mask:
    # Mapped, so that a wrong header is refused before anything is allocated.
    array: np.ndarray = np.lib.format.open_memmap(path, "r")
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            "it must hold numbers, as (height, width, labels) or (height, width), "
            f"but it holds {array.dtype} as {array.shape}"
        )
    if array.ndim == 2 and array.dtype.kind != "f":
        return _from_labels(array, unknown, size)
    if unknown is not None:
        raise ValueError(f"--unknown {unknown} is for labels; give such pixels probabilities of 0")
    if array.shape[:2] != size and array.shape[1:] == size:
        array = np.moveaxis(array, 0, -1)
    array = np.atleast_3d(array)
    _check_work(array.shape, size)
    # Half-precision softmax can pass 1 by a little.
    if (bad := ~((array >= 0) & (array <= 1.001))).any():
        raise ValueError(f"probabilities must be from 0 to 1, but it holds {array[bad][0]}")
    shares = np.minimum(array, 1).astype(np.float32)
    if shares.shape[-1] == 1:
        shares = np.concatenate([1 - shares, shares], -1)
    names = np.arange(shares.shape[-1])
    return Mask(shares, names, is_soft=True, palette=distinct_colours(names).ravel().tolist())


def _from_labels(labels: np.ndarray, unknown: int | None, size: Size) -> Mask:
    names = np.array([name for name in np.unique(labels).tolist() if name != unknown], np.int64)
    if (bad := (names < 0) | (names >= 2**16)).any():
        raise ValueError(f"labels must be from 0 to 65535, but it holds {names[bad][0]}")
    _check_work((*labels.shape, len(names)), size)
    return Mask((labels[..., None] == names).astype(np.float32), names, is_soft=False, palette=None)


def _check_work(shape: Size, size: Size) -> None:
    pixels = max(shape[0] * shape[1], size[0] * size[1])
    if pixels * shape[2] > MAX_VALUES:
        raise ValueError(
            f"{pixels:,} pixels times {shape[2]} labels are past the limit of {MAX_VALUES:,}"
        )


def write(path: Path, mask: Mask) -> None:
    """Writes the probabilities to a .npy file, or else the labels to a PNG."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            np.save(file, mask.shares)
        return
    fits_a_byte = mask.names.max() < 256
    image = Image.fromarray(mask.labels().astype(np.uint8 if fits_a_byte else np.uint16))
    if mask.palette and fits_a_byte:
        image.putpalette(mask.palette)
    image.save(path, transparency=mask.transparency)

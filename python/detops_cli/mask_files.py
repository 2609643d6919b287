"""Masks as PNG and .npy files."""

import argparse
import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from detops._files import replacing
from detops.data.images import UPRIGHT, Header
from detops_cli import mask_layout
from detops_cli.mask_drawing import distinct_colours
from detops_cli.mask_layout import VOID, Size, turned
from detops_cli.refinement import Mask

# Pixels times labels. The CRF needs several float32 arrays of this size at once.
MAX_VALUES = 2**29
CONFIDENCE = 0.8


def read(args: argparse.Namespace, photo: Header) -> Mask:
    """Reads `detops refine`'s mask, upright and at the image's size."""
    size = photo.size[::-1]
    try:
        mask = (_read_array if args.mask.suffix.lower() == ".npy" else _read_png)(args, photo)
        if not mask.shares.any():
            raise ValueError("no pixel has a label")
        if mask.is_tagged:
            _refuse("a mask without an EXIF tag", mask_frame=args.mask_frame)
        else:
            orientation = mask_layout.orientation_of(mask.shares.shape, photo, args.mask_frame)
            mask = dataclasses.replace(mask, orientation=orientation)
        shares = turned(mask.shares, mask.orientation)
        if shares.shape[:2] != size and not args.resize:
            raise ValueError(
                f"its height and width are {shares.shape[:2]}, but the image's are {size}. "
                "Pass --resize to stretch it"
            )
    except (ValueError, OSError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot use the mask {args.mask}: {reason}") from None
    resized = tf.image.resize(shares, size, "nearest" if mask.confidence else "bilinear")
    resized = tf.math.divide_no_nan(resized, tf.reduce_sum(resized, -1, keepdims=True))
    return dataclasses.replace(mask, shares=resized.numpy())


def _read_png(args: argparse.Namespace, photo: Header) -> Mask:
    with Image.open(args.mask) as image:
        if image.format != "PNG" or image.mode not in ("P", "L", "1", "I;16"):
            raise ValueError(
                f"it must be a palette or grey PNG, but it is a {image.format} in mode {image.mode}"
            )
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        palette = image.getpalette()
        transparency = image.info.get("transparency") if palette else None
        tag = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
        colours = np.asarray(image.convert("RGB")) if palette else values[..., None]
    is_grey = (colours == colours[..., :1]).all()
    if _is_soft(colours[..., 0] if is_grey else None, args):
        return _with_tag(_from_shades(colours[..., 0], args, photo), tag)
    mask = _from_labels(values, args, photo)
    if palette:  # Pillow would save a label past the palette's end with too few bits.
        palette += [0] * (3 * (int(values.max()) + 1) - len(palette))
    return _with_tag(dataclasses.replace(mask, palette=palette, transparency=transparency), tag)


def _with_tag(mask: Mask, tag: int) -> Mask:
    is_turned = tag in range(2, 9)
    return dataclasses.replace(mask, orientation=tag, is_tagged=True) if is_turned else mask


def _is_soft(greys: np.ndarray | None, args: argparse.Namespace) -> bool:
    if greys is None:
        _refuse("a grey PNG, or a uint8 array of two axes", values=args.values)
        return False
    if args.values or args.unknown is not None:
        return args.values == "probabilities"
    return mask_layout.holds_shades(greys)


def _read_array(args: argparse.Namespace, photo: Header) -> Mask:
    # Mapped, so that a wrong header is refused before anything is allocated.
    array: np.ndarray = np.lib.format.open_memmap(args.mask, "r")
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            "it must hold numbers, as (height, width, labels) or (height, width), "
            f"but it holds {array.dtype} as {array.shape}"
        )
    if _is_soft(array if array.ndim == 2 and array.dtype == np.uint8 else None, args):
        return _from_shades(array, args, photo)
    if array.ndim == 2 and array.dtype.kind != "f":
        return _from_labels(array, args, photo)
    _refuse("labels; give such pixels probabilities of 0", unknown=args.unknown)
    _refuse("labels, not probabilities", confidence=args.confidence)
    if array.ndim == 2:
        _refuse("an array of three axes", labels_axis=args.labels_axis)
    elif args.labels_axis == "first" or (
        args.labels_axis is None and mask_layout.has_labels_first(array, photo)
    ):
        array = np.moveaxis(array, 0, -1)
    array = np.atleast_3d(array)
    _check_work(array.shape, photo.size)
    # Half-precision softmax can pass 1 by a little.
    if (bad := ~((array >= 0) & (array <= 1.001))).any():
        raise ValueError(f"probabilities must be from 0 to 1, but it holds {array[bad][0]}")
    shares = np.minimum(array, 1).astype(np.float32)
    if shares.shape[-1] == 1:
        shares = np.concatenate([1 - shares, shares], -1)
    names = np.arange(shares.shape[-1])
    return Mask(shares, names, palette=distinct_colours(names).ravel().tolist())


def _from_labels(labels: np.ndarray, args: argparse.Namespace, photo: Header) -> Mask:
    _refuse("an array of three axes", labels_axis=args.labels_axis)
    present = np.unique(labels).tolist()
    has_void = args.unknown is None and mask_layout.has_void(present)
    names = np.array([x for x in present if x != (VOID if has_void else args.unknown)], np.int64)
    if (bad := (names < 0) | (names >= 2**16)).any():
        raise ValueError(f"labels must be from 0 to 65535, but it holds {names[bad][0]}")
    _check_work((*labels.shape, len(names)), photo.size)
    shares = (labels[..., None] == names).astype(np.float32)
    return Mask(shares, names, args.confidence or CONFIDENCE, has_void=has_void)


def _from_shades(values: np.ndarray, args: argparse.Namespace, photo: Header) -> Mask:
    """Black and white are only as sure as labels, or no pixel of theirs could change."""
    _refuse("an array of three axes", labels_axis=args.labels_axis)
    _refuse("labels, not probabilities", unknown=args.unknown)
    _check_work((*values.shape, 2), photo.size)
    white, confidence = np.iinfo(values.dtype).max, args.confidence or CONFIDENCE
    share = np.clip(values / white, 1 - confidence, confidence).astype(np.float32)
    return Mask(np.stack([1 - share, share], -1), np.array([0, white]))


def _refuse(meant_for: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"--{name.replace('_', '-')} {value} is for {meant_for}")


def _check_work(shape: Size, size: Size) -> None:
    pixels = max(shape[0] * shape[1], size[0] * size[1])
    if pixels * shape[2] > MAX_VALUES:
        raise ValueError(
            f"{pixels:,} pixels times {shape[2]} labels are past the limit of {MAX_VALUES:,}"
        )


def write(path: Path, mask: Mask) -> None:
    """Writes the probabilities to a .npy file, or else the labels to a PNG, turned as they came."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, turned(mask.shares, mask.orientation, back=True))
            return
        labels = turned(mask.labels(), mask.orientation, back=True)
        fits_a_byte = mask.names.max() < 256
        labels = np.where(labels < 0, VOID, labels).astype(np.uint8 if fits_a_byte else np.uint16)
        image, exif = Image.fromarray(labels), Image.Exif()
        if mask.palette and fits_a_byte:
            image.putpalette(mask.palette)
        if mask.is_tagged:
            exif[ExifTags.Base.Orientation] = mask.orientation
        image.save(file, "PNG", transparency=mask.transparency, exif=exif if exif else None)

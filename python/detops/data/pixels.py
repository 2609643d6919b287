"""From any kind of pixel to 8-bit RGB. `detops.serving.decoding` follows the same rules."""

import numpy as np
from PIL import Image, ImageFile

from detops._images import BIT_DEPTHS, NEARLY_WHITE

# Pillow keeps only the high byte of a 16-bit colour sample. Told the other byte order, it keeps the
# low one. "N" is this machine's order, and grey with alpha has four bytes like RGBA.
_LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")
} | {"LA;16B": "RGBA"}


def to_rgb(image: ImageFile.ImageFile) -> np.ndarray:
    """Decodes an image that has just been opened, to uint8 `(height, width, 3)`."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.dstack([_to_8_bits(_grey_samples(image))] * 3)
    if image.tile and (raw_mode := _raw_mode(image.tile[0].args)) in _LOW_BYTES:
        low, pixels = _low_bytes(image, raw_mode), np.array(image)
        pixels[..., :3] = _to_8_bits(pixels[..., :3].astype(np.uint16) << 8 | low)
    elif image.has_transparency_data:
        pixels = np.array(image.convert("RGBA"))
    else:
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return _on_ground(pixels[..., :3], pixels[..., 3:]) if pixels.shape[2] == 4 else pixels


def _grey_samples(image: Image.Image) -> np.ndarray:
    samples = np.asarray(image)
    if image.mode == "F" or samples.min() < 0 or samples.max() >= 1 << 16:
        raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
    return samples


def _to_8_bits(samples: np.ndarray) -> np.ndarray:
    bits = next(bits for bits in BIT_DEPTHS if int(samples.max()) < 1 << bits)
    return (samples >> (bits - 8)).astype(np.uint8)


def _on_ground(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if alpha.min() == 255 or alpha.max() == 0:  # Some programs leave an unused alpha at 0.
        return np.ascontiguousarray(colors)
    ground = 0 if colors.min(initial=255, where=alpha > 0) >= NEARLY_WHITE else 255
    alpha = alpha.astype(np.uint16)
    return ((colors * alpha + ground * (255 - alpha) + 127) // 255).astype(np.uint8)


def _raw_mode(arguments: object) -> object:
    """What a decoder is told of the samples in the file."""
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _low_bytes(image: ImageFile.ImageFile, raw_mode: object) -> np.ndarray:
    other = _LOW_BYTES[str(raw_mode)]
    with Image.open(image.filename, formats=[str(image.format)]) as again:
        again.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in again.tile
        ]
        return np.asarray(again)[..., slice(1, 2) if raw_mode == "LA;16B" else slice(3)]

"""Boxes and their captions, drawn on an image."""

import colorsys
import functools
from collections.abc import Sequence

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from detops.data.problems import printable

# Steps of the golden ratio round the hue circle keep any number of classes apart.
_HUE_STEP = 0.618


def draw_boxes(
    image: Image.Image,
    boxes: Sequence[Sequence[float]],
    labels: Sequence[int],
    captions: Sequence[str],
) -> None:
    """The first boxes lie on top."""
    canvas = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 400))
    font = font_of_size(8 + 3 * unit)
    rows = list(zip(boxes, labels, captions, strict=True))[::-1]
    for box, label, _ in rows:
        canvas.rectangle(box, outline=class_color(label), width=max(2, unit))
    for (x, y, _, _), label, caption in rows:
        text = legible(caption)
        _, _, width, height = canvas.textbbox((2, 2), text, font)
        x, y = max(0, min(x, image.width - width - 2)), max(0, y - height)
        canvas.rectangle((x, y, x + width + 2, y + height), fill=class_color(label))
        canvas.text((x + 2, y), text, fill="black", font=font)


def class_color(label: int) -> tuple[int, ...]:
    hue = (0.15 + label * _HUE_STEP) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))


@functools.cache
def font_of_size(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_font_file(), size)


def legible(text: str) -> str:
    """Letters that the font lacks become their code points, so that names can be told apart."""
    font = font_manager.get_font(_font_file())
    return "".join(x if font.get_char_index(ord(x)) else ascii(x)[1:-1] for x in printable(text))


def _font_file() -> str:
    """Matplotlib's own, which has the Latin, Greek and Cyrillic alphabets and more."""
    return str(font_manager.findfont("DejaVu Sans"))

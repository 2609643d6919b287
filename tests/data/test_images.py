import numpy as np
import pytest
from PIL import Image, ImageOps

from detops import data
from detops.data.images import read_header
from tests.data.writers import CAT, encoded, image, voc, write

NOISE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
ORANGE = (250, 120, 10)


def flat(mode, color):
    return Image.new(mode, (24, 16), color)


def load(root, content, **options):
    return data.load_picture(write(root, {"a.jpg": content}) / "a.jpg", **options)


@pytest.mark.parametrize(
    ("content", "color"),
    [
        (encoded(flat("RGB", ORANGE), "PNG"), ORANGE),
        (encoded(flat("RGB", ORANGE), "BMP"), ORANGE),
        (encoded(flat("RGB", ORANGE), "WEBP", lossless=True), ORANGE),
        (encoded(flat("RGB", ORANGE), "JPEG", exif=b"Exif\0\0damaged"), ORANGE),
        (encoded(flat("RGB", ORANGE), "PNG", exif=b"Exif\0\0damaged"), ORANGE),
        (encoded(flat("RGBA", (*ORANGE, 99)), "PNG"), ORANGE),
        (encoded(flat("P", ORANGE), "PNG", transparency=b"\x80"), ORANGE),
        (encoded(flat("CMYK", (5, 135, 245, 0)), "JPEG"), ORANGE),
        (encoded(flat("L", 70), "JPEG"), (70,) * 3),
        (encoded(flat("LA", (70, 9)), "PNG"), (70,) * 3),
        (encoded(flat("I;16", 70 * 257), "PNG"), (70,) * 3),
        (encoded(flat("1", 1), "TIFF"), (255,) * 3),
    ],
    ids=lambda value: "",
)
def test_any_kind_of_image_becomes_rgb(tmp_path, content, color):
    pixels = load(tmp_path, content)
    assert (pixels.shape, pixels.dtype) == ((16, 24, 3), np.uint8)
    np.testing.assert_allclose(pixels, np.broadcast_to(color, pixels.shape), atol=2)  # JPEG's loss


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_orientation_agrees_with_pillow(tmp_path, format, orientation):
    pixels = load(tmp_path, encoded(NOISE, format, orientation))
    with Image.open(tmp_path / "a.jpg") as image:
        np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(image))
    size = (16, 24) if orientation > 4 else (24, 16)
    assert read_header(tmp_path / "a.jpg").size == pixels.shape[1::-1] == size


def test_a_large_jpeg_is_decoded_no_smaller_than_asked(tmp_path):
    pixels = load(tmp_path, image((320, 80), orientation=6), at_least=(80, 10))
    assert pixels.shape == (80, 20, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is none of JPEG"),
        (b"<html>", "it is none of JPEG"),
        (encoded(NOISE, "JPEG")[:-100], "truncated"),
        (encoded(NOISE, "PNG")[:-100], "truncated"),
        (encoded(flat("F", 0.5), "TIFF"), "32-bit values"),
    ],
    ids=["empty", "a page", "half a JPEG", "half a PNG", "floats"],
)
def test_a_broken_image_is_found_before_training(tmp_path, content, cause):
    dataset = data.read(write(tmp_path, {"a.jpg": content, "a.xml": voc(CAT)}))
    with pytest.raises(ValueError, match=rf"a\.jpg: the image cannot be decoded: .*{cause}"):
        dataset.require_pictures()

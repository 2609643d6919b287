import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from detops import data
from detops.data.images import read_header
from tests.data.writers import CAT, encoded, image, png_of_16_bits, voc, write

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
        (encoded(flat("RGB", ORANGE), "AVIF", quality=100), ORANGE),
        (encoded(flat("RGB", ORANGE), "PPM"), ORANGE),
        (encoded(flat("RGBA", (*ORANGE, 255)), "PNG"), ORANGE),
        (encoded(flat("RGBA", (*ORANGE, 0)), "PNG"), ORANGE),
        (encoded(flat("RGBA", (*ORANGE, 102)), "PNG"), (253, 201, 157)),
        (encoded(flat("P", ORANGE), "PNG", transparency=b"\x66"), (253, 201, 157)),
        (encoded(flat("CMYK", (5, 135, 245, 0)), "JPEG"), ORANGE),
        (encoded(flat("L", 70), "JPEG"), (70,) * 3),
        (encoded(flat("LA", (70, 51)), "PNG"), (218,) * 3),
        (encoded(flat("I;16", 70 * 257), "PNG"), (70,) * 3),
        (encoded(flat("1", 1), "TIFF"), (255,) * 3),
    ],
    ids=lambda value: "",
)
def test_any_kind_of_image_becomes_rgb(tmp_path, content, color):
    pixels = load(tmp_path, content)
    assert (pixels.shape, pixels.dtype) == ((16, 24, 3), np.uint8)
    np.testing.assert_allclose(pixels, np.broadcast_to(color, pixels.shape), atol=2)  # JPEG's loss


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)], ids=["black", "white"])
def test_a_drawing_on_a_transparent_ground_shows(tmp_path, mode, ink, ground):
    drawing = np.full((4, 6, 2), (ink, 0), np.uint8)
    drawing[2, :, 1] = 255
    pixels = load(tmp_path, encoded(Image.fromarray(drawing).convert(mode)))
    assert pixels[:, 0].tolist() == [[x] * 3 for x in (ground, ground, ink, ground)]


def _rgb_tiff(samples):
    file = io.BytesIO()
    tifffile.imwrite(file, np.dstack([samples] * 3), photometric="rgb")
    return file.getvalue()


SIXTEEN_BITS = {
    "grey PNG": lambda samples: encoded(samples, "PNG"),
    "grey TIFF": lambda samples: encoded(samples, "TIFF"),
    "PGM": lambda samples: encoded(samples, "PPM"),
    "RGB TIFF": _rgb_tiff,
    "RGB PNG": lambda samples: png_of_16_bits(np.dstack([samples] * 3)),
    "RGBA PNG": lambda x: png_of_16_bits(np.dstack([x, x, x, np.full_like(x, 65535)])),
    "grey and alpha PNG": lambda x: png_of_16_bits(np.dstack([x, np.full_like(x, 65535)])),
}


@pytest.mark.parametrize("kind", SIXTEEN_BITS)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bit_images_are_scaled_by_the_bits_that_they_use(tmp_path, kind, bits):
    samples = np.uint16([[25, 250, 25]] * 2) << (bits - 8)
    assert (
        load(tmp_path, SIXTEEN_BITS[kind](samples)).tolist()
        == [[[25] * 3, [250] * 3, [25] * 3]] * 2
    )


def test_of_many_images_a_quick_check_finds_those_that_are_cut_short(tmp_path, monkeypatch):
    whole = encoded(NOISE)
    images = {
        "whole": whole,
        "cut": whole[:-99],
        "headless": whole[9:],
        "damaged": whole[:99] + whole[-12:],
    }
    files = {f"{name}.png": content for name, content in images.items()}
    files |= {f"{name}.txt": "0 .5 .5 .5 .5" for name in (*images, "absent")}
    dataset = data.read(write(tmp_path, files))

    def failing(**options):
        return {problem.file.stem for problem in dataset.image_problems(**options)}

    assert failing(quick=True) == {"cut", "headless", "damaged", "absent"}
    monkeypatch.setattr("detops.data.dataset.MOST_DECODED_QUICKLY", 4)
    assert (failing(quick=True), len(failing())) == ({"cut", "headless", "absent"}, 4)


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
    dataset = data.read(write(tmp_path, {"a.jpg": content, "a.xml": voc(CAT, size=None)}))
    with pytest.raises(ValueError, match=rf"a\.jpg: the image cannot be decoded: .*{cause}"):
        dataset.require_pictures()

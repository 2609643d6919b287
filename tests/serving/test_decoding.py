"""The graph decodes an image as `detops detect` does, and refuses a vast one unread."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from detops import serving
from detops.data import load_picture
from detops.serving.decoding import decode_image, read_headers
from detops.serving.limits import check_rows
from tests.data import writers

PIXELS = np.random.default_rng(0).integers(0, 256, (19, 26, 4), np.uint8)


headers_of = tf.function(read_headers, [tf.TensorSpec([None], tf.string)], autograph=False)
decode_checked = tf.function(
    decode_image, [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False
)


def decode(file):
    """As row 1 of a batch."""
    orientations, problems = headers_of([encoded("PNG"), file])
    check_rows(problems)
    return decode_checked(file, orientations[1])


def encoded(kind, mode="RGB", **options):
    if mode == "I;16":
        image = Image.fromarray(PIXELS.view(np.uint16)[..., 0].copy())
    else:
        image = Image.fromarray(PIXELS).convert(mode)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(orientation, endian):
    data = Image.Exif()
    data.endian = endian
    data[ExifTags.Base.Make] = "a tag before it"
    data[ExifTags.Base.Orientation] = orientation
    return data.tobytes()


@pytest.fixture
def assert_agrees(tmp_path):
    def compare(file, tolerance=0):
        (tmp_path / "image").write_bytes(file)
        want = load_picture(tmp_path / "image")
        np.testing.assert_allclose(decode(file).numpy().astype(int), want.astype(int), 0, tolerance)

    return compare


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"])
def test_png(assert_agrees, mode):
    assert_agrees(encoded("PNG", mode))


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("P", {"bits": 2}),
        ("P", {"bits": 2, "transparency": 1}),
        ("L", {"transparency": 1}),
        ("RGB", {"transparency": (1, 1, 1)}),
    ],
)
def test_png_with_few_colours_or_a_transparent_one(assert_agrees, mode, options):
    image = Image.fromarray(np.uint8([[0, 1, 2, 3]] * 2)).convert(mode)
    assert_agrees(writers.encoded(image, **options))


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("bits", [7, 10, 12, 13, 16])
def test_png_of_16_bits(assert_agrees, bits, channels):
    samples = np.random.default_rng(0).integers(0, 1 << bits, (5, 7, channels))
    assert_agrees(writers.png_of_16_bits(samples))


@pytest.mark.parametrize(("ink", "alpha"), [(0, 255), (255, 255), (99, 0)])
def test_drawing_on_a_transparent_ground(assert_agrees, ink, alpha):
    drawing = np.full((4, 6, 4), (ink, ink, ink, 0), np.uint8)
    drawing[2, :, 3] = alpha
    assert_agrees(writers.encoded(drawing))


@pytest.mark.parametrize("options", [{}, {"mode": "L"}, {"progressive": True}, {"subsampling": 0}])
def test_jpeg(assert_agrees, options):
    assert_agrees(encoded("JPEG", **options))


def test_cmyk_jpeg(assert_agrees):
    assert_agrees(encoded("JPEG", "CMYK"), tolerance=1)  # the two round the conversion differently


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(assert_agrees, orientation, kind, endian):
    file = encoded(kind, exif=exif(orientation, endian), icc_profile=bytes(300))
    assert_agrees(file)
    assert decode(file).shape[0] == (26 if 5 <= orientation <= 8 else 19)


def test_damaged_exif_is_no_error():
    whole, rng = exif(6, "<"), np.random.default_rng(0)
    cut_short = [whole[:length] for length in range(6, len(whole))]
    scrambled = [whole[:n] + rng.bytes(4) + whole[n + 4 :] for n in range(6, len(whole))]
    for data in cut_short + scrambled:
        assert sorted(decode(encoded("JPEG", exif=data)).shape) == [3, 19, 26]


def claiming(kind, height, width):
    """A tiny file whose header claims a size."""
    file = encoded(kind)
    if kind == "PNG":
        return file[:16] + struct.pack(">II", width, height) + file[24:]
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", height, width) + file[at + 4 :]


@pytest.mark.parametrize(
    "kind, height, width",
    [
        ("JPEG", 8001, 8000),
        ("JPEG", 65000, 65000),
        ("JPEG", 1, serving.MAX_SIDE + 1),
        ("PNG", 8000, 8001),
        ("PNG", serving.MAX_SIDE + 1, 1),
        ("PNG", 0, 5),
        ("PNG", 2**32 - 1, 2**32 - 1),
    ],
)
def test_too_many_pixels(kind, height, width):
    message = f"row 1 is {width} x {height}, .* limit of {serving.MAX_PIXELS} pixels"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        decode(claiming(kind, height, width))


def test_sizes_at_the_limits_pass():
    files = [claiming("PNG", 1, serving.MAX_SIDE)] + [claiming("JPEG", 8000, 8000)] * 16
    assert set(headers_of(files)[1].numpy()) == {b""}


def test_too_many_bytes():
    file = encoded("JPEG").ljust(serving.MAX_BYTES, b"\0")
    assert decode(file).shape == (19, 26, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"row 1 has {len(file) + 1} bytes"):
        decode(file + b"\0")


@pytest.mark.parametrize("file", [b"", b"text", encoded("GIF"), encoded("BMP")], ids=len)
def test_other_files(file):
    with pytest.raises(tf.errors.InvalidArgumentError, match="neither a JPEG nor a PNG"):
        decode(file)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_file_cut_short(kind):
    file = encoded(kind)
    for length in 3, 16, 22, 40, len(file) // 2, len(file) - 40:
        (orientation,), (problem,) = headers_of([file[:length]])
        assert problem != "" or decode_checked(file[:length], orientation).shape == (0, 0, 3)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_no_damage_raises_an_error(kind):
    rng = np.random.default_rng(0)
    whole = np.frombuffer(encoded(kind, exif=exif(6, "<"), xmp=b"tiff:Orientation>3"), np.uint8)
    for _ in range(1000):
        file = whole.copy()
        file[rng.integers(rng.choice([100, 700, len(file)]), size=3)] = rng.choice(
            [0, 1, 16, 255], 3
        )
        (orientation,), (problem,) = headers_of([file.tobytes()])
        assert problem != "" or decode_checked(file.tobytes(), orientation).shape[2] == 3

"""A detector behind the server's batching, which merges the requests of several clients."""

import struct

import numpy as np
import pytest
import tensorflow as tf

from detops import serving
from detops.data import load_picture
from detops.serving.row_detector import GROUP_SIZE
from tests.serving.answers import assert_same_detections, rows_of
from tests.serving.batching import Batching, RefusedError
from tests.support.processes import CHECKOUT

SHIPPED = Batching.read(CHECKOUT / "examples" / "serving" / "batching.config")
CONFIGURATIONS = {
    "plain": Batching(),
    "shipped": SHIPPED,
    "padded": Batching(pad_variable_length_inputs=True),
}


def of_files(*files):
    return {"images": np.array(files, object)}


def of_raw(*pixels):
    sizes = np.int32([image.shape[:2] for image in pixels])
    return of_files(*(image.tobytes() for image in pixels)) | {"sizes": sizes}


@pytest.fixture
def assert_finds(detections):
    def check(paths, answer):
        assert not isinstance(answer, Exception), answer
        want = [row for path in paths for row in detections if row[0] == str(path)]
        assert_same_detections(rows_of(paths, answer), want)

    return check


def assert_fails_alone(answer, reason):
    (status,) = answer["status"]
    assert status.startswith(b"The image ") and reason in status.decode() and b"row" not in status
    assert not (answer["counts"].any() or answer["boxes"].any() or answer["scores"].any())
    assert (answer["labels"] == -1).all() and (answer["names"] == b"").all()


@pytest.mark.parametrize("batching", [Batching(), SHIPPED], ids=["plain", "shipped"])
@pytest.mark.parametrize("count, each", [(3, 5), pytest.param(10, 100, marks=pytest.mark.sweep)])
def test_merged_requests_get_their_own_answers(served, images, assert_finds, batching, count, each):
    clients = [[images[(n + k) % 3] for k in range(each)] for n in range(count)]
    requests = [of_files(*(path.read_bytes() for path in paths)) for paths in clients]
    answers = batching.answers(served.signatures["serving_default"], requests)
    for paths, answer in zip(clients, answers, strict=True):
        assert_finds(paths, answer)


def test_the_largest_merged_batch_is_within_the_limits(served, images, assert_finds):
    """Its files claim the most pixels that each may have, and so reach the decoder."""
    png = images[1].read_bytes()
    vast = png[:16] + struct.pack(">II", 8000, serving.MAX_PIXELS // 8000) + png[24:]
    requests = [of_files(*[vast] * 8)] * 2 + [of_files(b"")] * 983 + [of_files(png)]
    first, *_, last = Batching().answers(served.signatures["serving_files"], requests)
    assert set(first["status"]) == {b"The image is damaged or cut short."}
    assert_finds(images[1:2], last)


@pytest.mark.parametrize("batching", [Batching(), SHIPPED], ids=["plain", "shipped"])
def test_bad_file_fails_alone(served, images, assert_finds, batching):
    jpeg, png, _ = (path.read_bytes() for path in images)
    frame, pixels = jpeg.index(b"\xff\xc0"), png.index(b"IDAT")
    bad = {
        b"": "(0 bytes) is neither a JPEG nor a PNG",
        b"GIF89a": "neither a JPEG nor a PNG",
        png[:16] + struct.pack(">II", 50000, 40000) + png[24:]: "is 50000 x 40000",
        jpeg[: frame + 5] + b"\xf0\0\xf0\0" + jpeg[frame + 9 :]: "is 61440 x 61440",
        jpeg[:2] + b"\xff\xfe\0\2" * serving.MAX_BLOCKS + jpeg[2:]: "segments or chunks",
        jpeg[:frame] + b"\xff\xc0\0\3" + jpeg[frame + 4 :]: "damaged",
        png[:24] + b"\x07" + png[25:]: "damaged",
        png[: pixels + 20] + bytes(8) + png[pixels + 28 :]: "damaged",
    }
    bad |= {file[:length]: "cut short" for file in (jpeg, png) for length in (20, 100, -60)}
    requests = [of_files(jpeg), *map(of_files, bad), of_files(png, jpeg)]
    first, *answers, last = batching.answers(served.signatures["serving_files"], requests)
    for answer, reason in zip(answers, bad.values(), strict=True):
        assert_fails_alone(answer, reason)
    assert [*first["status"], *last["status"]] == [b"ok"] * 3
    assert_finds(images[:1], first)
    assert_finds(images[1::-1], last)


def test_call_of_bad_files_only(served):
    (answer,) = Batching().answers(served.signatures["serving_files"], [of_files(b"text")])
    assert_fails_alone(answer, "neither")


@pytest.mark.parametrize("batching", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
def test_raw_pixels_of_any_sizes_share_a_batch(served, images, assert_finds, batching):
    first, second, third = map(load_picture, images)
    bad = {
        (2, 3): "has 12 bytes, but 3 x 2 RGB pixels are 18.",
        (-2, -2): "is -2 x -2",
        (0, 4): "is 4 x 0",
        (2**31 - 1, 2**31 - 1): "limit",
    }
    requests = [of_files(bytes(12)) | {"sizes": np.int32([size])} for size in bad]
    *answers, one, two = batching.answers(
        served.signatures["serving_raw"], [*requests, of_raw(first), of_raw(second, third)]
    )
    for answer, reason in zip(answers, bad.values(), strict=True):
        assert_fails_alone(answer, reason)
    assert_finds(images[:1], one)
    assert_finds(images[1:], two)


def test_raw_pixels_need_a_size_each(served):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`sizes`.* 2 images, but has 1"):
        served.signatures["serving_raw"](images=tf.constant([b"rgb"] * 2), sizes=[[1, 1]])


def test_shipped_configuration_never_pads_serving_pixels(served, images, assert_finds):
    large, small = ({"images": load_picture(path)[None]} for path in images[:2])
    signature = served.signatures["serving_pixels"]
    assert all(isinstance(x, RefusedError) for x in SHIPPED.answers(signature, [large, small]))
    for answer in SHIPPED.answers(signature, [small, small]):
        assert_finds(images[1:2], answer)
    # What it avoids.
    _, padded = CONFIGURATIONS["padded"].answers(signature, [large, small])
    assert padded["boxes"].max() > max(small["images"].shape)


def test_shipped_configuration_suits_the_graph():
    assert SHIPPED.max_execution_batch_size == GROUP_SIZE
    queued = SHIPPED.max_enqueued_batches * SHIPPED.max_execution_batch_size
    assert SHIPPED.max_batch_size <= min(queued, serving.MAX_BATCH)

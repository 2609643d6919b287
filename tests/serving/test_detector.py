"""A detector's signatures."""

import struct

import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import serving, training
from detops.data import load_picture
from detops.models import description
from detops.models.training_images import TrainingImages
from detops_cli.__main__ import main
from tests.serving.answers import assert_same_detections, rows_of


def ask(served, files):
    return served.signatures["serving_default"](images=tf.constant(files, tf.string))


def test_images_of_different_sizes_give_what_detect_finds(served, images, detections):
    outputs = ask(served, [path.read_bytes() for path in images])
    assert_same_detections(rows_of(images, outputs), detections)


def test_pixels_give_the_same(served, images, detections):
    pixels = np.stack([load_picture(images[0])] * 2)
    outputs = served.signatures["serving_pixels"](images=pixels)
    want = [row for row in detections if row[0] == str(images[0])]
    assert_same_detections(rows_of([images[0]] * 2, outputs), want * 2)


@pytest.mark.parametrize("signature", ["default", "pixels", "files", "raw"])
def test_outputs_have_a_row_of_fixed_size_for_each_image(served, signature):
    outputs = served.signatures[f"serving_{signature}"].structured_outputs
    status = {"status": ("string", [None])} if signature in ("files", "raw") else {}
    assert {name: (x.dtype.name, x.shape.as_list()) for name, x in outputs.items()} == {
        "boxes": ("float32", [None, 16, 4]),
        "scores": ("float32", [None, 16]),
        "labels": ("int32", [None, 16]),
        "names": ("string", [None, 16]),
        "counts": ("int32", [None]),
        **status,
    }


def test_padding_has_no_name(served, images):
    outputs = ask(served, [path.read_bytes() for path in images])
    padding = np.arange(16) >= outputs["counts"].numpy()[:, None]
    assert padding.any()
    np.testing.assert_array_equal(outputs["labels"] == -1, padding)
    np.testing.assert_array_equal(outputs["names"] == b"", padding)


def test_bad_file_is_named_by_its_row(served, images):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"row 1 \(6 bytes\) is neither"):
        ask(served, [images[0].read_bytes(), b"GIF89a"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 1 is damaged or cut short"):
        ask(served, [images[0].read_bytes(), images[0].read_bytes()[:-60]])


@pytest.mark.parametrize("count", [0, serving.MAX_BATCH + 1])
def test_batch_past_the_limits(served, images, count):
    message = f"limit of {serving.MAX_BATCH} images, but it holds {count}"
    files = tf.constant([images[1].read_bytes()] * count, tf.string)
    requests = {
        "serving_default": {"images": files},
        "serving_files": {"images": files},
        "serving_pixels": {"images": np.zeros((count, 1, 1, 3), np.uint8)},
        "serving_raw": {"images": files, "sizes": np.ones((count, 2), np.int32)},
    }
    for name, request in requests.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            served.signatures[name](**request)


@pytest.mark.parametrize("height, width", [(0, 5), (1, serving.MAX_SIDE + 1)])
def test_pixels_past_the_limits(served, height, width):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"is {width} x {height}, .* limit"):
        served.signatures["serving_pixels"](images=np.zeros((1, height, width, 3), np.uint8))


def test_no_file_is_decoded_until_all_are_within_the_limits(served, images):
    png = images[1].read_bytes()
    cut_short, vast = png[:50], png[:16] + struct.pack(">II", 50000, 40000) + png[24:]
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 9 is 50000 x 40000"):
        ask(served, [cut_short] * 9 + [vast])


def test_version_describes_its_detector(detector, portable, native):
    for version in portable, native:
        text = (version / "assets.extra" / "detops.json").read_text()
        assert text == description.describe(detector).to_json()


def test_signatures_are_fixed(detector, tmp_path):
    with pytest.raises(ValueError, match="input_signature"):
        detops.export(detector, tmp_path, input_signature=tf.TensorSpec([None, 8, 8, 3]))


@pytest.mark.parametrize(
    "content, message",
    [
        (None, "There is no model at"),
        (b"PK\3\4 and no more", "cut short"),
        (b"PK\5\6" + bytes(18), "cannot be loaded"),  # an empty archive
    ],
)
def test_command_reports_a_bad_model_in_one_line(tmp_path, capsys, content, message):
    if content:
        (tmp_path / "m.keras").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        main(["export", str(tmp_path / "m.keras"), str(tmp_path / "out")])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "m.keras" in line
    assert not (tmp_path / "out").exists()


def test_predictor_takes_a_saved_model(portable_export, detector, images, monkeypatch):
    folder, loaded = portable_export
    monkeypatch.setattr(tf.saved_model, "load", {str(folder): loaded}.get)  # to save seconds
    exported = training.ExportedDetector(folder.parent)
    assert exported.class_names == detector.class_names
    got, want = (next(training.Predictor(x)(images[:1])) for x in (exported, detector))
    np.testing.assert_allclose(got.boxes, want.boxes, atol=0.01)

    # Far larger than what it learned from, but a server would be sent the image whole.
    learned = TrainingImages("", (8, 8), 64, tiled=False)
    exported.description = exported.description._replace(training_images=learned)
    np.testing.assert_array_equal(next(training.Predictor(exported)(images[:1])).boxes, got.boxes)
    with pytest.raises(ValueError, match="refuses an image: `images` row 0 is 33000 x 1"):
        exported.detect(np.zeros((1, 1, 33000, 3)))


def test_folder_that_tensorflow_could_not_load_from(detector, tmp_path):
    with pytest.raises(ValueError, match=r'`path` with "\["'):
        detops.export(detector, tmp_path / "run[1]")

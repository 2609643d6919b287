import json
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageFilter, ImageOps

import detops
from detops_cli import mask_files
from detops_cli.__main__ import main
from tests.cases.vectors import assert_close

ROWS, COLS = np.indices((48, 64))
TRUTH = (ROWS - 22) ** 2 + (COLS - 30) ** 2 < 17**2
COARSE = np.kron(TRUTH[4::8, 4::8], np.ones((8, 8), bool))
PHOTO = np.where(TRUTH[..., None], [200, 40, 40], [30, 90, 220]).astype(np.uint8)
PALETTE = list(range(24))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("photo.png")
    Image.fromarray(COARSE).save("mask.png")


def refine(*options, mask="mask.png", out="out.png"):
    assert main(["refine", "photo.png", mask, "--out", out, *options]) == 0
    if out.endswith(".npy"):
        return np.load(out)
    with Image.open(out) as image:
        return image.copy()


def assert_labels(image, want):
    np.testing.assert_array_equal(np.asarray(image), want)


def test_keeps_the_labels_the_palette_and_its_transparency(capsys):
    mask = Image.fromarray(np.uint8(np.where(COARSE, 7, 2)))
    mask.putpalette(PALETTE)
    mask.save("mask.png", transparency=2)
    refined = refine("--json")
    assert (refined.mode, refined.getpalette(), refined.info["transparency"]) == ("P", PALETTE, 2)
    assert_labels(refined, np.where(TRUTH, 7, 2))
    facts = json.loads(capsys.readouterr().out)
    assert (facts["labels"], facts["changed"]) == ([2, 7], np.sum(COARSE != TRUTH))


@pytest.mark.parametrize(
    ("label", "mask"), [(255, COARSE), (9, np.uint8(9 * COARSE)), (300, np.uint16(300 * COARSE))]
)
def test_a_grey_mask_stays_grey(label, mask):
    Image.fromarray(mask).save("mask.png")
    refined = refine()
    assert refined.getpalette() is None
    assert_labels(refined, label * TRUTH)


def test_one_label_stays():
    Image.new("L", (64, 48), 3).save("mask.png")
    assert_labels(refine(), np.full(TRUTH.shape, 3))


def test_two_scribbles_fill_in_pixels_past_the_reach_of_the_kernels():
    scribbles = np.full(TRUTH.shape, 255, np.uint8)
    scribbles[22, 28:32], scribbles[0, :4] = 1, 0
    Image.fromarray(scribbles).save("mask.png")
    assert_labels(refine("--unknown", "255", "--kernel", "1,0.5"), TRUTH)


def test_a_small_mask_is_stretched_on_request():
    Image.fromarray(np.uint8(COARSE[::8, ::8])).save("mask.png")
    assert_labels(refine("--resize"), TRUTH)


OBJECT = np.where(COARSE, 0.8, 0.2)
BOTH = np.stack([1 - OBJECT, OBJECT], -1)
SQUARE = tf.image.resize(BOTH, (32, 32)).numpy().transpose(2, 0, 1)


@pytest.mark.parametrize(
    "array",
    [BOTH, BOTH.transpose(2, 0, 1), OBJECT, COARSE.astype(int)],
    ids=["labels_last", "labels_first", "one_object", "labels"],
)
def test_arrays_give_the_probabilities_of_dense_crf(array):
    np.save("mask.npy", array)
    got = refine("--kernel", "0.5,3,20", "--iterations", "2", mask="mask.npy", out="new/out.npy")
    kernels = [detops.CRFKernel(3, 20, 0.5)]
    want = detops.dense_crf(np.log(BOTH[None]), PHOTO[None], kernels, iterations=2)
    assert_close(got, tf.nn.softmax(want[0]), 1e-5)


@pytest.mark.parametrize(
    "array",
    [
        np.pad(BOTH[::2, ::2], [(0, 0), (0, 0), (0, 14)]).transpose(2, 0, 1),
        np.pad(BOTH[::2, ::2], [(0, 0), (0, 0), (0, 58)]),
        SQUARE,
        np.pad(SQUARE, [(0, 22), (0, 0), (0, 0)]),
    ],
    ids=["16_labels_first", "60_labels_last", "square", "square_whose_first_axes_fit_the_image"],
)
def test_the_axis_of_the_labels_is_found_in_a_smaller_array(array):
    np.save("mask.npy", array)
    assert_labels(refine("--resize", mask="mask.npy"), TRUTH)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_is_turned_with_its_photo(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PHOTO).save("photo.png", exif=exif)
    # A quarter turn shows in the mask's shape.
    stored, shown = (["--mask-frame", x] if orientation < 5 else [] for x in ("stored", "shown"))
    assert_labels(refine(*stored), 255 * TRUTH)
    if stored:
        with pytest.raises(SystemExit, match="2"):
            refine()

    Image.fromarray(COARSE).save("mask.png", exif=exif)
    assert_labels(tagged := refine(), 255 * TRUTH)
    ImageOps.exif_transpose(Image.open("mask.png")).save("mask.png")
    assert_labels(refine(*shown), ImageOps.exif_transpose(tagged))


def test_a_void_border_and_a_small_class_stay(capsys):
    labels = np.uint8(COARSE)
    labels[:, :2], labels[44:47, 58:61] = 255, 2
    Image.fromarray(labels).save("mask.png")
    assert_labels(refine(), np.where(labels > 1, labels, TRUTH))
    assert "labels [2] would all but vanish" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["jpeg", "blur"])
def test_shades_of_grey_are_probabilities(source, capsys):
    Image.fromarray(np.uint8(255 * np.roll(COARSE, 1))).save("lossy.jpg", quality=75)
    blurred = Image.fromarray(np.uint8(255 * COARSE)).filter(ImageFilter.GaussianBlur(3))
    (Image.open("lossy.jpg") if source == "jpeg" else blurred).save("mask.png")
    assert_labels(refine(), 255 * TRUTH)
    assert "probability" in capsys.readouterr().err
    assert len(np.unique(refine("--values", "labels"))) > 2


def test_shades_in_an_array_or_a_grey_palette_are_probabilities():
    blurred = Image.fromarray(np.uint8(255 * COARSE)).filter(ImageFilter.GaussianBlur(3))
    np.save("mask.npy", blurred)
    blurred.convert("P").save("mask.png")
    assert_labels(refine(), 255 * TRUTH)
    assert_labels(refine(mask="mask.npy"), 255 * TRUTH)


def test_a_class_of_specks_is_removed():
    specks = np.random.default_rng(0).random(TRUTH.shape) < 0.02
    Image.fromarray(np.uint8(np.where(specks, 2, TRUTH))).save("mask.png")
    assert_labels(refine(), TRUTH)


@pytest.mark.parametrize("step", [1, 5])
def test_many_grey_labels_are_not_probabilities(step):
    labels = np.uint8(step * (ROWS // 8 * 8 + COLS // 8))
    Image.fromarray(labels).save("mask.png")
    assert_labels(refine("--iterations", "0"), labels)


def test_draws_before_beside_after():
    np.save("mask.npy", BOTH)
    assert_labels(refine("--draw", "drawn.png", mask="mask.npy"), TRUTH)
    before, after = np.hsplit(np.asarray(Image.open("drawn.png")), 2)
    assert_labels((before != PHOTO // 2).any(-1), COARSE)
    assert_labels((after != PHOTO // 2).any(-1), TRUTH)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.png mask.png", "absent.png"),
        ("photo.png absent.png", "absent.png: No such file"),
        ("mask.png photo.png", "photo.png.*mode RGB"),
        ("photo.png lossy.jpg", "lossy.jpg.*JPEG"),
        ("photo.png cut.png", "cut.png"),
        ("photo.png cut.npy", "cut.npy"),
        ("photo.png objects.npy", "objects.npy"),
        ("photo.png small.npy", r"\(6, 8\).*\(48, 64\).*--resize"),
        ("photo.png logits.npy", "from 0 to 1.*-0.2"),
        ("photo.png nan.npy", "from 0 to 1.*nan"),
        ("photo.png batch.npy", r"\(1, 48, 64, 2\)"),
        ("photo.png negative.npy", "from 0 to 65535.*-1"),
        ("photo.png negative.npy --unknown -1", "no pixel has a label"),
        ("photo.png many.npy", "3,072 pixels times 3072 labels.*limit"),
        ("photo.png small.npy --resize --unknown 1", "--unknown 1"),
        ("photo.png small.npy --resize --confidence 0.9", "--confidence 0.9 is for labels"),
        ("photo.png either.npy --resize", r"\(9, 12, 16\).*--labels-axis"),
        ("photo.png mask.png --confidence 1", "--confidence.*1.0"),
        ("photo.png mask.png --iterations -1", "iterations.*-1"),
        ("photo.png mask.png --kernel 3", "--kernel.*'3'"),
        ("photo.png mask.png --kernel 3,0", "spatial_std.*0.0"),
        ("photo.png mask.png --kernel 3,1e-9", "positions.*262144"),
        ("photo.png mask.png --out out.jpg", "--out.*out.jpg"),
        ("photo.png mask.png --out mask.png", "--out would overwrite MASK"),
        ("photo.png mask.png --draw out.png", "--draw would overwrite --out"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(
    arguments, message, tmp_path, capsys, monkeypatch
):
    arrays = {
        "small": BOTH[::8, ::8],
        "either": np.ones((9, 12, 16)),
        "logits": np.log(BOTH),
        "nan": BOTH * np.nan,
        "batch": BOTH[None],
        "negative": np.full(TRUTH.shape, -1),
        "many": ROWS * 64 + COLS,
        "objects": np.array([{}]),
    }
    for name, array in arrays.items():
        np.save(name, array)
    Image.fromarray(COARSE).save("lossy.jpg")
    for whole, cut in ("mask.png", "cut.png"), ("nan.npy", "cut.npy"):
        content = (tmp_path / whole).read_bytes()
        (tmp_path / cut).write_bytes(content[: len(content) // 2])
    monkeypatch.setattr(mask_files, "MAX_VALUES", 10**6)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(SystemExit, match="2"), tf.device("CPU"):
        main(["refine", "--out", "out.png", *arguments.split()])
    assert re.fullmatch(f"detops refine: .*{message}.*\n", capsys.readouterr().err)
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}

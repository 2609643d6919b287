"""Public datasets, and files written by labelling programs. They are not in the repository."""

import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO

from detops import data
from tests.cases.vectors import DATA
from tests.data.writers import kinds

ROOT = DATA / "data"
pytestmark = pytest.mark.skipif(not ROOT.is_dir(), reason=f"no datasets in {ROOT}")

# Images, boxes, classes, missing pictures.
COUNTS = {
    "formats/converted_coco": (100, 273, 20, 100),
    "formats/cvat_coco": (100, 273, 20, 100),
    "formats/cvat_voc": (3, 11, 20, 3),
    "formats/cvat_yolo": (3, 11, 20, 3),
    "formats/labelimg_voc": (3, 15, 3, 3),
    "formats/labelstudio_coco": (3, 49, 3, 3),
    "formats/labelstudio_voc": (3, 49, 3, 3),
    "formats/labelstudio_yolo": (3, 49, 3, 3),
    "formats/roboflow_coco": (29, 376, 13, 29),
    "formats/roboflow_voc": (3, 4, 2, 0),
    "formats/roboflow_yolo": (3, 4, 2, 0),
    "formats/voc2012": (3, 11, 3, 3),
    "formats/voc_parts": (1, 2, 2, 1),
    "bccd": (364, 4886, 3, 0),
    "coco_sample": (38, 246, 80, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    dataset = data.read(ROOT / name)
    boxes, missing = sum(dataset.class_counts().values()), kinds(dataset).count("missing picture")
    assert (len(dataset.samples), boxes, len(dataset.class_names), missing) == COUNTS[name]


def as_fractions(name):
    dataset = data.read(ROOT / name)
    return {
        sample.path.stem: sorted(
            (dataset.class_names[label], *box / np.tile([sample.width, sample.height], 2))
            for label, box in zip(sample.labels, sample.boxes, strict=True)
        )
        for sample in dataset.samples
    }


@pytest.mark.parametrize(
    "names",
    [
        ("voc2012", "cvat_voc", "cvat_yolo", "cvat_coco", "converted_coco"),
        ("labelstudio_coco", "labelstudio_yolo"),
        ("roboflow_voc", "roboflow_yolo"),
    ],
)
def test_formats_of_the_same_labels_agree(names):
    first, *others = (as_fractions(f"formats/{name}") for name in names)
    for other in others:
        for stem, objects in first.items():
            assert len(other[stem]) == len(objects)
            for thing in objects:
                assert pytest.approx(thing, abs=2e-6) in other[stem]  # YOLO files have 6 digits.


def test_label_studios_voc_differs_from_its_coco_only_where_its_writer_rounded_down():
    voc, coco = (
        np.vstack([sample.boxes for sample in data.read(ROOT / "formats" / name).samples])
        for name in ("labelstudio_voc", "labelstudio_coco")
    )
    assert (voc[voc != coco].tolist(), coco[voc != coco].tolist()) == ([135], [136])


def test_bccd():
    assert data.splits(ROOT / "bccd") == ("test", "train", "trainval", "val")
    trainval = data.read(ROOT / "bccd/BCCD", "trainval")
    assert len(trainval.samples) == 292
    assert trainval.class_names == ("Platelets", "RBC", "WBC")


def test_coco_agrees_with_pycocotools():
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(ROOT / "coco_sample/annotations/instances_val2017.json")
    dataset = data.read(ROOT / "coco_sample", "val")
    dataset.require_pictures()
    for sample, (key, image) in zip(dataset.samples, truth.imgs.items(), strict=True):
        objects = truth.imgToAnns[key]
        assert sample.path == ROOT / "coco_sample/val2017" / image["file_name"]
        assert (sample.width, sample.height) == (image["width"], image["height"])
        names = [truth.cats[thing["category_id"]]["name"] for thing in objects]
        assert [dataset.class_names[label] for label in sample.labels] == names
        assert sample.crowd.tolist() == [bool(thing["iscrowd"]) for thing in objects]
        xywh = np.hstack([sample.boxes[:, :2], sample.boxes[:, 2:] - sample.boxes[:, :2]])
        expected = np.reshape([thing["bbox"] for thing in objects], (-1, 4))
        np.testing.assert_allclose(xywh, expected, atol=1e-3)
        for mask, thing in zip(sample.masks(), objects, strict=True):
            np.testing.assert_array_equal(mask, truth.annToMask(thing))

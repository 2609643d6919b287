"""Instance masks, from the annotation files to the batches."""

import dataclasses
import os

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from detops import data
from tests.data.writers import CAT, DOG, coco, encoded, image, voc, write, yolo

# An L inside the cat's box, which no flip or turn leaves as it is.
OUTLINE = [4, 2, 8, 2, 8, 6, 20, 6, 20, 10, 4, 10]
MASK = np.zeros((20, 40), bool)
MASK[2:10, 4:8] = MASK[6:10, 4:20] = True
COUNTS = np.diff([0, *np.flatnonzero(np.diff(MASK.T.ravel())) + 1, MASK.size]).tolist()
COMPRESSED = coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()


def with_segmentation(segmentation, **each):
    return {"a.json": coco({"a.jpg": [CAT]}, each={"segmentation": segmentation, **each})}


def sample_of(root, files):
    (sample,) = data.read(write(root, {"a.jpg": image()} | files)).samples
    return sample


@pytest.mark.parametrize(
    "files",
    [
        with_segmentation([OUTLINE]),
        with_segmentation([OUTLINE], bbox=[]),
        with_segmentation([[4, 2, 8, 2, 8, 9, 4, 9], [4, 6, 20, 6, 20, 10, 4, 10], [1, 1, 9, 9]]),
        with_segmentation({"size": [20, 40], "counts": COUNTS}, iscrowd=1),
        with_segmentation({"size": [20, 40], "counts": COMPRESSED}),
        {"a.txt": "\n0 " + " ".join(map(str, np.divide(OUTLINE, [40, 20] * 6)))},
    ],
    ids=["polygon", "without a box", "parts", "run lengths", "compressed", "YOLO"],
)
def test_each_way_to_write_a_mask(tmp_path, files):
    np.testing.assert_array_equal(sample_of(tmp_path, files).masks(), [MASK], strict=True)


def test_masks_follow_an_image_that_was_turned_and_resized(tmp_path):
    files = with_segmentation([OUTLINE]) | {"a.jpg": image((80, 40), orientation=6)}
    expected = np.rot90(MASK, -1).repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(sample_of(tmp_path, files).masks(), [expected])


def test_a_dropped_box_takes_its_mask_along(tmp_path):
    rows = "1 .5 .5 1 .5 1 1 .5 1\n0 " + " ".join(map(str, np.divide(OUTLINE, [40, 20] * 6)))
    write(tmp_path, {"a.jpg": image(), "a.txt": rows, "classes.txt": "cat\ndog"})
    np.testing.assert_array_equal(
        data.read(tmp_path, class_names=["cat"]).samples[0].masks(), [MASK]
    )


def test_masks_are_not_read_until_they_are_asked_for(tmp_path):
    sample = sample_of(tmp_path, with_segmentation([OUTLINE]))
    os.utime(tmp_path / "a.json", (0, 0))
    with pytest.raises(ValueError, match=r"a\.json: a mask cannot be read: it has changed"):
        sample.masks()


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [40, 20], "counts": COUNTS}, r"its size is \[40, 20\], not \[20, 40\]"),
        ({"size": [20, 40], "counts": [5, 9000]}, "do not add up"),
        ([[1, 2, 3, float("nan"), 5, 6]], "its polygon is"),
        ([[1, 2, "x", 4, 5, 6]], "could not convert"),
    ],
)
def test_a_broken_mask_names_its_file(tmp_path, segmentation, cause):
    with pytest.raises(ValueError, match=rf"a\.json: a mask cannot be read: .*{cause}"):
        sample_of(tmp_path, with_segmentation(segmentation)).masks()


@pytest.mark.parametrize(
    "files", [{"a.xml": voc(CAT)}, {"a.txt": yolo(CAT)}, with_segmentation([])], ids=list
)
def test_batches_refuse_boxes_without_masks(tmp_path, files):
    dataset = data.read(write(tmp_path, files | {"a.jpg": image()}))
    with pytest.raises(ValueError, match=r"a\.jpg: a box has no mask"):
        data.batches(dataset, (8, 8), 1, masks=True)


@pytest.mark.parametrize("zoom", [None, 0.8])
def test_masks_and_boxes_follow_the_pixels(tmp_path, zoom):
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[MASK, 0] = pixels[5:, 20:, 1] = 255
    outlines = {0: np.divide(OUTLINE, [40, 20] * 6), 1: [0.5, 0.25, 1, 0.25, 1, 1, 0.5, 1]}
    rows = "\n".join(" ".join(map(str, [label, *points])) for label, points in outlines.items())
    dataset = data.read(write(tmp_path, {"a.png": encoded(pixels), "a.txt": rows}))
    assert dataset.samples[0].boxes.tolist() == [list(CAT[1:]), list(DOG[1:])]
    many = dataclasses.replace(dataset, samples=dataset.samples * 30)
    plain = {"brightness": 0, "contrast": 0, "saturation": 0}
    augment = bool(zoom) and data.Augmentation(vertical_flip=True, zoom=zoom, shift=0.3, **plain)

    (batch,) = data.batches(many, (64, 96), 30, augment=augment, seed=0, masks=True)
    masks, labels = batch["masks"].numpy(), batch["bounding_boxes"]["labels"].numpy()
    assert (masks.shape, masks.dtype) == ((30, 2, 64, 96), np.uint8)
    assert (labels < 0).any() == bool(zoom) and not masks[labels < 0].any()
    for index, row in np.argwhere(labels >= 0):
        seen, mask = (
            batch["images"][index, ..., labels[index, row]].numpy() > 140,
            masks[index, row] > 0,
        )
        assert (seen & mask).sum() > 0.8 * (seen | mask).sum()

import numpy as np
import pytest

from detops.data import Dataset
from detops.models import fit_anchor_sizes, fit_image_size
from tests.models.tiny import sample


def squares(side, size):
    return Dataset((sample([[0, 0, side, side]], [0], size),), ("a",))


@pytest.mark.parametrize(
    ("side", "size", "expected"),
    [
        (600, (1000, 1000), (256, 256)),
        (50, (1000, 1000), (400, 400)),
        (5, (1000, 1000), (640, 640)),
        (600, (1000, 4000), (128, 512)),
        (40, (64, 64), (64, 64)),
        (8, (64, 64), (160, 160)),
    ],
)
def test_the_input_is_as_large_as_the_objects_need(side, size, expected):
    assert fit_image_size(squares(side, size)) == expected


def test_photos_of_mixed_sizes_with_one_large_object_each_get_matching_anchors():
    random = np.random.default_rng(0)
    sizes = random.integers(200, 3000, (200, 2))
    shares = random.uniform(0.4, 0.95, (200, 2))
    samples = [
        sample([[0, 0, *(size * share)[::-1]]], [0], size)
        for size, share in zip(sizes, shares, strict=True)
    ]
    dataset = Dataset(tuple(samples), ("a",))
    image_size = fit_image_size(dataset)
    assert np.sqrt(np.prod(image_size)) == pytest.approx(256, abs=8)

    anchors, boxes = np.array(fit_anchor_sizes(dataset, image_size)), (shares * image_size)[:, None]
    overlap = np.minimum(anchors, boxes).prod(axis=-1)
    best = (overlap / (anchors.prod(axis=-1) + boxes.prod(axis=-1) - overlap)).max(axis=1)
    assert best.min() > 0.65


def test_a_rare_class_gets_its_anchor_and_a_crowd_does_not():
    boxes = [[0, 0, 50, 40]] * 99 + [[0, 0, 10, 5], [0, 0, 100, 100]]
    one = sample(boxes, [0] * 99 + [1, 0], crowd=[False] * 100 + [True])
    assert fit_anchor_sizes(Dataset((one,), ("a", "b")), (200, 100)) == ((10, 10), (80, 50))


def test_a_dataset_without_boxes_is_refused():
    with pytest.raises(ValueError, match="no boxes"):
        fit_image_size(Dataset((sample([], []),), ("a",)))

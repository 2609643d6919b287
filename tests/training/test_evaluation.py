import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detops import data
from detops.models import SSD
from detops.training import Found, draw, evaluate
from detops.training.evaluation import score
from tests.cases.vectors import DATA
from tests.models import tiny

A, B, ELSEWHERE = [0, 0, 10, 10], [20, 20, 40, 40], [60, 60, 90, 90]


def found(boxes, labels):
    """Detections in falling order of score."""
    scores = np.linspace(0.9, 0.6, len(labels))
    return Found(np.array(boxes, float).reshape(-1, 4), scores, np.array(labels, int))


def scored(sample, detections):
    return score([detections], data.Dataset((sample,), ("a", "b", "unseen")))


def test_a_worked_example():
    # "a" is found after one false alarm; "b" with an IoU of 0.625, which three thresholds accept.
    scores = scored(
        tiny.sample([A, B], [0, 1]), found([ELSEWHERE, A, [20, 20, 40, 32.5]], [0, 0, 1])
    )
    assert scores["classes"] == {
        "a": pytest.approx({"map": 0.5, "map50": 0.5, "map75": 0.5, "boxes": 1}),
        "b": pytest.approx({"map": 0.3, "map50": 1, "map75": 0, "boxes": 1}),
        "unseen": {"map": None, "map50": None, "map75": None, "boxes": 0},
    }
    assert [scores[name] for name in ("map", "map50", "map75")] == pytest.approx([0.4, 0.75, 0.25])


def test_no_detections_score_zero():
    assert scored(tiny.sample([A], [0]), found([], []))["map50"] == 0


@pytest.mark.parametrize("flag", ["crowd", "difficult"])
def test_a_flagged_object_may_be_found_or_missed(flag):
    sample = tiny.sample([A, B], [0, 0], **{flag: [False, True]})
    assert scored(sample, found([A], [0]))["map"] == pytest.approx(1)
    assert scored(sample, found([B, A], [0, 0]))["map"] == pytest.approx(1)
    # Only a crowd excuses a box that is a small part of it.
    part = scored(sample, found([[20, 20, 25, 25], A], [0, 0]))["map"]
    assert part == pytest.approx(1 if flag == "crowd" else 0.5)


def test_the_figures_are_those_of_pycocotools_on_the_original_file():
    file = DATA / "data/coco_sample/annotations/instances_val2017.json"
    if not file.exists():
        pytest.skip(f"{file} is absent; set DETOPS_TEST_DATA")
    dataset, original = data.read(DATA / "data/coco_sample", "val"), json.loads(file.read_text())
    image_ids = {image["file_name"]: image["id"] for image in original["images"]}
    category_ids = {category["name"]: category["id"] for category in original["categories"]}

    random, detections, results = np.random.default_rng(0), [], []
    for sample in dataset.samples:
        boxes, labels = np.tile(sample.boxes, (2, 1)), np.tile(sample.labels, 2)
        boxes = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * random.normal(0, 0.1, boxes.shape)
        detections.append(Found(boxes, random.random(len(boxes)), labels))
        results += [
            {
                "image_id": image_ids[sample.path.name],
                "category_id": category_ids[dataset.class_names[label]],
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "score": confidence,
            }
            for box, confidence, label in zip(*detections[-1], strict=True)
        ]
    truth = COCO(file)
    truth.dataset.setdefault("info", {})
    judge = COCOeval(truth, truth.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()

    scores = score(detections, dataset)
    assert 0.1 < scores["map"] < 0.9
    assert [scores[name] for name in ("map", "map50", "map75")] == pytest.approx(judge.stats[:3])


def test_other_classes_than_the_models_are_refused(shapes):
    with pytest.raises(ValueError, match=r"class_names=model\.class_names"):
        evaluate(tiny.detector(SSD, shapes), data.Dataset(shapes.samples, ("star", "circle", "x")))


def test_a_box_is_drawn_where_it_is():
    pixels = np.zeros((100, 100, 3), np.uint8)
    drawn = np.array(draw(pixels, found([[30, 40, 80, 90]], [0]), ["two\nlines"])).any(axis=2)
    assert drawn[90, 30:81].all() and drawn[40:91, 30].all() and drawn[40:91, 80].all()
    assert not drawn[45:85, 35:75].any() and not drawn[92:].any() and not pixels.any()

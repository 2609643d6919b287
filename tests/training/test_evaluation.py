import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detops import data
from detops.boxes import Detections
from detops.models import SSD
from detops.training import Found, MeanAveragePrecision, draw, evaluate, plots
from detops.training.evaluation import score
from tests.cases.vectors import DATA
from tests.data.writers import image, write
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
    columns = ("map", "map50", "map75", "boxes", "precision", "recall", "threshold")
    assert {name: [row[x] for x in columns] for name, row in scores["classes"].items()} == {
        "a": pytest.approx([0.5, 0.5, 0.5, 1, 0.5, 1, 0.75 / 2]),
        "b": pytest.approx([0.3, 1, 0, 1, 1, 1, 0.6 / 2]),
        "unseen": [None, None, None, 0, None, None, None],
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


def test_a_dense_scene_is_scored_whole():
    boxes = [[x, y, x + 3, y + 3] for x in range(0, 100, 4) for y in range(0, 40, 4)]
    assert scored(tiny.sample(boxes, [0] * 250), found(boxes, [0] * 250))["map"] == 1


def test_the_threshold_has_the_best_f1():
    detections = found([A, B, ELSEWHERE, ELSEWHERE], [0] * 4)  # scores 0.9, 0.8, 0.7 and 0.6
    row = scored(tiny.sample([A, B, [50, 0, 60, 10]], [0] * 3), detections)["classes"]["a"]
    assert [row[x] for x in ("threshold", "precision", "recall")] == pytest.approx([0.75, 1, 2 / 3])


def test_confusions_are_counted():
    dataset = data.Dataset((tiny.sample([A, B], [0, 1]),), ("a", "b"))
    pairs = plots.confusions([found([A, ELSEWHERE], [1, 0])], dataset)
    assert pairs == {(0, 1): 1, (1, plots.BACKGROUND): 1, (plots.BACKGROUND, 0): 1}


class FindsOneBox(keras.Model):
    def call(self, images):
        row = Detections([[0.0, 0, 10, 6.25]], [0.9], [0], 1)
        return Detections(*(tf.repeat([x], tf.shape(images)[0], 0) for x in row))


@pytest.mark.parametrize("form", ["dataset", "dense", "ragged"])
def test_the_callback_scores_any_model_in_fit(form, tmp_path):
    write(tmp_path, {"a.png": image((20, 20)), "a.txt": "0 .25 .25 .5 .5"})
    images = data.read(tmp_path)
    if form != "dataset":
        images = list(data.batches(images, (20, 20), 1))
    if form == "ragged":
        truth = tf.nest.map_structure(tf.RaggedTensor.from_tensor, images[0]["bounding_boxes"])
        images = [(images[0]["images"], truth)]
    fitted = keras.Sequential([keras.layers.Dense(1)])
    fitted.compile("sgd", "mse")
    callbacks = [MeanAveragePrecision(images, FindsOneBox())]
    logs = fitted.fit(np.ones((1, 1)), np.ones(1), callbacks=callbacks, verbose=0).history
    assert [logs[f"val_{x}"] for x in ("map", "map50", "map75")] == [[pytest.approx(0.3)], [1], [0]]


def test_the_callback_follows_the_detector_that_is_fitted(shapes):
    model, batches = tiny.detector(SSD, shapes), data.batches(shapes, tiny.SIZE, 3)
    model.compile(keras.optimizers.Adam(0.01))
    callbacks = [MeanAveragePrecision(shapes)]
    scores = model.fit(batches, epochs=6, shuffle=False, callbacks=callbacks, verbose=0).history
    assert scores["val_map"][0] != scores["val_map"][-1] == evaluate(model, shapes)["map"]


def test_other_classes_than_the_models_are_refused(shapes):
    with pytest.raises(ValueError, match=r"class_names=model\.class_names"):
        evaluate(tiny.detector(SSD, shapes), data.Dataset(shapes.samples, ("star", "circle", "x")))


def test_a_box_is_drawn_where_it_is():
    pixels = np.zeros((100, 100, 3), np.uint8)
    drawn = np.array(draw(pixels, found([[30, 40, 80, 90]], [0]), ["two\nlines"])).any(axis=2)
    assert drawn[90, 30:81].all() and drawn[40:91, 30].all() and drawn[40:91, 80].all()
    assert not drawn[45:85, 35:75].any() and not drawn[92:].any() and not pixels.any()

"""Precision and recall by COCO's rules. Unlike pycocotools's, the cost follows the boxes alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from detops.training.found import Found

IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
HIT, FALSE_ALARM, IGNORED = 1, 0, -1

_DETECTIONS_AT_ONCE = 512


class Truth(NamedTuple):
    """An image's true boxes, as in a `Sample`."""

    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray


class Curve(NamedTuple):
    """How well a class is found. The last three hold at an IoU of 0.5, where F1 is highest."""

    precisions: np.ndarray  # at each of IOUS and RECALLS
    threshold: float | None  # None if nothing is found
    precision: float
    recall: float


def class_curves(images: Iterable[tuple[Truth, Found]]) -> dict[int, Curve]:
    """Returns the curve of each label that has a box which must be found."""
    wanted: Counter[int] = Counter()
    columns = []
    for truth, found in images:
        wanted.update(truth.labels[~(truth.crowd | truth.difficult)].tolist())
        found = found.take(np.argsort(-found.scores, kind="stable"))
        columns.append((found.labels, found.scores, _outcomes(truth, found)))
    labels, scores, outcomes = map(np.concatenate, zip(*columns, strict=True))
    order = np.lexsort((-scores, labels))
    bounds = np.searchsorted(labels[order], [(label, label + 1) for label in wanted])
    return {
        label: _curve(scores[order[start:end]], outcomes[order[start:end]], count)
        for (label, count), (start, end) in zip(wanted.items(), bounds, strict=True)
    }


def overlapping(truth: Truth, found: Found) -> Iterator[tuple[int, int, float]]:
    """Yields each detection and true box whose IoU is at least 0.5, in that order, and the IoU."""
    for start in range(0, len(found.boxes) if len(truth.boxes) else 0, _DETECTIONS_AT_ONCE):
        boxes = found.boxes[start : start + _DETECTIONS_AT_ONCE]
        ious = coco_mask.iou(_as_xywh(boxes), _as_xywh(truth.boxes), truth.crowd.tolist())
        rows, cols = np.nonzero(ious >= IOUS[0])
        yield from zip(
            (start + rows).tolist(), cols.tolist(), ious[rows, cols].tolist(), strict=True
        )


def _as_xywh(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _outcomes(truth: Truth, found: Found) -> np.ndarray:
    """Returns `(detections, IOUS)`. Each takes the best free box, a required one first."""
    required, crowd = (~(truth.crowd | truth.difficult)).tolist(), truth.crowd.tolist()
    candidates = defaultdict(list)
    for row, col, iou in overlapping(truth, found):
        if found.labels[row] == truth.labels[col]:
            candidates[row].append((required[col], iou, col))
    outcomes = np.full((len(found.labels), len(IOUS)), FALSE_ALARM, np.int8)
    for step, least in enumerate(IOUS.tolist()):
        taken: set[int] = set()
        for row, options in candidates.items():
            if free := [x for x in options if x[1] >= least and (crowd[x[2]] or x[2] not in taken)]:
                is_required, _, col = max(free)
                taken.add(col)
                outcomes[row, step] = HIT if is_required else IGNORED
    return outcomes


def _curve(scores: np.ndarray, outcomes: np.ndarray, wanted: int) -> Curve:
    """Takes a class's detections from the best."""
    hits, alarms = (np.cumsum(kind == outcomes.T, axis=1) for kind in (HIT, FALSE_ALARM))
    recall, precision = hits / wanted, hits / np.maximum(hits + alarms, 1)
    at_best = np.maximum.accumulate(np.pad(precision, [(0, 0), (0, 1)])[:, ::-1], axis=1)[:, ::-1]
    precisions = np.array(
        [x[np.searchsorted(y, RECALLS)] for x, y in zip(at_best, recall, strict=True)]
    )
    if not hits[0].any():
        return Curve(precisions, None, 0.0, 0.0)
    following = np.append(scores[1:], 0)
    f1 = 2 * hits[0] / (hits[0] + alarms[0] + wanted)
    last = np.argmax(np.where(scores > following, f1, -1))
    # Halfway to the next score, since other images will not score exactly as these did.
    threshold = float(scores[last] + following[last]) / 2
    return Curve(precisions, threshold, float(precision[0, last]), float(recall[0, last]))

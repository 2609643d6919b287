"""The box functions in NumPy, one box at a time."""

import itertools
import math

import numpy as np

from tests.references import softmax
from tests.references.matching import nms


def random_boxes(rng, *shape):
    near = rng.uniform(-10, 50, (*shape, 2))
    return np.concatenate([near, near + rng.uniform(1, 40, near.shape)], -1).astype(np.float32)


def anchors(grid_size, stride, sizes, ratios, offset):
    result = []
    for row, col, size, ratio in itertools.product(*map(range, grid_size), sizes, ratios):
        y, x = (row + offset[0]) * stride[0], (col + offset[1]) * stride[1]
        height, width = size[0] / math.sqrt(ratio), size[1] * math.sqrt(ratio)
        result.append([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    return np.reshape(result, (-1, 4))


def decode(anchor, delta, image_size):
    x1, y1, x2, y2 = anchor.astype(np.float64)
    dx, dy, dw, dh = delta * [0.1, 0.1, 0.2, 0.2]
    x, y = (x1 + x2) / 2 + dx * (x2 - x1), (y1 + y2) / 2 + dy * (y2 - y1)
    width, height = (x2 - x1) * math.exp(dw), (y2 - y1) * math.exp(dh)
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return np.clip(box, 0, np.tile(image_size[::-1], 2))


def _select(candidates, min_size, max_candidates, max_outputs, **thresholds):
    """From one image's `(box, score, label)` to its padded boxes, scores, labels and count."""
    usable = [c for c in candidates if (side := min(c[0][2:] - c[0][:2])) > 0 and side >= min_size]
    best = sorted(usable, key=lambda candidate: -candidate[1])[:max_candidates]
    # Index -1 reads this padding row.
    boxes, scores, labels = map(np.array, zip(*best, (np.zeros(4), 0.0, -1), strict=True))
    (kept,), (count,) = nms(
        boxes[None, :-1], scores[None, :-1], max_outputs, labels=labels[None, :-1], **thresholds
    )
    return boxes[kept], scores[kept], labels[kept], count


def _select_all(anchors, deltas, scores, image_size, min_size=0, **options):
    images = []
    for image_deltas, image_scores, size in zip(deltas, scores, image_size, strict=True):
        candidates = [
            (decode(anchor, delta, size), score, label)
            for anchor, delta, per_class in zip(anchors, image_deltas, image_scores, strict=True)
            for label, score in enumerate(per_class)
        ]
        images.append(_select(candidates, min_size, **options))
    return [np.stack(field) for field in zip(*images, strict=True)]


def decode_detections(anchors, deltas, logits, image_size, **options):
    return _select_all(anchors, deltas, softmax(logits)[..., 1:], image_size, **options)


def generate_proposals(anchors, deltas, scores, image_size, **options):
    boxes, scores, _, counts = _select_all(
        anchors, deltas, scores[..., None], image_size, **options
    )
    return boxes, scores, counts

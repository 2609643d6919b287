"""The box functions in NumPy, one box at a time."""

import itertools
import math

import numpy as np

from tests.references import softmax
from tests.references.matching import Targets, box_iou, nms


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


def encode(anchor, box):
    anchor, box = anchor.astype(np.float64), box.astype(np.float64)
    anchor_size, size = anchor[2:] - anchor[:2], box[2:] - box[:2]
    shift = (box[:2] + size / 2 - anchor[:2] - anchor_size / 2) / anchor_size
    return np.concatenate([shift / 0.1, np.log(size / anchor_size) / 0.2])


def _best(candidates, min_size, max_candidates):
    usable = [c for c in candidates if (side := min(c[0][2:] - c[0][:2])) > 0 and side >= min_size]
    return sorted(usable, key=lambda candidate: -candidate[1])[:max_candidates]


def _suppress(candidates, **thresholds):
    if not candidates:
        return []
    boxes, scores, labels = (np.array([field]) for field in zip(*candidates, strict=True))
    (kept,), (count,) = nms(boxes, scores, len(candidates), labels=labels, **thresholds)
    return [candidates[index] for index in kept[:count]]


def _suppress_softly(candidates, sigma, score_threshold):
    kept = []
    while candidates := [c for c in candidates if c[1] > score_threshold]:
        best, _, best_label = candidates[index := np.argmax([c[1] for c in candidates])]
        kept.append(candidates.pop(index))
        for index, (box, score, label) in enumerate(candidates):
            if label == best_label:
                iou = box_iou([best], [box]).item()
                candidates[index] = box, score * math.exp(-(iou**2) / sigma), label
    return kept


def _padded(images, max_outputs):
    """From each image's `(box, score, label)` rows to boxes, scores, labels and counts."""
    padding = [(np.zeros(4), 0.0, -1)] * max_outputs
    fields = [
        np.array([[row[field] for row in (rows + padding)[:max_outputs]] for rows in images])
        for field in range(3)
    ]
    return *fields, np.array([min(len(rows), max_outputs) for rows in images])


def decode_detections(
    anchors, deltas, logits, image_size, max_outputs, max_candidates, activation="softmax",
    suppression="hard", **options,
):  # fmt: skip
    scores = softmax(logits)[..., 1:] if activation == "softmax" else 1 / (1 + np.exp(-logits))
    if deltas.ndim == 3:
        deltas = np.broadcast_to(deltas[:, :, None], (*scores.shape, 4))
    suppress = _suppress if suppression == "hard" else _suppress_softly
    images = []
    for image, size in enumerate(image_size):
        candidates = [
            (decode(anchors[row], deltas[image, row, label], size), score, label)
            for (row, label), score in np.ndenumerate(scores[image])
        ]
        images.append(suppress(_best(candidates, 0, max_candidates), **options))
    return _padded(images, max_outputs)


def generate_proposals(
    anchors, deltas, scores, image_size, max_outputs, max_candidates, min_size, iou_threshold,
    anchors_per_level=None,
):  # fmt: skip
    levels = np.split(np.arange(len(anchors)), np.cumsum(anchors_per_level or [len(anchors)])[:-1])
    images = []
    for image, size in enumerate(image_size):
        kept = []
        for rows in levels:
            level = [
                (decode(anchors[x], deltas[image, x], size), scores[image, x], 0) for x in rows
            ]
            kept += _suppress(_best(level, min_size, max_candidates), iou_threshold=iou_threshold)
        images.append(sorted(kept, key=lambda proposal: -proposal[1]))
    boxes, scores, _, counts = _padded(images, max_outputs)
    return boxes, scores, counts


def match_boxes(anchors, boxes, labels, positive_threshold, negative_threshold, allow_low_quality):
    shape = anchors.shape[:2]
    out = Targets(
        np.zeros((*shape, 4)),
        np.zeros(shape),
        np.full(shape, -1),
        np.zeros(shape),
        np.full(shape, -1),
    )
    for image, row in np.ndindex(shape):
        anchor = anchors[image, row]
        if min(anchor[2:] - anchor[:2]) <= 0:
            continue
        table = box_iou(anchors[image], boxes[image]) * (labels[image] >= 0)
        best = table[row].max(initial=0)
        is_best_anchor = ((table[row] == table.max(0)) & (table[row] > 0)).any()
        if (best > 0 and best >= positive_threshold) or (allow_low_quality and is_best_anchor):
            truth = out.matches[image, row] = table[row].argmax()
            out.boxes[image, row] = encode(anchor, boxes[image, truth])
            out.labels[image, row] = labels[image, truth] + 1
            out.box_weights[image, row] = out.label_weights[image, row] = 1
        elif best < negative_threshold:
            out.labels[image, row], out.label_weights[image, row] = 0, 1
    return out


def generalized_iou(first, second):
    first, second = np.float64(first), np.float64(second)
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    union = (first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - shared
    hull = (np.maximum(first[2:], second[2:]) - np.minimum(first[:2], second[:2])).prod()
    return shared / union - (hull - union) / hull


def centred(boxes):
    return np.concatenate(
        [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1
    )


def matching_cost(
    predicted, logits, box, label, class_cost="softmax", class_weight=1, l1_weight=5, giou_weight=2,
    alpha=0.25, gamma=2,
):  # fmt: skip
    """Of one query and one truth."""
    if class_cost == "softmax":
        class_term = -softmax(np.float64(logits))[label]
    else:
        p = 1 / (1 + math.exp(-logits[label]))
        class_term = -alpha * (1 - p) ** gamma * math.log(p)
        class_term += (1 - alpha) * p**gamma * math.log(1 - p)
    l1 = np.abs(centred(predicted) - centred(box)).sum()
    return (
        class_weight * class_term + l1_weight * l1 - giou_weight * generalized_iou(predicted, box)
    )


def paste_mask(mask, box, image_size):
    x1, y1, x2, y2 = np.float64(box)
    pasted = np.zeros(image_size)
    for row, col in np.ndindex(image_size):
        y = (row + 0.5 - y1) / (y2 - y1) * mask.shape[0] - 0.5
        x = (col + 0.5 - x1) / (x2 - x1) * mask.shape[1] - 0.5
        for i, j in itertools.product(*([math.floor(v), math.floor(v) + 1] for v in (y, x))):
            if 0 <= i < mask.shape[0] and 0 <= j < mask.shape[1]:
                pasted[row, col] += (1 - abs(y - i)) * (1 - abs(x - j)) * mask[i, j]
    return pasted

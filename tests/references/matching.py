"""Target assignment and non-maximum suppression, on the full table of overlaps."""

from typing import NamedTuple

import numpy as np


class Targets(NamedTuple):
    boxes: np.ndarray
    box_weights: np.ndarray
    labels: np.ndarray
    label_weights: np.ndarray
    matches: np.ndarray


def box_iou(first, second):
    """`[N, 4]` and `[M, 4]` to `[N, M]`, in float32."""
    a, b = np.asarray(first, np.float32)[:, None], np.asarray(second, np.float32)[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    overlap = sides.clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap
    return np.divide(overlap, union, out=np.zeros_like(union), where=union > 0)


def _match(iou, overlap_threshold):
    """The truth of each anchor, or -1, from `[anchors, truths]` overlaps."""
    matches = np.full(len(iou), -1)
    if iou.size == 0:
        return matches
    free = iou.copy()
    while free.max() > np.float32(1e-6):
        anchor, truth = np.unravel_index(free.argmax(), free.shape)
        matches[anchor] = truth
        free[anchor, :] = free[:, truth] = 0
    if overlap_threshold > 0:
        close = (matches < 0) & (iou.max(1) > np.float32(overlap_threshold))
        matches[close] = iou.argmax(1)[close]
    return matches


def _hardest_first(logits):
    """Anchors by ascending probability of background, NaN first."""
    logits = logits.astype(np.float64)
    # The log-odds order as the probability does, and do not saturate.
    with np.errstate(invalid="ignore"):
        odds = logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1)
    return np.argsort(np.where(np.isnan(odds), -np.inf, odds), kind="stable")


def _encode(truths, anchors, variances):
    truths, anchors = truths.astype(np.float64), anchors.astype(np.float64)
    size = anchors[:, 2:] - anchors[:, :2]
    shift = (truths[:, :2] + truths[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    return np.hstack([shift / size, np.log((truths[:, 2:] - truths[:, :2]) / size)]) / variances


def multibox_target(
    anchors,
    boxes,
    labels,
    logits=None,
    *,
    overlap_threshold=0.5,
    negative_mining_ratio=None,
    negative_mining_thresh=0.5,
    minimum_negative_samples=0,
    ignore_label=-1,
    variances=(0.1, 0.1, 0.2, 0.2),
    padded_anchors=True,
):
    shape = len(boxes), anchors.shape[-2]
    anchors = np.broadcast_to(anchors, (*shape, 4))
    encoded, classes, matches = np.zeros((*shape, 4)), np.zeros(shape, int), np.zeros(shape, int)
    counted = np.ones(shape, bool)
    for image in range(len(boxes)):
        iou = np.where(labels[image] >= 0, box_iou(anchors[image], boxes[image]), np.float32(0))
        matches[image] = _match(iou, overlap_threshold)
        positive = matches[image] >= 0
        truths = matches[image, positive]
        encoded[image, positive] = _encode(
            boxes[image, truths], anchors[image, positive], variances
        )
        classes[image, positive] = labels[image, truths] + 1
        if padded_anchors:
            counted[image] = anchors[image].any(-1)
        if negative_mining_ratio is not None:
            candidate = counted[image] & ~positive
            candidate &= iou.max(1, initial=0) < np.float32(negative_mining_thresh)
            wanted = int(np.float32(positive.sum()) * np.float32(negative_mining_ratio))
            order = _hardest_first(logits[image])
            counted[image] = positive
            counted[image, order[candidate[order]][: max(wanted, minimum_negative_samples)]] = True
    classes[~counted] = ignore_label
    return Targets(encoded, (matches >= 0) * 1.0, classes, counted * 1.0, matches)


def target_assign(encoded_boxes, labels, matches, negatives=None, *, background_label=0):
    boxes = np.zeros((*matches.shape, 4))
    classes = np.full(matches.shape, background_label)
    box_weights = (matches >= 0) * 1.0
    label_weights = box_weights.copy()
    image, anchor = np.nonzero(matches >= 0)
    boxes[image, anchor] = encoded_boxes[image, matches[image, anchor], anchor]
    classes[image, anchor] = labels[image, matches[image, anchor]]
    if negatives is not None:
        image, slot = np.nonzero(negatives >= 0)
        classes[image, negatives[image, slot]] = background_label
        label_weights[image, negatives[image, slot]] = 1
    return Targets(boxes, box_weights, classes, label_weights, matches)


def suppress(
    iou, boxes, scores, max_outputs, iou_threshold=0.5, score_threshold=-np.inf, labels=None
):
    """Greedy suppression, where `iou` gives the table of overlaps of two lists of boxes."""
    scores = scores.astype(np.float64)
    labels = np.zeros(scores.shape, int) if labels is None else labels
    indices = np.full((len(boxes), max_outputs), -1)
    for image, (box, score, label) in enumerate(zip(boxes, scores, labels, strict=True)):
        valid = (score > np.float32(score_threshold)) & np.isfinite(box).all(-1)
        waiting = np.flatnonzero(valid)[np.argsort(-score[valid], kind="stable")]
        for slot in range(max_outputs):
            if len(waiting) == 0:
                break
            best, waiting = waiting[0], waiting[1:]
            indices[image, slot] = best
            overlapping = iou(box[[best]], box[waiting])[0] > np.float32(iou_threshold)
            waiting = waiting[~(overlapping & (label[waiting] == label[best]))]
    return indices, (indices >= 0).sum(1)


def with_ordered_corners(boxes):
    return np.sort(boxes.reshape(*boxes.shape[:-1], 2, 2), axis=-2).reshape(boxes.shape)


def nms(boxes, scores, max_outputs, **options):
    return suppress(box_iou, with_ordered_corners(boxes), scores, max_outputs, **options)


def soft_nms(boxes, scores, max_outputs, *, sigma=0.5, score_threshold=0.001, labels=None):
    # Scores decay in their own precision, which decides whether two of them tie.
    scores = scores.astype(np.float64 if scores.dtype == np.float64 else np.float32)
    labels = np.zeros(scores.shape, int) if labels is None else labels
    boxes = with_ordered_corners(boxes)
    indices, kept = np.full((len(boxes), max_outputs), -1), np.zeros((len(boxes), max_outputs))
    for image, (box, score, label) in enumerate(zip(boxes, scores, labels, strict=True)):
        waiting = np.flatnonzero(np.isfinite(box).all(-1))
        for slot in range(max_outputs):
            waiting = waiting[score[waiting] > np.float32(score_threshold)]
            if len(waiting) == 0:
                break
            best = waiting[score[waiting].argmax()]
            indices[image, slot], kept[image, slot] = best, score[best]
            waiting = waiting[waiting != best]
            rivals = waiting[label[waiting] == label[best]]
            iou = box_iou(box[[best]], box[rivals])[0].astype(np.float64)
            score[rivals] *= np.exp(-(iou**2) / np.float32(sigma)).astype(score.dtype)
    return indices, kept, (indices >= 0).sum(1)

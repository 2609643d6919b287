"""The ops that stock TensorFlow has, or can express well, with static shapes for XLA."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import workloads as w
from benchmarks.contenders import (
    GRAPH,
    Case,
    Mode,
    image_of_each,
    padded_indices,
    padded_with_scores,
)
from benchmarks.contenders.tf_bilinear import weighted_samples
from benchmarks.contenders.tf_case import graph_case

Tensors = tuple[tf.Tensor, ...]


def versions() -> dict[str, str]:
    return {"tensorflow": tf.__version__}


def roi_bilinear_pool(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def crop(features: tf.Tensor, boxes: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        return tf.image.crop_and_resize(features, boxes, images, (w.BINS, w.BINS))

    rois = data["unit_rois"]
    layout = {"boxes": rois[:, [2, 1, 4, 3]], "images": rois[:, 0].astype(np.int32)}
    case = graph_case(crop, data | layout, _in_float32(mode))
    if "grad" not in data:
        return case

    def read(results: list[tf.Tensor]) -> list[np.ndarray]:
        # The backward pass has a race: its threads, each with its own boxes, add to the same cells
        # and lose updates. So what is checked is the same kernel given one box at a time.
        by_box = (array[:, None] for array in (data["grad"], layout["boxes"], layout["images"]))
        gradient = sum(
            tf.raw_ops.CropAndResizeGradImage(
                grads=grad, boxes=box, box_ind=image, image_size=results[1].shape, T=tf.float32
            )
            for grad, box, image in zip(*by_box, strict=True)
        )
        return [results[0].numpy(), np.asarray(gradient)]

    return Case(case.run, read)


def rotated_roi_align(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    _, height, width, channels = data["features"].shape
    side = w.BINS * w.ALIGN_SAMPLES
    fractions = ((np.arange(side, dtype=np.float32) + 0.5) / side - 0.5).reshape(w.BINS, -1)
    # Each bin's samples, as fractions of the box: (bins, samples).
    down, across = (
        x.reshape(w.BINS**2, -1)
        for x in np.broadcast_arrays(fractions[:, None, :, None], fractions[:, None])
    )

    def align(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        image, cx, cy, box_width, box_height, angle = tf.unstack(rois[..., None, None], axis=1)
        u, v, cos, sin = across * box_width, down * box_height, tf.cos(angle), tf.sin(angle)
        x = (cx + u * cos - v * sin) / w.ROTATED_STRIDE - 0.5
        y = (cy + u * sin + v * cos) / w.ROTATED_STRIDE - 0.5
        # ROI align repeats the border for a cell's width, and gives 0 past that.
        inside = (x >= -1) & (x <= width) & (y >= -1) & (y <= height)
        pooled = weighted_samples(
            tf.reshape(features, (-1, channels)),
            tf.cast(image, tf.int32) * (height * width),
            (height, width),
            (tf.clip_by_value(y, 0, height - 1), tf.clip_by_value(x, 0, width - 1)),
            tf.cast(inside, tf.float32) / w.ALIGN_SAMPLES**2,
            mode.xla,
        )
        return tf.reshape(pooled, (-1, w.BINS, w.BINS, channels))

    return graph_case(align, data, _in_float32(mode))


def deformable_attention(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    batch, cells, heads, channels = data["values"].shape
    levels = np.array(w.attention_levels(data), np.int32)
    sizes = levels[:, 0] * levels[:, 1]
    starts, heights, widths = np.repeat([sizes.cumsum() - sizes, *levels.T[:2]], levels[:, 2], 1)
    first = (np.arange(batch * heads).reshape(batch, 1, heads, 1) * cells + starts).astype(np.int32)

    def attend(values: tf.Tensor, locations: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        points = (*weights.shape[:3], -1)
        x, y = tf.unstack(tf.reshape(locations, (*points, 2)), axis=-1)
        attended = weighted_samples(
            tf.reshape(tf.transpose(values, (0, 2, 1, 3)), (-1, channels)),
            first,
            (heights, widths),
            (y * heights - 0.5, x * widths - 0.5),
            tf.reshape(weights, points),
            mode.xla,
        )
        return tf.reshape(attended, (batch, -1, heads * channels))

    return graph_case(attend, data, _in_float32(mode))


def nms(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
        if scores.ndim == 2:
            return list(map(suppress, tf.unstack(boxes), tf.unstack(scores)))
        return tf.image.non_max_suppression(boxes, scores, w.NMS_KEEP, w.NMS_IOU)

    case = graph_case(suppress, {name: x.squeeze() for name, x in data.items()}, _in_float32(mode))
    return Case(case.run, lambda kept: padded_indices(case.read(kept), data))


def soft_nms(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
        if scores.ndim == 2:
            return list(map(suppress, tf.unstack(boxes), tf.unstack(scores)))
        return tf.image.non_max_suppression_with_scores(
            boxes, scores, w.SOFT_NMS_KEEP, 1.0, w.SOFT_NMS_THRESHOLD, w.SOFT_NMS_SIGMA / 2
        )

    def read(results: list[tf.Tensor]) -> list[np.ndarray]:
        arrays = case.read(results)
        return padded_with_scores(arrays[::2], arrays[1::2], data)

    case = graph_case(suppress, {name: x.squeeze() for name, x in data.items()}, _in_float32(mode))
    return Case(case.run, read)


def target_assign(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def assign(
        encoded_boxes: tf.Tensor,
        labels: tf.Tensor,
        starts: tf.Tensor,
        matches: tf.Tensor,
        negatives: tf.Tensor,
    ) -> Tensors:
        num_anchors = matches.shape[1]
        matched = matches >= 0
        weights = tf.cast(matched, tf.float32)
        truths = starts + tf.maximum(matches, 0)
        # Unmatched anchors all read the first box, which stays in cache.
        rows = tf.where(matched, truths * num_anchors + tf.range(num_anchors), 0)
        boxes = tf.gather(tf.reshape(encoded_boxes, (-1, 4)), rows)
        classes = tf.where(matched, tf.gather(labels, truths), 0)
        count = negatives.shape[0]
        return (
            tf.where(matched[..., None], boxes, 0.0),
            weights,
            tf.tensor_scatter_nd_update(classes, negatives, tf.zeros(count, tf.int32)),
            tf.tensor_scatter_nd_update(weights, negatives, tf.ones(count)),
        )

    negatives = np.column_stack([image_of_each(data["negative_splits"]), data["negatives"]])
    layout = {"starts": data["box_splits"][:-1, None], "negatives": negatives}
    return graph_case(assign, data | {k: x.astype(np.int32) for k, x in layout.items()}, mode)


def multibox_target(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def match(
        anchors: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor
    ) -> Tensors:
        matches, best_iou, best_truth = _match(boxes, labels >= 0, anchors)
        matches = tf.where((matches < 0) & (best_iou > w.MATCH_IOU), best_truth, matches)
        positive = matches >= 0
        candidate = ~positive & (best_iou < w.MATCH_IOU)
        negative = _mine(tf.cast(logits, tf.float32), positive, candidate)

        truths = tf.maximum(matches, 0)
        encoded = _encode(tf.gather(boxes, truths, batch_dims=1), anchors)
        classes = tf.gather(labels, truths, batch_dims=1) + 1
        return (
            tf.where(positive[..., None], encoded, 0.0),
            tf.cast(positive, tf.float32),
            tf.where(positive, classes, tf.where(negative, 0, -1)),
            tf.cast(positive | negative, tf.float32),
        )

    return graph_case(match, data, mode)


def _in_float32(mode: Mode) -> Mode:
    """For the ops in `tf.image`, which refuse bfloat16, and for sums too long for it."""
    return replace(mode, bfloat16=False)


def _match(boxes: tf.Tensor, present: tf.Tensor, anchors: tf.Tensor) -> Tensors:
    """Each anchor's truth under greedy bipartite matching (or -1), its best IoU and best truth.

    In a step, one waiting truth of each image takes the best anchor that it can win, and that
    anchor's holder waits again. This ends in the greedy matching, skips the padding and builds no
    IoU matrix: several times faster than the textbook loop.
    """
    batch, num_truths = present.shape
    shape = (batch, anchors.shape[0])
    corners = tf.unstack(anchors, axis=-1)

    def step(*state: tf.Tensor) -> Tensors:
        waiting, held_iou, holder, best_iou, best_truth = state
        truth = tf.argmax(tf.cast(waiting, tf.int32), 1, tf.int32)[:, None]
        box = tf.gather(boxes, truth[:, 0], batch_dims=1)
        iou = _iou(tf.where(tf.reduce_any(waiting, 1, keepdims=True), box, 0.0), corners)
        bids = tf.where((iou > held_iou) | (iou == held_iou) & (truth < holder), iou, 0.0)
        anchor = tf.argmax(bids, 1, tf.int32)[:, None]
        won = tf.where(tf.gather(bids, anchor, batch_dims=1) > 0, anchor, -1) == tf.range(shape[1])
        loser = tf.reduce_max(tf.where(won, holder, -1), 1, keepdims=True)
        return (
            waiting & (tf.range(num_truths) != truth) | (tf.range(num_truths) == loser),
            tf.where(won, iou, held_iou),
            tf.where(won, truth, holder),
            tf.maximum(iou, best_iou),
            tf.where(iou > best_iou, truth, best_truth),
        )

    nobody = tf.fill(shape, -1)
    start = present, tf.fill(shape, 1e-6), nobody, tf.zeros(shape), nobody
    return tuple(tf.while_loop(lambda waiting, *_: tf.reduce_any(waiting), step, start)[2:])


def _iou(boxes: tf.Tensor, anchor_corners: list[tf.Tensor]) -> tf.Tensor:
    x1, y1, x2, y2 = tf.split(boxes, 4, axis=-1)
    left, top, right, bottom = anchor_corners
    shared = _area(
        tf.minimum(x2, right) - tf.maximum(x1, left), tf.minimum(y2, bottom) - tf.maximum(y1, top)
    )
    return shared / (_area(x2 - x1, y2 - y1) + _area(right - left, bottom - top) - shared)


def _area(width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    # Clamping last keeps XLA from fusing the product into a sum, which would break ties otherwise.
    return tf.nn.relu(tf.nn.relu(width) * height)


def _mine(logits: tf.Tensor, positive: tf.Tensor, candidate: tf.Tensor) -> tf.Tensor:
    """The candidates least sure of being background.

    Positive floats are ordered as their bits are, so bisecting on those finds each image's cut.
    That is several times faster than sorting.
    """
    quota = w.NEGATIVES_PER_POSITIVE * _count(positive)
    background = 1 / tf.reduce_sum(tf.exp(logits - logits[..., :1]), axis=-1)
    keys = tf.where(candidate, tf.bitcast(background, tf.int32), tf.int32.max)

    def try_bit(bit: tf.Tensor, cut: tf.Tensor) -> Tensors:
        return bit // 2, tf.where(_count(keys < cut + bit) <= quota, cut + bit, cut)

    _, cut = tf.while_loop(lambda bit, _: bit > 0, try_bit, (1 << 29, tf.zeros_like(quota)))
    below, tied = keys < cut, keys == cut
    return below | tied & (tf.cumsum(tf.cast(tied, tf.int32), axis=1) <= quota - _count(below))


def _count(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32), axis=1, keepdims=True)


def _encode(boxes: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    x1, y1, x2, y2 = tf.unstack(boxes, axis=-1)
    left, top, right, bottom = tf.unstack(anchors, axis=-1)
    width, height = right - left, bottom - top
    deltas = [
        ((x1 + x2) / 2 - (left + right) / 2) / width,
        ((y1 + y2) / 2 - (top + bottom) / 2) / height,
        tf.math.log((x2 - x1) / width),
        tf.math.log((y2 - y1) / height),
    ]
    return tf.stack([d / variance for d, variance in zip(deltas, w.VARIANCES, strict=True)], -1)

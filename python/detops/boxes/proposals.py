"""A region proposal network's last step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    indices,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
    with_rank,
)
from detops.boxes.coding import decode_boxes
from detops.boxes.selection import best_candidates, clip_boxes, is_usable, take
from detops.ops import nms
from detops.ops.targets import SSD_VARIANCES


class Proposals(NamedTuple):
    """Each image's proposals, best first, then padding.

    Attributes:
        boxes: `(batch, max_outputs, 4)`, padded with zeros; the ROI ops take it as `rois`.
        scores: `(batch, max_outputs)`, padded with zeros.
        counts: int32 `(batch,)`, the number of rows before the padding.
    """

    boxes: tf.Tensor
    scores: tf.Tensor
    counts: tf.Tensor


@op_function
def generate_proposals(
    anchors: TensorLike,
    deltas: TensorLike,
    scores: TensorLike,
    image_size: TensorLike,
    *,
    anchors_per_level: TensorLike | None = None,
    max_outputs: int = 300,
    max_candidates: int | None = 6000,
    min_size: float = 0.0,
    iou_threshold: float = 0.7,
    variances: Sequence[float] = SSD_VARIANCES,
) -> Proposals:
    """Picks the regions that a second stage should look at, as Faster R-CNN does.

    Boxes are decoded and clipped to the image. Those that are too small, have no area,
    are not finite or have a NaN score are dropped. The best of the rest go through
    non-maximum suppression; ties go to the lowest anchor. No gradient flows back.

    Args:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`.
        deltas: `(batch, num_anchors, 4)`, as `decode_boxes` takes them.
        scores: `(batch, num_anchors)` objectness. Only the order matters, so logits do.
        image_size: `(height, width)`, or `(batch, 2)` of them for a padded batch.
        anchors_per_level: For a feature pyramid whose levels are concatenated: how many anchors
            each has. Candidates are then chosen and suppressed level by level, and the best of
            all that remain are returned (Lin et al., 2017).
        max_outputs: Rows in the result.
        max_candidates: How many boxes per image, or per level, enter suppression; None for all.
        min_size: The least width and height of a proposal, in pixels.
        iou_threshold: A box suppresses those that it overlaps by more.
        variances: The four divisors that the deltas were encoded with.

    Returns:
        `Proposals(boxes, scores, counts)`.

    Example:

    >>> priors, deltas = [[-4, 0, 12, 8]], tf.zeros((1, 1, 4))
    >>> found = generate_proposals(priors, deltas, [[0.9]], (16, 16), max_outputs=2)
    >>> found.boxes.numpy().tolist(), found.counts.numpy().tolist()
    ([[[0.0, 0.0, 12.0, 8.0], [0.0, 0.0, 0.0, 0.0]]], [1])
    """
    refuse_autocast(anchors=anchors)
    deltas, scores, anchors = real_tensors(
        deltas=(deltas, "batch, num_anchors, 4"),
        scores=(scores, "batch, num_anchors"),
        anchors=(anchors, "[batch], num_anchors, 4"),
    )
    boxes = clip_boxes(decode_boxes(anchors, deltas, variances=variances), image_size)
    boxes, scores = tf.stop_gradient(boxes), tf.stop_gradient(scores)

    scores = with_rank("scores", scores, 2, "(batch, num_anchors)")
    boxes = with_rank("deltas", boxes, 3, "(batch, num_anchors, 4)")
    usable = is_usable(boxes, number_in("min_size", min_size, 0))
    if anchors_per_level is None:
        scores, candidates = best_candidates(scores, usable, max_candidates)
        levels = None
    else:
        sizes = _level_sizes(anchors_per_level, scores.shape[1])
        scores, candidates, levels = _best_of_each_level(scores, usable, sizes, max_candidates)
    boxes = take(boxes, candidates)
    kept, counts = nms(boxes, scores, max_outputs, iou_threshold=iou_threshold, labels=levels)
    return Proposals(take(boxes, kept), take(scores, kept), counts)


def _best_of_each_level(
    scores: tf.Tensor, usable: tf.Tensor, sizes: tf.Tensor, max_candidates: int | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the candidates' scores, anchors and levels, one level after another."""
    starts = tf.cumsum(sizes, exclusive=True)
    found = []
    scores = tf.where(usable, scores, tf.constant(-math.inf, scores.dtype))
    for level, level_scores in enumerate(tf.split(scores, sizes, 1)):
        best, within_level = best_candidates(level_scores, True, max_candidates)
        found.append((best, within_level + starts[level], tf.fill(tf.shape(best), level)))
    best, candidates, levels = (tf.concat(field, 1) for field in zip(*found, strict=True))
    return best, candidates, levels


def _level_sizes(value: TensorLike, num_anchors: int | None) -> tf.Tensor:
    sizes = indices("anchors_per_level", value)
    if sizes.shape.rank != 1 or not sizes.shape[0]:
        raise ArgumentValueError(
            f"`anchors_per_level` must be a list of one or more counts, but it is {value!r}."
        )
    known = tf.get_static_value(sizes)
    if known is not None and (np.any(known < 0) or num_anchors not in (None, known.sum())):
        raise ArgumentValueError(
            f"`anchors_per_level` must be counts that add up to num_anchors = {num_anchors}, "
            f"but it is {value!r}."
        )
    return sizes

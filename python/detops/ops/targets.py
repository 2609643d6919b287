"""Training targets for anchor-based detectors. No gradient flows through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentValueError, TensorLike, cheap, op_function, refuse_autocast
from detops.ops import ragged

SSD_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_VARIANCE_ATTRS = ("variance_x", "variance_y", "variance_width", "variance_height")


class Targets(NamedTuple):
    """What each anchor should predict, and whether that counts in the loss.

    Attributes:
        boxes: `(batch, anchors, 4)`: the matched truth's code, or zeros.
        box_weights: `(batch, anchors)`: 1 where matched, else 0.
        labels: Int32 `(batch, anchors)`.
        label_weights: `(batch, anchors)`: 1 for positives and negatives, 0 for ignored anchors.
        matches: Int32 `(batch, anchors)`: the truth's row within its image, or -1.
    """

    boxes: tf.Tensor
    box_weights: tf.Tensor
    labels: tf.Tensor
    label_weights: tf.Tensor
    matches: tf.Tensor


@op_function
def multibox_target(
    anchors: TensorLike,
    boxes: TensorLike,
    labels: TensorLike,
    logits: TensorLike | None = None,
    *,
    overlap_threshold: float = 0.5,
    negative_mining_ratio: float | None = None,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    ignore_label: int = -1,
    variances: Sequence[float] = SSD_VARIANCES,
    padded_anchors: bool = True,
) -> Targets:
    """Matches anchors to true boxes, mines hard negatives and encodes the boxes, as SSD does.

    Each truth first claims its best free anchor, greatest overlap first. Then every other anchor
    takes its best truth if that overlaps it enough. Ties go to the lowest anchor, then truth.

    Args:
        anchors: `(anchors, 4)` or `(batch, anchors, 4)`, each `(x1, y1, x2, y2)`.
        boxes: The truths, `(batch, truths, 4)`, dense or ragged, in the anchors' units.
        labels: Their classes from 0, `(batch, truths)`; -1 marks a padding row.
        logits: `(batch, anchors, 1 + classes)`, background first. Needed only for mining.
        overlap_threshold: The IoU above which any anchor matches; 0 leaves only the claims.
        negative_mining_ratio: Negatives to keep for each positive, those least sure of the
            background first. With None, every unmatched anchor is a negative.
        negative_mining_thresh: Only anchors whose best IoU is below this can be mined.
        minimum_negative_samples: The fewest negatives to mine in an image, if it has as many.
        ignore_label: The label of anchors that are neither matched nor mined.
        variances: What the codes of the centre's x and y, the width and the height are divided by.
        padded_anchors: Whether an anchor of four zeros is padding, as from `generate_proposals`. It
            is then ignored, and not trained as background.

    Returns:
        `Targets` whose labels are the class + 1, 0 for the background, or `ignore_label`. They are
        float64 if `anchors` or `boxes` is, and else float32.

    Example:

    >>> anchors = [[0.0, 0.0, 0.5, 1.0], [0.5, 0.0, 1.0, 1.0]]
    >>> multibox_target(anchors, [[[0.5, 0.1, 0.9, 1.0]]], [[2]]).labels.numpy().tolist()
    [[0, 3]]
    """
    refuse_autocast(anchors=anchors, boxes=boxes)
    anchors = arguments.coordinates("anchors", anchors)
    if anchors.shape.rank == 2:
        anchors = cheap.with_first_axis(anchors)
    anchors = arguments.with_rank("anchors", anchors, 3, "(anchors, 4) or (batch, anchors, 4)")
    boxes = arguments.with_row_shape(
        "boxes", arguments.rows("boxes", boxes, tf.float32), [4], "(batch, truths, 4)"
    )
    labels = arguments.index_rows("labels", labels, "(batch, truths)")
    boxes = arguments.with_rows_of("boxes", boxes, "labels", labels)
    dtype = tf.float64 if tf.float64 in (anchors.dtype, boxes.dtype) else tf.float32

    ratio = 0.0
    if negative_mining_ratio is not None:
        ratio = arguments.number("negative_mining_ratio", negative_mining_ratio)
    if ratio <= 0:
        refuse_mining_options(negative_mining_thresh, minimum_negative_samples)
    logits = _mining_logits(logits, ratio, dtype)
    working_type = arguments.real_type(logits.dtype)

    outputs = raw_op(
        "MultiBoxTarget",
        anchors=cheap.cast(anchors, working_type),
        boxes=cheap.cast(ragged.padded(boxes, 0), working_type),
        labels=ragged.padded(labels, -1),
        logits=logits,
        overlap_threshold=arguments.number("overlap_threshold", overlap_threshold),
        negative_mining_ratio=ratio,
        negative_mining_thresh=arguments.number("negative_mining_thresh", negative_mining_thresh),
        minimum_negative_samples=arguments.integer(
            "minimum_negative_samples", minimum_negative_samples
        ),
        ignore_label=arguments.integer("ignore_label", ignore_label),
        padded_anchors=arguments.flag("padded_anchors", padded_anchors),
        **dict(zip(_VARIANCE_ATTRS, arguments.variances(variances), strict=True)),
    )
    return Targets(*(cheap.cast(x, dtype) if x.dtype.is_floating else x for x in outputs))


def refuse_mining_options(negative_mining_thresh: float, minimum_negative_samples: int) -> None:
    arguments.refuse_unused(
        "without a `negative_mining_ratio`",
        negative_mining_thresh=(negative_mining_thresh, 0.5),
        minimum_negative_samples=(minimum_negative_samples, 0),
    )


def _mining_logits(logits: TensorLike | None, ratio: float, box_type: tf.DType) -> tf.Tensor:
    if not ratio > 0:
        return arguments.absent(3, box_type)
    if logits is None:
        raise ArgumentValueError(f"`negative_mining_ratio` is {ratio}, so `logits` is needed.")
    logits = arguments.floats("logits", logits)
    logits = arguments.with_rank("logits", logits, 3, "(batch, anchors, 1 + classes)")
    return cheap.cast(logits, tf.float64) if box_type == tf.float64 else logits


@op_function
def target_assign(
    encoded_boxes: TensorLike,
    labels: TensorLike,
    matches: TensorLike,
    negatives: TensorLike | None = None,
    *,
    background_label: int = 0,
) -> Targets:
    """Gathers each anchor's targets, given matches and negatives that were chosen elsewhere.

    Args:
        encoded_boxes: `(batch, truths, anchors, 4)`, dense or ragged: each truth's code relative to
            each anchor.
        labels: `(batch, truths)`, dense or ragged. They are passed on as they are; -1 marks a
            padding row, which no anchor may be matched to.
        matches: `(batch, anchors)`: the row of each anchor's truth within its image, or -1.
        negatives: `(batch, count)`, ragged or padded with -1: anchors to train as background. A
            matched anchor that is listed here loses its label but keeps its box.
        background_label: The label of anchors that are unmatched or negative.

    Returns:
        `Targets`; float64 if `encoded_boxes` is, and else float32.

    Example:

    >>> targets = target_assign(tf.zeros((1, 1, 3, 4)), [[7]], [[-1, 0, -1]], negatives=[[2]])
    >>> targets.labels.numpy().tolist(), targets.label_weights.numpy().tolist()
    ([[0, 7, 0]], [[0.0, 1.0, 1.0]])
    """
    encoded_boxes = arguments.with_row_shape(
        "encoded_boxes",
        arguments.rows("encoded_boxes", encoded_boxes, tf.float32),
        [None, None],
        "(batch, truths, anchors, 4)",
    )
    labels = arguments.index_rows("labels", labels, "(batch, truths)")
    encoded_boxes = arguments.with_rows_of("encoded_boxes", encoded_boxes, "labels", labels)
    matches = arguments.indices("matches", matches)
    matches = arguments.with_rank("matches", matches, 2, "(batch, anchors)")
    if negatives is None:
        negatives = cheap.fill([arguments.sizes(matches)[0], 0], 0, tf.int32)

    codes, box_splits = ragged.stacked(encoded_boxes)
    negatives, negative_splits = ragged.stacked(
        arguments.index_rows("negatives", negatives, "(batch, count)")
    )
    outputs = raw_op(
        "TargetAssign",
        encoded_boxes=arguments.coordinates("encoded_boxes", codes),
        labels=ragged.stacked(labels)[0],
        box_splits=box_splits,
        matches=matches,
        negatives=negatives,
        negative_splits=negative_splits,
        background_label=arguments.integer("background_label", background_label),
    )
    return Targets._make([*outputs, matches])


tf.no_gradient("DetopsMultiBoxTarget")
tf.no_gradient("DetopsTargetAssign")

"""The cost of each pair of a query and a truth, for DETR's one-to-one matching."""

import math
from typing import NamedTuple

import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    choice,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
    refuse_unused,
    with_rank,
)
from detops.boxes.geometry import centres, sides
from detops.boxes.overlap import generalized_box_iou
from detops.boxes.truths import invalid_truths, padded_truths, refused

CLASS_COSTS = ("softmax", "focal")
BOX_FORMATS = ("xyxy", "center_xywh")


class MatchingCosts(NamedTuple):
    """The arguments of `linear_assignment`.

    Attributes:
        costs: `(batch, queries, truths)`.
        counts: int32 `(batch,)`, the number of columns up to the last real truth.
    """

    costs: tf.Tensor
    counts: tf.Tensor


@op_function
def detr_matching_cost(
    predicted: TensorLike,
    logits: TensorLike,
    boxes: TensorLike,
    labels: TensorLike,
    *,
    box_format: str = "xyxy",
    class_cost: str = "softmax",
    class_weight: float = 1.0,
    l1_weight: float = 5.0,
    giou_weight: float = 2.0,
    alpha: float = 0.25,
    gamma: float = 2.0,
) -> MatchingCosts:
    """Computes what it costs to match each query with each truth (Carion et al., 2020).

    The cost is a weighted sum of a class term, the L1 distance between the boxes' centres and
    sizes, and minus their generalised IoU. The default weights are DETR's, for coordinates that
    are fractions of the image. No gradient flows back.

    A padding column costs more than any real one of its image, so it never changes which queries
    the truths get. If it lies before a real truth, a spare query is matched to it: that query's
    label, once gathered, is -1.

    A label below -1 or past the last column, or a real truth that is not finite, raises
    InvalidArgumentError. Under XLA, where nothing can raise, a label past the last column counts as
    padding, and the others give a column of NaN.

    Args:
        predicted: The queries' boxes, `(batch, queries, 4)`.
        logits: `(batch, queries, columns)`. A column for "no object" goes last, as in DETR.
        boxes: The truths, `(batch, truths, 4)`, dense or ragged.
        labels: Their columns of `logits`, `(batch, truths)`; -1 marks a padding row.
        box_format: Of `predicted` and `boxes`: "xyxy", or "center_xywh" as DETR's heads give.
        class_cost: "softmax" is minus the label's probability, as in DETR. "focal" is the label's
            sigmoid focal loss as a positive minus that as a negative, as in Deformable DETR.
        class_weight: The factor on the class term.
        l1_weight: The factor on the L1 distance.
        giou_weight: The factor on the generalised IoU.
        alpha: For "focal": the weight of a positive; a negative has `1 - alpha`.
        gamma: For "focal": the exponent.

    Returns:
        `MatchingCosts(costs, counts)`, to pass on as `linear_assignment(*costs)`.

    Example:

    >>> predicted, logits = [[[0, 0, 1, 1], [0, 0, 0.5, 1]]], tf.zeros((1, 2, 2))
    >>> costs, counts = detr_matching_cost(predicted, logits, [[[0, 0, 1, 1]]], [[0]])
    >>> costs.numpy().tolist(), counts.numpy().tolist()
    ([[[-2.5], [2.25]]], [1])
    """
    choice("box_format", box_format, BOX_FORMATS)
    if choice("class_cost", class_cost, CLASS_COSTS) == "softmax":
        refuse_unused('unless `class_cost` is "focal"', alpha=(alpha, 0.25), gamma=(gamma, 2.0))
    refuse_autocast(boxes=boxes)
    boxes, labels = padded_truths(boxes, labels)
    predicted, logits, boxes = map(
        tf.stop_gradient,
        real_tensors(
            predicted=(predicted, "batch, queries, 4"),
            logits=(logits, "batch, queries, columns"),
            boxes=(boxes, "batch, truths, 4"),
        ),
    )
    logits = with_rank("logits", logits, 3, "(batch, queries, columns)")
    invalid = invalid_truths("detr_matching_cost", boxes, labels)
    labels = _known_labels(labels, logits)

    if box_format == "center_xywh":
        predicted, boxes = _corners(predicted), _corners(boxes)
    if class_cost == "softmax":
        class_costs = -_of_labels(tf.nn.softmax(logits), labels)
    else:
        class_costs = _focal_costs(_of_labels(logits, labels), alpha, gamma)
    costs = (
        number_in("class_weight", class_weight, 0) * class_costs
        + number_in("l1_weight", l1_weight, 0) * _l1_distances(predicted, boxes)
        - number_in("giou_weight", giou_weight, 0) * generalized_box_iou(predicted, boxes)
    )
    costs = tf.where(invalid[:, None], tf.constant(math.nan, costs.dtype), costs)
    return _with_padding(costs, real=(labels >= 0) | invalid)


def _known_labels(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    if logits.shape[-1] == 0:
        raise ArgumentValueError(
            f"`logits` needs a column per class, but its shape is {logits.shape}."
        )
    columns = tf.shape(logits)[-1]
    unknown = refused(
        labels >= columns,
        lambda image, row: [
            "detr_matching_cost: `labels` must be below the ", columns, " columns of `logits`, "
            "but row ", row, " of image ", image, " is ", labels[image, row], ".",
        ],
    )  # fmt: skip
    return tf.where(unknown, -1, labels)


def _of_labels(per_class: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """From `(batch, queries, columns)` to `(batch, queries, truths)`."""
    return tf.gather(per_class, tf.maximum(labels, 0), axis=2, batch_dims=1)


def _focal_costs(logits: tf.Tensor, alpha: float, gamma: float) -> tf.Tensor:
    alpha, gamma = number_in("alpha", alpha, 0, 1), number_in("gamma", gamma, 0)
    as_positive = alpha * tf.sigmoid(-logits) ** gamma * tf.nn.softplus(-logits)
    as_negative = (1 - alpha) * tf.sigmoid(logits) ** gamma * tf.nn.softplus(logits)
    return as_positive - as_negative


def _corners(centred: tf.Tensor) -> tf.Tensor:
    centre, half_size = centred[..., :2], centred[..., 2:] / 2
    return tf.concat([centre - half_size, centre + half_size], -1)


def _l1_distances(predicted: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    # One coordinate at a time, since TensorFlow is slow to broadcast over a last axis of four.
    first, second = (
        tf.unstack(tf.concat([centres(x), sides(x)], -1), 4, -1) for x in (predicted, boxes)
    )
    return sum(tf.abs(a[:, :, None] - b[:, None]) for a, b in zip(first, second, strict=True))


def _with_padding(costs: tf.Tensor, real: tf.Tensor) -> MatchingCosts:
    """A constant column that is dearer than the rest takes only queries that no truth wants."""
    finite = tf.where(real[:, None] & tf.math.is_finite(costs), tf.abs(costs), 0)
    dearest = tf.reduce_max(finite, [1, 2], keepdims=True)
    ends = tf.where(real, tf.range(tf.shape(real)[1]) + 1, 0)
    counts = tf.maximum(tf.reduce_max(ends, 1), 0)
    return MatchingCosts(tf.where(real[:, None], costs, 2 * dearest + 1), counts)

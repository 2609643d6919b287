"""Losses for detection heads: SSD's, the IoU family, and the focal loss."""

import math

import tensorflow as tf

from detops.arguments import (
    ArgumentTypeError,
    TensorLike,
    choice,
    coordinates,
    flag,
    indices,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
)
from detops.boxes.geometry import centres, sides
from detops.boxes.overlap import area, intersection_and_union, ratio
from detops.ops import Targets

NORMALIZATIONS = ("positives", "labels")
IOU_KINDS = ("iou", "giou", "diou", "ciou")


@op_function
def multibox_loss(
    targets: Targets,
    deltas: TensorLike,
    logits: TensorLike,
    *,
    box_weight: float = 1.0,
    huber_delta: float = 1.0,
    normalize: str = "positives",
    per_anchor: bool = False,
) -> tf.Tensor:
    """Sums softmax cross-entropy on the labels and smooth L1 on the boxes, as SSD does.

    A prediction whose weight in `targets` is 0 has no effect, whatever its value and its
    label. Under `tf.distribute` the replicas share their counts, so that the mean of
    their losses is the loss of the whole batch.

    Args:
        targets: What `multibox_target` or `target_assign` returned. Its labels are
            columns of `logits`.
        deltas: Predicted `(batch, num_anchors, 4)`, encoded like `targets.boxes`.
        logits: Predicted `(batch, num_anchors, 1 + num_classes)`.
        box_weight: The factor on the box term.
        huber_delta: The error at which the box term turns from quadratic to linear with
            slope 1. With 0 it is plain L1.
        normalize: What the sum is divided by: the batch's number of `"positives"`, as in
            SSD, or of `"labels"` that count, as in Faster R-CNN. Never by less than 1.
        per_anchor: Return each anchor's share of the loss, to mine hard examples with.

    Returns:
        A scalar, or `(batch, num_anchors)` shares that sum to it. It is float32, or
        float64 if an input is.

    Example:

    >>> import detops
    >>> targets = detops.multibox_target([[0, 0, 1, 1]], [[[0, 0, 1, 1]]], [[0]])
    >>> loss = multibox_loss(targets, deltas=[[[3, 0, 0, 0]]], logits=[[[0, 0]]])
    >>> round(float(loss), 3)  # 2.5 for the box and log(2) for the label
    3.193
    """
    box_weight = number_in("box_weight", box_weight, 0)
    huber_delta = number_in("huber_delta", huber_delta, 0)
    choice("normalize", normalize, NORMALIZATIONS)
    if not isinstance(targets, tuple | list) or len(targets) != len(Targets._fields):
        raise ArgumentTypeError(f"`targets` must be a Targets, but it is {targets!r}.")
    # Keras hands a saved model's named tuples back as plain ones.
    targets = Targets(*targets)
    boxes, deltas, logits = real_tensors(
        targets=(targets.boxes, "batch, num_anchors, 4"),
        deltas=(deltas, "batch, num_anchors, 4"),
        logits=(logits, "batch, num_anchors, 1 + num_classes"),
    )
    labels = indices("targets.labels", targets.labels)
    box_weights = coordinates("targets.box_weights", targets.box_weights, deltas.dtype)
    label_weights = coordinates("targets.label_weights", targets.label_weights, deltas.dtype)

    errors = _zero_unless(box_weights[..., None], deltas - boxes)
    box_losses = tf.reduce_sum(_smooth_l1(errors, huber_delta), axis=-1)
    label_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
        _zero_unless(label_weights, labels),
        _zero_unless(label_weights[..., None], logits),
    )
    losses = label_weights * label_losses + box_weight * box_weights * box_losses
    shares = losses / _replica_divisor(box_weights if normalize == "positives" else label_weights)
    return shares if flag("per_anchor", per_anchor) else tf.reduce_sum(shares)


@op_function
def iou_loss(boxes: TensorLike, predicted: TensorLike, *, kind: str = "giou") -> tf.Tensor:
    """Computes 1 minus the IoU of each predicted box with its true box, or a variant of that.

    Args:
        boxes: The true boxes, `(..., 4)`, each `(x1, y1, x2, y2)`.
        predicted: `(..., 4)`, broadcast against `boxes`; see `decode_boxes`.
        kind: `"iou"` has no gradient for boxes that do not meet. `"giou"` adds the share of the
            enclosing box that neither covers (Rezatofighi et al., 2019). `"diou"` adds the squared
            distance of the centres over the enclosing box's squared diagonal, and `"ciou"` also a
            term for the shapes (Zheng et al., 2020).

    Returns:
        `(...)`, not reduced. It is float32, or float64 if an input is.

    Example:

    >>> iou_loss([0, 0, 2, 1], [[0, 0, 1, 1], [3, 0, 4, 1]]).numpy().tolist()
    [0.5, 1.25]
    """
    choice("kind", kind, IOU_KINDS)
    refuse_autocast(boxes=boxes, predicted=predicted)
    boxes, predicted = real_tensors(boxes=(boxes, "..., 4"), predicted=(predicted, "..., 4"))
    intersection, union = intersection_and_union(boxes, predicted)
    loss = 1 - ratio(intersection, union)
    if kind == "iou":
        return loss
    near = tf.minimum(boxes[..., :2], predicted[..., :2])
    enclosing = tf.maximum(boxes[..., 2:], predicted[..., 2:]) - near
    if kind == "giou":
        return loss + ratio(area(enclosing) - union, area(enclosing))
    shift = centres(boxes) - centres(predicted)
    distance = ratio(tf.reduce_sum(shift**2, -1), tf.reduce_sum(enclosing**2, -1))
    if kind == "diou":
        return loss + distance
    shape = (2 / math.pi * (_slope(boxes) - _slope(predicted))) ** 2
    return loss + distance + tf.stop_gradient(ratio(shape, loss + shape)) * shape


@op_function
def focal_loss(
    targets: TensorLike, logits: TensorLike, *, gamma: float = 2.0, alpha: float | None = None
) -> tf.Tensor:
    """Computes sigmoid cross-entropy times `|target - probability| ** gamma`.

    With targets of 0 and 1 this is the focal loss (Lin et al., 2017). With a positive's IoU as its
    target it is the quality focal loss (Li et al., 2020), whose scores rank boxes by their fit.

    Args:
        targets: From 0 to 1, of any shape.
        logits: Broadcast against `targets`.
        gamma: How much less the entries count that are nearly right. 0 is plain cross-entropy.
        alpha: The weight of a target of 1; a target of 0 has `1 - alpha`. None weighs both 1.

    Returns:
        The loss of each entry. It is float32, or float64 if an input is.

    Example:

    >>> focal_loss([1.0, 0.5], [0.0, 0.0]).numpy().astype(float).round(3).tolist()
    [0.173, 0.0]
    """
    gamma = number_in("gamma", gamma, 0)
    targets, logits = real_tensors(targets=(targets, "..."), logits=(logits, "..."))
    cross_entropy = tf.nn.softplus(logits) - targets * logits
    # A power below 1 has no finite gradient at 0.
    loss = cross_entropy * (tf.abs(targets - tf.sigmoid(logits)) + 1e-30) ** gamma
    if alpha is None:
        return loss
    alpha = number_in("alpha", alpha, 0, 1)
    return loss * (alpha * targets + (1 - alpha) * (1 - targets))


def _slope(boxes: tf.Tensor) -> tf.Tensor:
    """The angle of each box's diagonal."""
    width, height = tf.unstack(sides(boxes), 2, axis=-1)
    return tf.atan2(width, tf.where(height > 0, height, tf.ones_like(height)))


def _zero_unless(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Selects where a product would let NaN through, forward or backward."""
    return tf.where(tf.not_equal(weights, 0), values, tf.zeros_like(values))


def _smooth_l1(errors: tf.Tensor, delta: float) -> tf.Tensor:
    distances = tf.abs(errors)
    if delta == 0:
        return distances
    inner = tf.minimum(distances, delta)
    return inner * inner / (2 * delta) + (distances - inner)


def _replica_divisor(weights: tf.Tensor) -> tf.Tensor:
    """Returns this replica's even share of the whole batch's total weight."""
    total = tf.reduce_sum(weights)
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return tf.maximum(total, 1)
    total = replica.all_reduce(tf.distribute.ReduceOp.SUM, total)
    return tf.maximum(total, 1) / replica.num_replicas_in_sync

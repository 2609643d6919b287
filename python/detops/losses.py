"""The loss that trains a detection head on `Targets`."""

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
)
from detops.ops import Targets

NORMALIZATIONS = ("positives", "labels")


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
    shares = losses / _divisor(box_weights if normalize == "positives" else label_weights)
    return shares if flag("per_anchor", per_anchor) else tf.reduce_sum(shares)


def _zero_unless(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Selects where a product would let NaN through, forward or backward."""
    return tf.where(tf.not_equal(weights, 0), values, tf.zeros_like(values))


def _smooth_l1(errors: tf.Tensor, delta: float) -> tf.Tensor:
    distances = tf.abs(errors)
    if delta == 0:
        return distances
    inner = tf.minimum(distances, delta)
    return inner * inner / (2 * delta) + (distances - inner)


def _divisor(weights: tf.Tensor) -> tf.Tensor:
    """Returns this replica's even share of the whole batch's total weight."""
    total = tf.reduce_sum(weights)
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return tf.maximum(total, 1)
    total = replica.all_reduce(tf.distribute.ReduceOp.SUM, total)
    return tf.maximum(total, 1) / replica.num_replicas_in_sync

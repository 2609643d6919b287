"""The detection loss as a layer."""

from typing import Any

import tensorflow as tf

from detops.arguments import choice, number_in
from detops.layers.base import OpLayer, serializable
from detops.losses import NORMALIZATIONS, multibox_loss
from detops.ops import Targets


@serializable
class MultiBoxLoss(OpLayer):
    """Adds `detops.multibox_loss` to the model's losses, so that `compile` needs no loss.

    It is a layer and not a `keras.Loss` because mined targets depend on the predictions.
    A Functional model must have its result among the outputs, or Keras leaves it out.

    Args:
        box_weight: The factor on the box term.
        huber_delta: The error at which the box term turns from quadratic to linear.
        normalize: Divide by the batch's number of `"positives"`, or of `"labels"` that count.

    Call arguments:
        targets: What `MultiBoxTarget` or `TargetAssign` returned.
        deltas: Predicted `(batch, num_anchors, 4)`.
        logits: Predicted `(batch, num_anchors, 1 + num_classes)`.

    Returns:
        `(batch,)`, each image's share of the loss, never in half precision.

    Example:

    >>> import detops
    >>> targets = detops.multibox_target([[0, 0, 1, 1]], [[[0, 0, 1, 1]]], [[0]])
    >>> layer = MultiBoxLoss()
    >>> shares = layer(targets, tf.zeros((1, 1, 4)), tf.zeros((1, 1, 2)))
    >>> round(float(layer.losses[0]), 3)
    0.693
    """

    OPTIONS = ("box_weight", "huber_delta", "normalize")

    def __init__(
        self,
        *,
        box_weight: float = 1.0,
        huber_delta: float = 1.0,
        normalize: str = "positives",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.box_weight = number_in("box_weight", box_weight, 0)
        self.huber_delta = number_in("huber_delta", huber_delta, 0)
        self.normalize = choice("normalize", normalize, NORMALIZATIONS)

    def call(self, targets: Targets, deltas: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        per_anchor = multibox_loss(targets, deltas, logits, per_anchor=True, **self._options())
        per_image = tf.reduce_sum(per_anchor, axis=1)
        self.add_loss(tf.reduce_sum(per_image))
        return per_image

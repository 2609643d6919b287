"""Layers that give each anchor something to predict."""

from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from detops import arguments, ops
from detops.arguments import errors_of, flag, integer, number
from detops.boxes.matching import iou_band, match_boxes
from detops.layers.base import OpLayer, optional_number, serializable
from detops.ops.targets import SSD_VARIANCES, refuse_mining_options


@serializable
class MultiBoxTarget(OpLayer):
    """Matches anchors to true boxes and mines negatives; see `detops.multibox_target`.

    Args:
        overlap_threshold: Besides each box's best anchor, those that overlap it by more match.
        negative_mining_ratio: Negatives to keep per positive; None keeps all.
        negative_mining_thresh: Only anchors that overlap every box by less are mined.
        minimum_negative_samples: The fewest negatives to mine in an image.
        ignore_label: The label of anchors that are neither positive nor negative.
        variances: Four divisors of the box deltas.
        padded_anchors: Ignore anchors of four zeros, such as the padding of proposals.

    Call arguments:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`.
        boxes: `(batch, num_boxes, 4)`, dense or ragged.
        labels: `(batch, num_boxes)` classes from 0; -1 pads.
        logits: `(batch, num_anchors, 1 + num_classes)`, needed only for mining.

    Returns:
        `Targets`, whose labels are the class plus 1, and 0 for the background.

    Example:

    >>> anchors = tf.constant([[0.0, 0.0, 8.0, 8.0], [8.0, 0.0, 16.0, 8.0]])
    >>> boxes, labels = tf.constant([[[9.0, 0.0, 16.0, 8.0]]]), tf.constant([[4]])
    >>> MultiBoxTarget()(anchors, boxes, labels).labels.numpy().tolist()
    [[0, 5]]
    """

    OPTIONS = (
        "overlap_threshold",
        "negative_mining_ratio",
        "negative_mining_thresh",
        "minimum_negative_samples",
        "ignore_label",
        "variances",
        "padded_anchors",
    )

    def __init__(
        self,
        *,
        overlap_threshold: float = 0.5,
        negative_mining_ratio: float | None = None,
        negative_mining_thresh: float = 0.5,
        minimum_negative_samples: int = 0,
        ignore_label: int = -1,
        variances: Sequence[float] = SSD_VARIANCES,
        padded_anchors: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.overlap_threshold = number("overlap_threshold", overlap_threshold)
        self.negative_mining_ratio = optional_number("negative_mining_ratio", negative_mining_ratio)
        self.negative_mining_thresh = number("negative_mining_thresh", negative_mining_thresh)
        self.minimum_negative_samples = integer(
            "minimum_negative_samples", minimum_negative_samples, minimum=0
        )
        self.ignore_label = integer("ignore_label", ignore_label)
        self.variances = arguments.variances(variances)
        self.padded_anchors = flag("padded_anchors", padded_anchors)
        if not _mines(negative_mining_ratio):
            with errors_of(type(self).__name__):
                refuse_mining_options(negative_mining_thresh, minimum_negative_samples)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # A stored layer loads, even with an option that has no effect.
        if not _mines(config.get("negative_mining_ratio")):
            config = config | {"negative_mining_thresh": 0.5, "minimum_negative_samples": 0}
        # A layer that was stored before it had this option keeps its results.
        return super().from_config({"padded_anchors": False} | config)

    def call(
        self,
        anchors: tf.Tensor,
        boxes: tf.Tensor,
        labels: tf.Tensor,
        logits: tf.Tensor | None = None,
    ) -> ops.Targets:
        self._refuse_half(anchors=anchors, boxes=boxes)
        return ops.multibox_target(anchors, boxes, labels, logits, **self._options())


@serializable
class BoxMatcher(OpLayer):
    """Matches anchors or proposals by IoU, with a band that is ignored; see `detops.match_boxes`.

    Args:
        positive_threshold: The least IoU of a positive.
        negative_threshold: An anchor whose IoU is below this is background; None leaves no band.
        allow_low_quality: Make each box's best anchors positive, whatever their IoU.
        variances: Four divisors of the box deltas.

    Call arguments:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`. Rows without area are ignored.
        boxes: `(batch, num_boxes, 4)`, dense or ragged.
        labels: `(batch, num_boxes)` classes from 0; -1 pads.

    Returns:
        `Targets`, whose labels are the class plus 1, 0 for the background and -1 where ignored.

    Example:

    >>> anchors = tf.constant([[0.0, 0.0, 8.0, 10.0], [0.0, 0.0, 5.0, 10.0], [0.0, 0.0, 2.0, 10.0]])
    >>> boxes, labels = tf.constant([[[0.0, 0.0, 10.0, 10.0]]]), tf.constant([[4]])
    >>> matcher = BoxMatcher(positive_threshold=0.7, negative_threshold=0.3)
    >>> matcher(anchors, boxes, labels).labels.numpy().tolist()
    [[5, -1, 0]]
    """

    OPTIONS = ("positive_threshold", "negative_threshold", "allow_low_quality", "variances")

    def __init__(
        self,
        *,
        positive_threshold: float = 0.5,
        negative_threshold: float | None = None,
        allow_low_quality: bool = False,
        variances: Sequence[float] = SSD_VARIANCES,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.positive_threshold, _ = iou_band(positive_threshold, negative_threshold)
        self.negative_threshold = optional_number("negative_threshold", negative_threshold)
        self.allow_low_quality = flag("allow_low_quality", allow_low_quality)
        self.variances = arguments.variances(variances)

    def call(self, anchors: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor) -> ops.Targets:
        self._refuse_half(anchors=anchors, boxes=boxes)
        return match_boxes(anchors, boxes, labels, **self._options())


@serializable
class TargetAssign(OpLayer):
    """Gathers the targets of matches made elsewhere; see `detops.target_assign`.

    Args:
        background_label: The label of negatives and of anchors without a match.

    Call arguments:
        encoded_boxes: `(batch, num_boxes, num_anchors, 4)`, dense or ragged.
        labels: `(batch, num_boxes)`, dense or ragged. They are copied as they are.
        matches: `(batch, num_anchors)`, the box of each anchor, or -1.
        negatives: Optional `(batch, n)` anchors, ragged or padded with -1.

    Returns:
        `Targets`.

    Example:

    >>> encoded, labels = tf.zeros((1, 2, 3, 4)), tf.constant([[5, 7]])
    >>> targets = TargetAssign()(encoded, labels, tf.constant([[1, -1, -1]]), tf.constant([[2]]))
    >>> targets.labels.numpy().tolist(), targets.label_weights.numpy().tolist()
    ([[7, 0, 0]], [[1.0, 0.0, 1.0]])
    """

    OPTIONS = ("background_label",)

    def __init__(self, *, background_label: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.background_label = integer("background_label", background_label)

    def call(
        self,
        encoded_boxes: tf.Tensor,
        labels: tf.Tensor,
        matches: tf.Tensor,
        negatives: tf.Tensor | None = None,
    ) -> ops.Targets:
        return ops.target_assign(encoded_boxes, labels, matches, negatives, **self._options())


def _mines(ratio: float | None) -> bool:
    return ratio is not None and ratio > 0

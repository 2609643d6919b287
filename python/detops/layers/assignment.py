"""DETR's one-to-one matching: its costs, and the assignment that is cheapest."""

from typing import Any

import tensorflow as tf

from detops import ops
from detops.arguments import choice, errors_of, number_in, refuse_unused
from detops.boxes import MatchingCosts, detr_matching_cost
from detops.boxes.matching_cost import BOX_FORMATS, CLASS_COSTS
from detops.layers.base import OpLayer, serializable


@serializable
class DETRMatchingCost(OpLayer):
    """Prices each pair of a query and a true box; see `detops.detr_matching_cost`.

    Args:
        box_format: Of `predicted` and `boxes`: `"xyxy"` or `"center_xywh"`.
        class_cost: `"softmax"` as in DETR, or `"focal"` as in Deformable DETR.
        class_weight: The factor on the class term.
        l1_weight: The factor on the L1 distance.
        giou_weight: The factor on the generalised IoU.
        alpha: For `"focal"`: the weight of a positive.
        gamma: For `"focal"`: the exponent.

    Call arguments:
        predicted: The queries' boxes, `(batch, queries, 4)`.
        logits: `(batch, queries, columns)`.
        boxes: `(batch, num_boxes, 4)`, dense or ragged.
        labels: `(batch, num_boxes)` columns of `logits`; -1 pads.

    Returns:
        `MatchingCosts(costs, counts)`, the two inputs of `LinearAssignment`.

    Example:

    >>> predicted = tf.constant([[[0.0, 0.0, 0.5, 1.0], [0.0, 0.0, 1.0, 1.0]]])
    >>> truth = tf.constant([[[0.0, 0.0, 1.0, 1.0]]]), tf.constant([[0]])
    >>> costs = DETRMatchingCost()(predicted, tf.zeros((1, 2, 2)), *truth)
    >>> LinearAssignment()(*costs).numpy().tolist()
    [[-1, 0]]
    """

    OPTIONS = (
        "box_format",
        "class_cost",
        "class_weight",
        "l1_weight",
        "giou_weight",
        "alpha",
        "gamma",
    )

    def __init__(
        self,
        *,
        box_format: str = "xyxy",
        class_cost: str = "softmax",
        class_weight: float = 1.0,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        alpha: float = 0.25,
        gamma: float = 2.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.box_format = choice("box_format", box_format, BOX_FORMATS)
        self.class_cost = choice("class_cost", class_cost, CLASS_COSTS)
        self.class_weight = number_in("class_weight", class_weight, 0)
        self.l1_weight = number_in("l1_weight", l1_weight, 0)
        self.giou_weight = number_in("giou_weight", giou_weight, 0)
        self.alpha = number_in("alpha", alpha, 0, 1)
        self.gamma = number_in("gamma", gamma, 0)
        if class_cost != "focal":
            with errors_of(type(self).__name__):
                reason = 'unless `class_cost` is "focal"'
                refuse_unused(reason, alpha=(alpha, 0.25), gamma=(gamma, 2.0))

    def call(
        self, predicted: tf.Tensor, logits: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
    ) -> MatchingCosts:
        self._refuse_half(boxes=boxes)
        return detr_matching_cost(predicted, logits, boxes, labels, **self._options())


@serializable
class LinearAssignment(OpLayer):
    """Finds each image's one-to-one matching of least cost; see `detops.linear_assignment`.

    Call arguments:
        costs: `(batch, rows, columns)`, such as queries by true boxes. +inf forbids a pair.
        counts: Optional `(batch,)`: only this many columns of an image are real, from the first.

    Returns:
        int32 `(batch, rows)`: the column of each row, or -1.

    Example:

    >>> costs = tf.constant([[[1.0, 2.0], [9.0, 9.0], [2.0, 9.0]]])
    >>> LinearAssignment()(costs).numpy().tolist()
    [[1, -1, 0]]
    """

    def call(self, costs: tf.Tensor, counts: tf.Tensor | None = None) -> tf.Tensor:
        return ops.linear_assignment(costs, counts)

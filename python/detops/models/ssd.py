"""The single-shot detector."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from detops.layers.base import serializable
from detops.models.detector import Detector
from detops.models.heads import AnchorHead, Pyramid
from detops.models.objective import anchor_loss
from detops.models.sublayers import dtype_policy


@serializable
class SSD(Detector):
    """Scores and moves anchors on several feature maps, in one pass (Liu et al., 2016).

    Each map also receives the coarser ones, as in a feature pyramid. The arguments
    are those of `Detector`.

    Example:

    >>> from detops.models import ResNet
    >>> model = SSD(["cat", "dog"], image_size=64, backbone=ResNet(10, width=4))
    >>> model.detect(tf.zeros((2, 64, 64, 3)))["boxes"].shape
    TensorShape([2, 100, 4])
    """

    def __init__(self, class_names: Sequence[str], **options: Any) -> None:
        super().__init__(class_names, **options)
        levels = list(itertools.dropwhile(lambda level: not level.anchor_sizes, self._levels))
        with dtype_policy(self.dtype_policy):
            self.pyramid = Pyramid(len(levels), self.head_width)
            self.head = AnchorHead(levels, len(self.class_names))
        self._create_weights()

    def _class_weights(self) -> dict[int, int]:
        return {id(weight): 1 for weight in self.head.weights}

    def _candidates(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        deltas, logits = self.head(self.pyramid(maps))
        return self.head.anchors(), deltas, logits

    def _detection_loss(self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor) -> Any:
        deltas, logits = self.head(self.pyramid(maps))
        return anchor_loss(self.head, deltas, logits, boxes, labels)

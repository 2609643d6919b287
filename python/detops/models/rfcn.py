"""The region-based fully convolutional network, plain or deformable."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import tensorflow as tf

from detops import layers
from detops.arguments import flag, integer
from detops.boxes.selection import is_usable
from detops.layers.base import serializable
from detops.losses import multibox_loss
from detops.models.detector import Detector
from detops.models.fitting import fit_max_detections
from detops.models.heads import AnchorHead, Pyramid, conv, deltas_and_logits, predictor
from detops.models.proposal_network import RegionProposalNetwork
from detops.models.sublayers import dtype_policy

if TYPE_CHECKING:
    from detops.data import Dataset

# The coarsest stride that regions are pooled at, where the backbone offers a choice.
POOLING_STRIDE = 16
# The paper has 0.1, and slows the offsets' layer by a learning rate of its own instead.
OFFSET_SCALE = 0.02


@serializable
class RFCN(Detector):
    """Proposes regions, then lets position-sensitive score maps vote on each (Dai et al., 2016).

    With deformable pooling (Dai et al., 2017), each region also learns where to put its bins.

    Args:
        class_names: As for `Detector`.
        deformable_pooling: False pools with `PSROIPooling`.
        grid_size: Bins along each side of a region.
        num_proposals: Regions per image, and so the most objects that can be found.
        hard_examples: How many regions per image are trained on: those of the highest loss.
        **options: As for `Detector`.

    Example:

    >>> from detops.models import ResNet
    >>> model = RFCN(["cat", "dog"], image_size=64, backbone=ResNet(10, width=4))
    >>> model.detect(tf.zeros((2, 64, 64, 3)))["labels"].shape
    TensorShape([2, 100])
    """

    OPTIONS = (
        *Detector.OPTIONS,
        "deformable_pooling",
        "grid_size",
        "num_proposals",
        "hard_examples",
    )
    FIXED_OPTIONS = (*Detector.FIXED_OPTIONS, "deformable_pooling", "grid_size")

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        deformable_pooling: bool = True,
        grid_size: int = 5,
        num_proposals: int = 200,
        hard_examples: int = 96,
        **options: Any,
    ) -> None:
        super().__init__(class_names, **options)
        self.deformable_pooling = flag("deformable_pooling", deformable_pooling)
        self.grid_size = integer("grid_size", grid_size, minimum=1)
        self.num_proposals = integer("num_proposals", num_proposals, minimum=1)
        self.hard_examples = integer("hard_examples", hard_examples, minimum=1)
        with dtype_policy(self.dtype_policy):
            self._add_layers()
        self._create_weights()

    @classmethod
    def for_dataset(cls, dataset: "Dataset", **options: Any) -> Self:
        if (most := fit_max_detections(dataset)) > 100:  # Dense scenes need more regions.
            options = {"num_proposals": 2 * most, "hard_examples": most, **options}
        return super().for_dataset(dataset, **options)

    def _add_layers(self) -> None:
        levels = list(self._levels)
        while not levels[0].anchor_sizes and max(levels[1].stride) <= POOLING_STRIDE:
            del levels[0]
        self.pyramid = Pyramid(len(levels), self.head_width)
        # Stored models hold the head's weights directly under the model, so it is an attribute too.
        self.proposer = AnchorHead(levels, num_classes=1)
        self.proposal_network = RegionProposalNetwork(self.proposer, self.image_size)

        self.hidden = conv(self.head_width, 1, activation="relu")
        self.score_maps = predictor((4 + 1 + len(self.class_names)) * self.grid_size**2, 1)
        scale = 1 / math.sqrt(math.prod(levels[0].stride))
        if self.deformable_pooling:
            self.pooling = layers.DeformablePSROIPooling(
                self.grid_size,
                spatial_scale=scale,
                sampling_ratio=2,
                offset_scale=OFFSET_SCALE,
                data_format="channels_last",
            )
        else:
            self.pooling = layers.PSROIPooling(
                self.grid_size, spatial_scale=scale, data_format="channels_last"
            )
        self.region_matcher = layers.MultiBoxTarget()

    def _class_weights(self) -> dict[int, int]:
        inner = {id(weight): self.grid_size**2 for weight in self.score_maps.weights}
        if self.deformable_pooling:
            inner[id(self.pooling.offset_kernel)] = 2 * self.grid_size**2
        return inner

    def _candidates(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        maps = self.pyramid(maps)
        # Pooling rounds a region to pixels, so the deltas must start from the rounded one.
        regions = tf.round(self.proposal_network(maps, count=self.num_proposals))
        return regions, *self._vote(maps[0], regions)

    def _detection_loss(self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor) -> Any:
        maps = self.pyramid(maps)
        proposals, proposal_loss = self.proposal_network.proposals_and_loss(
            maps, boxes, labels, self.num_proposals
        )

        # The true boxes give the second stage positives before the first can find any.
        regions = tf.round(tf.concat([proposals, boxes], axis=1))
        deltas, logits = self._vote(maps[0], regions)
        targets = self.region_matcher(regions, boxes, labels)
        losses = multibox_loss(targets, deltas, logits, per_anchor=True)
        losses = tf.where(is_usable(regions), losses, 0.0)
        return proposal_loss + _sum_of_highest(losses, min(self.hard_examples, self.num_proposals))

    def _vote(self, features: tf.Tensor, regions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each region's deltas and logits, as the mean over its bins."""
        last_pixel_included = regions - [0.0, 0.0, 1.0, 1.0]
        bins = self.pooling(self.score_maps(self.hidden(features)), last_pixel_included)
        return deltas_and_logits(tf.reduce_mean(tf.cast(bins, tf.float32), axis=[2, 3]))


def _sum_of_highest(losses: tf.Tensor, count: int) -> tf.Tensor:
    """Online hard-example mining: only each image's `count` highest losses get a gradient."""
    return tf.reduce_sum(tf.math.top_k(losses, count).values, axis=1)

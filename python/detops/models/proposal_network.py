"""The region proposal network of Faster R-CNN (Ren et al., 2015)."""

import keras
import tensorflow as tf

from detops import layers
from detops.boxes import generate_proposals
from detops.losses import multibox_loss
from detops.models.heads import AnchorHead

# Suppression sees this many of the best anchors for each proposal that is wanted.
CANDIDATES_PER_PROPOSAL = 10


class RegionProposalNetwork(keras.layers.Layer):
    """Proposes the regions that are likeliest to hold an object of any class.

    Args:
        head: Predicts a box and the logits of (background, object) for each anchor.
        image_size: `(height, width)`, to which proposals are clipped.
        num_proposals: Regions per image. Where fewer are found, the rest are zeros.
    """

    def __init__(self, head: AnchorHead, image_size: tuple[int, int], num_proposals: int) -> None:
        super().__init__(autocast=False)
        self.head = head
        self.image_size = image_size
        self.num_proposals = num_proposals
        self.matcher = layers.MultiBoxTarget(negative_mining_ratio=3, minimum_negative_samples=8)
        self.built = True

    def call(self, maps: list[tf.Tensor]) -> tf.Tensor:
        """Returns `(batch, num_proposals, 4)` boxes in pixels, best first."""
        return self._best_boxes(*self.head(maps))

    def proposals_and_loss(
        self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns what `call` does, and the head's loss on the true boxes; label -1 pads."""
        deltas, logits = self.head(maps)
        any_class = tf.minimum(labels, 0)
        targets = self.matcher(self.head.anchors(), boxes, any_class, logits)
        return self._best_boxes(deltas, logits), multibox_loss(targets, deltas, logits)

    def _best_boxes(self, deltas: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return generate_proposals(
            self.head.anchors(),
            deltas,
            logits[..., 1] - logits[..., 0],
            self.image_size,
            max_outputs=self.num_proposals,
            max_candidates=CANDIDATES_PER_PROPOSAL * self.num_proposals,
            min_size=2,
        ).boxes

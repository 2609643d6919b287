"""The region proposal network of Faster R-CNN (Ren et al., 2015)."""

import keras
import tensorflow as tf

from detops.boxes import generate_proposals
from detops.models.heads import AnchorHead
from detops.models.objective import anchor_loss

# Suppression sees this many of the best anchors for each proposal that is wanted.
CANDIDATES_PER_PROPOSAL = 10


class RegionProposalNetwork(keras.layers.Layer):
    """Proposes the regions that are likeliest to hold an object of any class.

    Args:
        head: Predicts a box and the logits of (background, object) for each anchor.
        image_size: `(height, width)`, to which proposals are clipped.
    """

    def __init__(self, head: AnchorHead, image_size: tuple[int, int]) -> None:
        super().__init__(autocast=False)
        self.head = head
        self.image_size = image_size
        self.built = True

    def call(self, maps: list[tf.Tensor], *, count: int) -> tf.Tensor:
        """Returns `(batch, count, 4)` boxes in pixels, best first, padded with zeros."""
        deltas, logits = self.head(maps)
        return self._best_boxes(deltas, logits, count)

    def proposals_and_loss(
        self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor, count: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns what `call` does, and the head's loss on the true boxes; label -1 pads."""
        deltas, logits = self.head(maps)
        any_class = tf.minimum(labels, 0)
        loss = anchor_loss(self.head, deltas, logits, boxes, any_class)
        return self._best_boxes(deltas, logits, count), loss

    def _best_boxes(self, deltas: tf.Tensor, logits: tf.Tensor, count: int) -> tf.Tensor:
        return generate_proposals(
            self.head.anchors(),
            deltas,
            logits[..., 1] - logits[..., 0],
            self.image_size,
            max_outputs=count,
            max_candidates=CANDIDATES_PER_PROPOSAL * count,
            min_size=2,
        ).boxes

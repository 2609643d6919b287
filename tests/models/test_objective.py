import numpy as np
import pytest
import tensorflow as tf

import detops
from detops.models import SSD, ResNet
from detops.models.objective import anchor_targets


@pytest.mark.parametrize("size", [(76, 3), (1, 1), (20, 20)])
def test_every_box_has_an_anchor_that_learns_it(size):
    backbone = ResNet(10, stages=2, width=2)
    head = SSD(["pole"], image_size=96, anchor_sizes=[size], backbone=backbone).head
    boxes = tf.constant([[[x, 10, x + size[1], 10 + size[0]]] for x in range(40, 48)], tf.float32)
    logits = tf.zeros((8, len(head.anchors()), 2))
    targets = anchor_targets(head, logits, boxes, tf.zeros((8, 1), tf.int32))
    learned = detops.decode_boxes(head.anchors(), targets.boxes)
    for box, decoded, labels in zip(boxes, learned, targets.labels, strict=True):
        positives = decoded[labels == 1]
        assert len(positives)
        np.testing.assert_allclose(positives, np.broadcast_to(box, positives.shape), atol=1e-3)

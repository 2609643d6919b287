"""Builds a small Mask R-CNN from detops's functions, and trains it on drawn shapes.

Prints its mask mAP, draws its masks, exports it in stock TensorFlow ops, and scores the export too.
Needs matplotlib and pycocotools.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from mask_rcnn_shapes import CLASSES, SIZE, Arrays, draw, mask_map, scenes

import detops

Tensors = dict[str, tf.Tensor]

STRIDES = (4, 8, 16)  # Of the pyramid's levels, each with anchors of 4 and 5.7 strides a side.
ANCHOR_SIZES = np.array([4, 5.7])
WIDTH = 32
MASK_SIZE = 28
BATCH_SIZE = 8
NUM_SAMPLES, NUM_POSITIVES = 32, 8  # Regions per image that the second stage trains on.


def conv(filters: int, stride: int = 1) -> list[layers.Layer]:
    return [
        layers.Conv2D(filters, 3, stride, "same", use_bias=False),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
    ]


def feature_pyramid() -> keras.Model:
    """A backbone with a map of `WIDTH` channels at each of `STRIDES`, finest first."""
    images = keras.Input((SIZE, SIZE, 3))
    x, stages = keras.Sequential([layers.Rescaling(1 / 255), *conv(16, 2)])(images), []
    for filters in 32, 48, 64:
        x = keras.Sequential([*conv(filters, 2), *conv(filters)])(x)
        stages.append(layers.Conv2D(WIDTH, 1)(x))
    levels = [stages.pop()]
    while stages:
        levels.insert(0, stages.pop() + layers.UpSampling2D()(levels[0]))
    return keras.Model(images, levels)


def pool(levels: list[tf.Tensor], rois: tf.Tensor, size: int) -> tf.Tensor:
    """Returns `(batch * rois, size, size, WIDTH)`: to the heads, each region is an image."""
    scales = [1 / stride for stride in STRIDES]
    # Regions of 48 pixels and more go to stride 8, and of 96 and more to stride 16.
    pooled = detops.multilevel_roi_align(
        levels, rois, size, spatial_scales=scales, sampling_ratio=2, canonical_size=96
    )
    return tf.reshape(pooled, [-1, size, size, WIDTH])


def of_class(values: tf.Tensor, classes: tf.Tensor, axis: int) -> tf.Tensor:
    """Picks each region's own class along `axis`. A region without one gets the first."""
    return tf.gather(values, tf.maximum(classes, 0), axis=axis, batch_dims=2)


class MaskRCNN(keras.Model):
    """Takes images, and gives boxes, scores, labels and masks. `fit` takes batches of `scenes`."""

    def __init__(self) -> None:
        super().__init__()
        self.pyramid = feature_pyramid()
        self.proposal_head = keras.Sequential(
            [
                layers.Conv2D(WIDTH, 3, padding="same", activation="relu"),
                layers.Conv2D(len(ANCHOR_SIZES) * (4 + 2), 1, kernel_initializer="zeros"),
            ]
        )
        self.box_head = keras.Sequential([layers.Flatten(), layers.Dense(128, "relu")])
        self.box_deltas = layers.Dense(len(CLASSES) * 4, kernel_initializer="zeros")
        self.box_logits = layers.Dense(1 + len(CLASSES))
        self.mask_head = keras.Sequential(
            [
                *(layers.Conv2D(WIDTH, 3, padding="same", activation="relu") for _ in range(2)),
                layers.Conv2DTranspose(WIDTH // 2, 2, 2, activation="relu"),
                layers.Conv2D(len(CLASSES), 1),
            ]
        )
        self.seeds = keras.random.SeedGenerator(0)
        anchors = [
            detops.anchors(SIZE // stride, stride, stride * ANCHOR_SIZES) for stride in STRIDES
        ]
        self.anchors, self.anchors_per_level = tf.concat(anchors, 0), tuple(map(len, anchors))

    def propose(self, levels: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The first stage: proposals, and every anchor's deltas and (background, object) logits."""
        per_level = zip(map(self.proposal_head, levels), self.anchors_per_level, strict=True)
        head = tf.concat([tf.reshape(x, [-1, count, 4 + 2]) for x, count in per_level], 1)
        deltas, logits = head[..., :4], head[..., 4:]
        proposals = detops.generate_proposals(
            self.anchors,
            deltas,
            logits[..., 1] - logits[..., 0],
            (SIZE, SIZE),
            anchors_per_level=self.anchors_per_level,
            max_candidates=100,
            max_outputs=64,
        )
        return proposals.boxes, deltas, logits

    def classify(self, levels: list[tf.Tensor], rois: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The second stage: each region's deltas for every class, and its logits."""
        hidden = tf.reshape(self.box_head(pool(levels, rois, 7)), [-1, rois.shape[1], 128])
        deltas = tf.reshape(self.box_deltas(hidden), [-1, rois.shape[1], len(CLASSES), 4])
        return deltas, self.box_logits(hidden)

    def segment(self, levels: list[tf.Tensor], rois: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
        """The logits of each region's mask."""
        logits = self.mask_head(pool(levels, rois, MASK_SIZE // 2))
        logits = tf.reshape(logits, [-1, rois.shape[1], MASK_SIZE, MASK_SIZE, len(CLASSES)])
        return of_class(logits, classes, axis=4)

    def call(self, images: tf.Tensor) -> Tensors:
        levels = self.pyramid(images)
        proposals = self.propose(levels)[0]
        deltas, logits = self.classify(levels, proposals)
        boxes, scores, labels, _ = detops.decode_detections(
            proposals, deltas, logits, (SIZE, SIZE), max_outputs=10, score_threshold=0.05
        )
        masks = tf.sigmoid(self.segment(levels, boxes, labels))
        masks = detops.paste_masks(masks, boxes, (SIZE, SIZE)) > 0.5
        return {"boxes": boxes, "scores": scores, "labels": labels, "masks": masks}

    def losses_of(self, batch: Tensors) -> Tensors:
        boxes, labels = batch["boxes"], batch["labels"]
        levels = self.pyramid(batch["images"], training=True)

        # To the first stage, all objects are of class 0.
        proposals, deltas, logits = self.propose(levels)
        targets = detops.match_boxes(
            self.anchors,
            boxes,
            tf.minimum(labels, 0),
            positive_threshold=0.6,
            negative_threshold=0.3,
            allow_low_quality=True,
        )
        targets = detops.sample_anchors(targets, self.seeds.next(), num_samples=64)
        proposal_loss = detops.multibox_loss(targets, deltas, logits, normalize="labels")

        # The true boxes give the second stage positives before the first can find any.
        proposals = tf.concat([proposals, boxes], 1)
        rois, targets, _ = detops.sample_proposals(
            proposals,
            detops.match_boxes(proposals, boxes, labels),
            self.seeds.next(),
            num_samples=NUM_SAMPLES,
            positive_fraction=NUM_POSITIVES / NUM_SAMPLES,
        )
        classes = targets.labels - 1
        deltas, logits = self.classify(levels, rois)
        deltas = of_class(deltas, classes, axis=2)
        box_loss = detops.multibox_loss(targets, deltas, logits, normalize="labels")

        # Only positives have a mask, and they come first.
        rois, classes, matches, weights = (
            x[:, :NUM_POSITIVES] for x in (rois, classes, targets.matches, targets.box_weights)
        )
        wanted = detops.mask_targets(batch["masks"], rois, matches, MASK_SIZE)
        errors = tf.nn.sigmoid_cross_entropy_with_logits(
            wanted, self.segment(levels, rois, classes)
        )
        total = tf.reduce_sum(weights * tf.reduce_mean(errors, (2, 3)))
        mask_loss = total / tf.maximum(tf.reduce_sum(weights), 1)
        return {"proposal_loss": proposal_loss, "box_loss": box_loss, "mask_loss": mask_loss}

    def train_step(self, batch: Tensors) -> Tensors:
        with tf.GradientTape() as tape:
            losses = self.losses_of(batch)
            total = sum(losses.values())
        self.optimizer.apply(tape.gradient(total, self.trainable_weights), self.trainable_weights)
        return losses


def train(steps: int) -> MaskRCNN:
    keras.utils.set_random_seed(0)
    examples = scenes(min(steps * BATCH_SIZE, 2000), seed=0)
    batches = tf.data.Dataset.from_tensor_slices(examples).shuffle(2000).repeat()
    model = MaskRCNN()
    model(examples["images"][:1])  # Creates the weights.
    warmup = steps // 10
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - warmup, warmup_target=4e-3, warmup_steps=warmup
    )
    model.compile(keras.optimizers.Adam(rate))
    model.fit(batches.batch(BATCH_SIZE, drop_remainder=True), steps_per_epoch=steps, shuffle=False)
    return model


def detect(function: Callable[..., Any], images: np.ndarray) -> Arrays:
    parts = [function(images=x) for x in tf.data.Dataset.from_tensor_slices(images).batch(20)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for masks.png and the export")
    parser.add_argument("--steps", type=int, default=800, help="default: %(default)s")
    parser.add_argument("--images", type=int, default=200, help="to score (default: %(default)s)")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.images) < 1:
        parser.error(f"--steps {arguments.steps} and --images {arguments.images} must be positive")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder: {error}")

    model = train(arguments.steps)
    unseen = scenes(arguments.images, seed=1)
    found = detect(model, unseen["images"])
    print("Mask mAP {:.3f}, and {:.3f} at IoU 0.5".format(*mask_map(unseen, found)))
    draw(unseen["images"], found, arguments.out / "masks.png")

    signature = tf.TensorSpec([None, SIZE, SIZE, 3], tf.uint8, "images")
    folder = detops.export(model, arguments.out / "export", input_signature=signature)
    exported = tf.saved_model.load(folder)
    served = detect(exported.signatures["serving_default"], unseen["images"])
    print(f"Exported to {folder}, where the mask mAP is {mask_map(unseen, served)[0]:.3f}")


if __name__ == "__main__":
    main()

"""One or more configurations of every layer, with inputs and the result in terms of the ops."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import detops
from detops import layers

BATCH = 2
SCALE = 1 / 128


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable
    inputs: dict
    # Takes the layer's weights as a list, and the inputs by name.
    expected: Callable
    # The inputs that a mixed-precision policy may narrow.
    features: tuple = ()

    def layer(self, **kwargs):
        """A built layer whose weights have left their initial values."""
        layer = self.make(**kwargs)
        layer(**self.inputs)
        rng = np.random.default_rng(1)
        for weight in layer.weights:
            weight.assign(weight + rng.normal(0, 0.1, weight.shape).astype(weight.dtype))
        return layer

    def want(self, layer):
        inputs = {
            name: tf.cast(value, layer.compute_dtype) if name in self.features else value
            for name, value in self.inputs.items()
        }
        return self.expected(layer.get_weights(), **inputs)

    def symbolic_inputs(self):
        """Inputs that know no size but their channels."""

        def symbolic(array):
            shape = [None] * (array.ndim - 1)
            if array.ndim > 2:
                shape[-1] = array.shape[-1]
            return keras.Input(shape, dtype=array.dtype.name)

        return keras.tree.map_structure(symbolic, self.inputs)


rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=(BATCH, *shape)).astype(np.float32)


def large_boxes(count):
    """Boxes whose corners no half-precision type can hold."""
    near = rng.uniform(0, 500, (BATCH, count, 2))
    return np.concatenate([near, near + rng.uniform(300, 600, near.shape)], -1).astype(np.float32)


def thin(name, layer, op, inputs, features=(), **options):
    """The case of a layer that has no weights and passes its options on."""
    return Case(
        name, partial(layer, **options), inputs, lambda _, **x: op(**x, **options), features
    )


def learned_pooling(weights, features, rois):
    pool = partial(detops.deformable_psroi_pool, features, rois, output_size=(2, 4), **DEFORMABLE)
    return pool(
        offsets=tf.tensordot(tf.cast(pool(offsets=None), tf.float32), weights[0], 3) + weights[1]
    )


def convolution(weights, features, offsets, modulation, **geometry):
    kernel, bias = (tf.cast(weight, features.dtype) for weight in weights[:2])
    return tf.nn.relu(
        detops.deform_conv2d(features, offsets, kernel, mask=modulation, **geometry) + bias
    )


def learned_convolution(weights, features):
    predicted = tf.nn.conv2d(tf.cast(features, tf.float32), weights[2], 2, "SAME") + weights[3]
    offsets, modulation = predicted[..., :36], 2 * tf.sigmoid(predicted[..., 36:])
    return convolution(weights, features, offsets, modulation, strides=2, padding="same")


def crf(weights, logits, image):
    matrix, spatial, number, wide, color, compatibility = weights
    spatial, wide, color = (32 ** np.tanh(w / np.log(32)) for w in (spatial, wide, color))
    kernels = [
        detops.CRFKernel((1, 2) * spatial, None, compatibility @ matrix),
        detops.CRFKernel(4 * wide, 30 * color, compatibility * number, None),
    ]
    return detops.dense_crf(logits, image, kernels, iterations=2)


def loss_per_image(_, targets, deltas, logits):
    options = {"box_weight": 2.0, "huber_delta": 0.5, "normalize": "labels"}
    return tf.reduce_sum(
        detops.multibox_loss(targets, deltas, logits, per_anchor=True, **options), 1
    )


REGIONS = {"features": normal(9, 10, 8), "rois": large_boxes(3)}
DEFORMABLE = {"spatial_scale": SCALE, "group_size": 2, "sampling_ratio": 2, "offset_scale": 0.3}
TRUTHS = {
    "anchors": large_boxes(12),
    "boxes": large_boxes(3),
    "labels": np.int32([[0, 2, -1], [1, 1, 0]]),
    "logits": normal(12, 4),
}
MATCHING = {
    "overlap_threshold": 0.6,
    "negative_mining_ratio": 0.5,
    "negative_mining_thresh": 0.4,
    "minimum_negative_samples": 2,
    "ignore_label": -3,
    "variances": (0.5, 0.25, 1.0, 2.0),
}
FEATURES = ("features",)

CASES = [
    thin(
        "max_pool",
        layers.ROIPooling,
        detops.roi_pool,
        REGIONS,
        FEATURES,
        output_size=(2, 3),
        spatial_scale=SCALE,
    ),
    thin(
        "bilinear_pool",
        layers.ROIPooling,
        detops.roi_pool,
        REGIONS | {"rois": REGIONS["rois"] / 1100},
        FEATURES,
        output_size=3,
        method="bilinear",
    ),
    thin(
        "align",
        layers.ROIAlign,
        detops.roi_align,
        REGIONS,
        FEATURES,
        output_size=2,
        spatial_scale=SCALE,
        sampling_ratio=3,
        aligned=False,
        position_sensitive=True,
    ),
    thin(
        "psroi",
        layers.PSROIPooling,
        detops.psroi_pool,
        REGIONS,
        FEATURES,
        output_size=4,
        spatial_scale=SCALE,
        group_size=2,
    ),
    thin(
        "psroi_given_offsets",
        layers.DeformablePSROIPooling,
        detops.deformable_psroi_pool,
        REGIONS | {"offsets": normal(3, 2, 2, 4)},
        FEATURES,
        output_size=4,
        **DEFORMABLE,
    ),
    Case(
        "psroi_learned_offsets",
        partial(layers.DeformablePSROIPooling, (2, 4), part_size=2, offset_groups=2, **DEFORMABLE),
        REGIONS,
        learned_pooling,
        FEATURES,
    ),
    Case(
        "conv_given_offsets",
        partial(
            layers.DeformableConv2D, 6, (2, 3), dilation_rate=(2, 1), groups=2, activation="relu"
        ),
        {"features": normal(7, 6, 4), "offsets": normal(5, 4, 12), "modulation": normal(5, 4, 6)},
        partial(convolution, dilation_rate=(2, 1)),
        FEATURES,
    ),
    Case(
        "conv_learned_offsets",
        partial(
            layers.DeformableConv2D,
            3,
            3,
            2,
            "same",
            activation="relu",
            offset_groups=2,
            modulated=True,
        ),
        {"features": normal(7, 6, 4)},
        learned_convolution,
        FEATURES,
    ),
    thin("multibox_target", layers.MultiBoxTarget, detops.multibox_target, TRUTHS, **MATCHING),
    thin(
        "target_assign",
        layers.TargetAssign,
        detops.target_assign,
        {
            "encoded_boxes": normal(3, 4, 4),
            "labels": TRUTHS["labels"],
            "matches": np.int32([[1, -1, 0, -1], [-1, 2, -1, -1]]),
            "negatives": np.int32([[3, -1], [0, 2]]),
        },
        background_label=9,
    ),
    thin(
        "nms",
        layers.NonMaxSuppression,
        detops.nms,
        {"boxes": large_boxes(12), "scores": normal(12), "labels": np.int32(normal(12) > 0)},
        max_outputs=8,
        iou_threshold=0.2,
        score_threshold=-0.5,
    ),
    thin(
        "filter",
        layers.PermutohedralFilter,
        detops.permutohedral_filter,
        {"values": normal(4, 5, 3), "positions": normal(4, 5, 2) + 300},
        ("values",),
        normalize="after",
    ),
    Case(
        "crf",
        partial(
            layers.DenseCRF,
            [detops.CRFKernel((1, 2), weight=2 * np.eye(3)), detops.CRFKernel(4, 30, 0.5, None)],
            iterations=2,
            learn_widths=True,
        ),
        {"logits": normal(5, 6, 3), "image": 128 + 20 * normal(5, 6, 3)},
        crf,
        ("logits",),
    ),
    Case(
        "loss",
        partial(layers.MultiBoxLoss, box_weight=2.0, huber_delta=0.5, normalize="labels"),
        {
            "targets": detops.Targets(
                *map(np.asarray, detops.multibox_target(**TRUTHS, **MATCHING))
            ),
            "deltas": normal(12, 4),
            "logits": normal(12, 4),
        },
        loss_per_image,
    ),
]

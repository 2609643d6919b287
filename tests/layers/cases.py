"""One or more configurations of every layer, with inputs and the result in terms of the ops."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
    # Call arguments that are not tensors.
    keywords: dict = field(default_factory=dict)

    @property
    def has_gradients(self):
        return bool(self.features) or "deltas" in self.inputs

    def apply(self, layer, inputs=None):
        return layer(**self.inputs if inputs is None else inputs, **self.keywords)

    def layer(self, **kwargs):
        """A built layer whose weights have left their initial values."""
        layer = self.make(**kwargs)
        self.apply(layer)
        rng = np.random.default_rng(1)
        for weight in layer.weights:
            weight.assign(weight + rng.normal(0, 0.1, weight.shape).astype(weight.dtype))
        return layer

    def want(self, layer):
        narrow = partial(keras.tree.map_structure, partial(tf.cast, dtype=layer.compute_dtype))
        inputs = {
            name: narrow(value) if name in self.features else value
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


def turned_boxes(count):
    low, high = np.split(large_boxes(count), 2, -1)
    return np.concatenate([(low + high) / 2, high - low, normal(count, 1)], -1)


def fractions(*shape):
    return rng.random((BATCH, *shape), np.float32)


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


def sampler(name, layer, function, inputs, **options):
    """Outside training, a sampler's draw is that of its seed."""
    return Case(
        name,
        partial(layer, seed=7, **options),
        inputs,
        lambda _, **x: function(**x, seed=(7, 0), **options),
        keywords={"training": False},
    )


def flat_levels(maps):
    return tf.concat([tf.reshape(level, (BATCH, -1, level.shape[-1])) for level in maps], 1)


def given_attention(_, features, locations, weights):
    values = tf.reshape(flat_levels(features), (BATCH, -1, 2, 3))
    return detops.deformable_attention(values, LEVELS, locations, weights, points_per_level=(1, 3))


def learned_attention(weights, features, queries, reference_points, padding_masks):
    """Deformable DETR's module, for reference boxes. It has two heads and three points."""

    def dense(inputs, index):
        kernel, bias = (tf.cast(weight, inputs.dtype) for weight in weights[2 * index :][:2])
        return tf.matmul(inputs, kernel) + bias

    padding = flat_levels([mask[..., None] for mask in padding_masks])
    values = tf.reshape(tf.where(padding, 0, dense(flat_levels(features), 0)), (BATCH, -1, 2, 3))
    queries, points = tf.constant(queries), (BATCH, -1, 2, len(LEVELS), 3)
    centres, sizes = np.split(reference_points[:, :, None, None, None], 2, -1)
    locations = centres + tf.reshape(dense(queries, 1), (*points, 2)) * (sizes / 6)
    shares = tf.nn.softmax(tf.reshape(dense(queries, 2), (BATCH, -1, 2, 3 * len(LEVELS))))
    attended = detops.deformable_attention(values, LEVELS, locations, tf.reshape(shares, points))
    return dense(attended, 3)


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

LEVELS = [(5, 7), (3, 2)]
MAPS = [normal(*level, 6) for level in LEVELS]
MATCHED = {name: TRUTHS[name] for name in ("anchors", "boxes", "labels")}
BAND = {"positive_threshold": 0.5, "negative_threshold": 0.4}
TARGETS = detops.Targets(*map(np.asarray, detops.match_boxes(**MATCHED, **BAND)))
LABELLED = {"scores": fractions(12), "labels": np.int32(normal(12) > 0)}

CASES += [
    thin(
        "multilevel_align",
        layers.MultilevelROIAlign,
        detops.multilevel_roi_align,
        {"features": MAPS, "rois": large_boxes(4)},
        FEATURES,
        output_size=(2, 3),
        spatial_scales=(SCALE, SCALE / 2),
        sampling_ratio=2,
        aligned=False,
        canonical_size=900,
        canonical_scale=SCALE / 4,
    ),
    thin(
        "rotated_align",
        layers.RotatedROIAlign,
        detops.rotated_roi_align,
        REGIONS | {"rois": turned_boxes(3)},
        FEATURES,
        output_size=(2, 3),
        spatial_scale=SCALE,
        sampling_ratio=3,
    ),
    Case(
        "attention_given_points",
        partial(layers.DeformableAttention, 2, (1, 3), project_values=False, project_output=False),
        {"features": MAPS, "locations": fractions(5, 2, 4, 2), "weights": normal(5, 2, 4)},
        given_attention,
        FEATURES,
    ),
    Case(
        "attention_learned_points",
        partial(layers.DeformableAttention, 2, 3),
        {
            "features": MAPS,
            "queries": 3 * normal(5, 3),
            "reference_points": fractions(5, 4),
            "padding_masks": [fractions(*level) < 0.2 for level in LEVELS],
        },
        learned_attention,
        FEATURES,
    ),
    thin(
        "rotated_iou",
        layers.RotatedBoxIoU,
        detops.rotated_box_iou,
        {"boxes1": turned_boxes(3), "boxes2": turned_boxes(4)},
    ),
    thin(
        "rotated_nms",
        layers.RotatedNonMaxSuppression,
        detops.rotated_nms,
        LABELLED | {"boxes": turned_boxes(12)},
        max_outputs=8,
        iou_threshold=0.2,
        score_threshold=0.3,
    ),
    thin(
        "soft_nms",
        layers.SoftNonMaxSuppression,
        detops.soft_nms,
        LABELLED | {"boxes": large_boxes(12)},
        max_outputs=8,
        sigma=0.2,
        score_threshold=0.3,
    ),
    thin(
        "matching_cost",
        layers.DETRMatchingCost,
        detops.detr_matching_cost,
        {
            "predicted": fractions(12, 4),
            "logits": normal(12, 3),
            "boxes": fractions(3, 4),
            "labels": TRUTHS["labels"],
        },
        box_format="center_xywh",
        class_cost="focal",
        class_weight=2.0,
        l1_weight=3.0,
        giou_weight=4.0,
        alpha=0.4,
        gamma=1.5,
    ),
    thin(
        "linear_assignment",
        layers.LinearAssignment,
        detops.linear_assignment,
        {"costs": 300 + normal(4, 5), "counts": np.int32([5, 2])},
    ),
    thin(
        "matcher",
        layers.BoxMatcher,
        detops.match_boxes,
        MATCHED,
        allow_low_quality=True,
        variances=MATCHING["variances"],
        **BAND,
    ),
    sampler(
        "anchor_sampler",
        layers.AnchorSampler,
        detops.sample_anchors,
        {"targets": TARGETS},
        num_samples=4,
        positive_fraction=0.25,
    ),
    sampler(
        "proposal_sampler",
        layers.ProposalSampler,
        detops.sample_proposals,
        {"proposals": TRUTHS["anchors"], "targets": TARGETS},
        num_samples=4,
        positive_fraction=0.5,
    ),
    thin(
        "mask_targets",
        layers.MaskTargets,
        detops.mask_targets,
        {"masks": normal(3, 9, 10) > 0, "rois": TRUTHS["anchors"], "matches": TARGETS.matches},
        output_size=(2, 3),
        spatial_scale=SCALE,
        sampling_ratio=1,
    ),
    thin(
        "paste_masks",
        layers.PasteMasks,
        detops.paste_masks,
        {"masks": fractions(3, 2, 3), "boxes": large_boxes(3) / 100},
        image_size=(9, 10),
    ),
]

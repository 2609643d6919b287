"""Small models with seeded weights and inputs."""

import keras
import numpy as np

from detops import CRFKernel, layers
from detops.models import ResNet
from tests.cases.samples import normal, scattered_boxes, turned

SMALL_RFCN = {"grid_size": 2, "num_proposals": 6, "hard_examples": 4}


def shaken(model):
    """Moves every weight, so that offsets are not zero and scores are not tied."""
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(weight + 0.1 * normal(rng, *weight.shape))
    return model


def detector(kind, class_names, **options):
    keras.utils.set_random_seed(0)
    backbone = ResNet(10, stages=2, width=4)
    sizes = {"image_size": (32, 48), "anchor_sizes": [(12, 12), (16, 24)], "head_width": 4}
    return shaken(kind(class_names, backbone=backbone, max_detections=16, **sizes, **options))


def layer_inputs(batch, height, width, rois):
    rng = np.random.default_rng(batch)
    return {
        "features": normal(rng, batch, height, width, 4),
        "rois": scattered_boxes(rng, batch, rois, size=0.9),
        "scores": normal(rng, batch, rois),
        "truths": scattered_boxes(rng, batch, 2, size=0.9),
        "labels": np.tile(np.int32([1, 0]), (batch, 1)),
        "codes": normal(rng, batch, 2, rois, 4),
        "logits": normal(rng, batch, rois, 3),
    }


def every_layer():
    """A model of `layer_inputs`, of any sizes, that holds each layer of version 0.1."""
    keras.utils.set_random_seed(0)
    shapes = {
        "features": (None, None, 4),
        "rois": (None, 4),
        "scores": (None,),
        "truths": (None, 4),
        "codes": (None, None, 4),
        "logits": (None, 3),
    }
    x = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    x["labels"] = keras.Input((None,), dtype="int32", name="labels")
    features, rois = x["features"], x["rois"]
    targets = layers.MultiBoxTarget(negative_mining_ratio=1.0)(
        rois, x["truths"], x["labels"], x["logits"]
    )
    kernels = [CRFKernel(2.0, 3.0, weight=2.0)]
    outputs = {
        "max_pool": layers.ROIPooling(2, spatial_scale=5.0)(features, rois),
        "bilinear_pool": layers.ROIPooling(2, method="bilinear")(features, rois),
        "align": layers.ROIAlign(2, spatial_scale=5.0)(features, rois),
        "psroi_pool": layers.PSROIPooling(2, spatial_scale=3.0)(features, rois),
        "deformable_pool": layers.DeformablePSROIPooling(2, spatial_scale=3.0)(features, rois),
        "convolution": layers.DeformableConv2D(2, 3, 2, "same", modulated=True)(features),
        "kept": layers.NonMaxSuppression(3, iou_threshold=0.2)(rois, x["scores"])[0],
        "loss": layers.MultiBoxLoss()(targets, rois, x["logits"]),
        "assigned": layers.TargetAssign()(x["codes"], x["labels"], targets[-1])[0],
        "filtered": layers.PermutohedralFilter()(features, features),
        "smoothed": layers.DenseCRF([CRFKernel(2.0)], iterations=2, learn_compatibility=False)(
            features
        ),
        "refined": layers.DenseCRF(kernels, iterations=1, learn_widths=True)(features, features),
    }
    return shaken(keras.Model(x, outputs))


def newer_inputs(batch, height, width, rois):
    rng = np.random.default_rng(batch)
    return {
        "fine": normal(rng, batch, height, width, 4),
        "coarse": normal(rng, batch, height // 2, width // 2, 4),
        "rois": scattered_boxes(rng, batch, rois, size=0.9),
        "turned": turned(rng, scattered_boxes(rng, batch, rois, size=0.9)),
        "scores": rng.random((batch, rois), np.float32),
        "logits": normal(rng, batch, rois, 3),
        "truths": scattered_boxes(rng, batch, 2, size=0.9),
        "labels": np.tile(np.int32([1, 0]), (batch, 1)),
        "masks": normal(rng, batch, 2, height, width) > 0,
    }


def newer_layers():
    """A model of `newer_inputs`, of any sizes, that holds each layer that version 0.2 added."""
    keras.utils.set_random_seed(0)
    shapes = {
        "fine": (None, None, 4),
        "coarse": (None, None, 4),
        "rois": (None, 4),
        "turned": (None, 5),
        "scores": (None,),
        "logits": (None, 3),
        "truths": (None, 4),
    }
    x = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    x["labels"] = keras.Input((None,), dtype="int32", name="labels")
    x["masks"] = keras.Input((None, None, None), dtype="bool", name="masks")
    pyramid, rois, truth = [x["fine"], x["coarse"]], x["rois"], (x["truths"], x["labels"])

    align = layers.MultilevelROIAlign(
        2, spatial_scales=[4, 2], canonical_size=0.4, canonical_scale=2
    )
    matcher = layers.BoxMatcher(
        positive_threshold=0.3, negative_threshold=0.1, allow_low_quality=True
    )
    matched = matcher(rois, *truth)
    sample = layers.ProposalSampler(4, positive_fraction=0.5, seed=1)(rois, matched, training=False)
    masks = layers.MaskTargets(2, spatial_scale=4.0)(x["masks"], rois, matched.matches)
    costs = layers.DETRMatchingCost()(rois, x["logits"], *truth)
    soft = layers.SoftNonMaxSuppression(3, sigma=0.1)(rois, x["scores"])
    outputs = {
        "multilevel_align": align(pyramid, rois),
        "rotated_align": layers.RotatedROIAlign(2, spatial_scale=5.0)(x["fine"], x["turned"]),
        "attended": layers.DeformableAttention(2, [2, 1])(pyramid, x["logits"], rois),
        "rotated_ious": layers.RotatedBoxIoU()(x["turned"], x["turned"]),
        "rotated_kept": layers.RotatedNonMaxSuppression(3, iou_threshold=0.1)(
            x["turned"], x["scores"]
        )[0],
        "soft_kept": soft[0],
        "soft_scores": soft[1],
        "assigned": layers.LinearAssignment()(*costs),
        "sampled_labels": layers.AnchorSampler(2, seed=1)(matched, training=False).labels,
        "sampled_rois": sample.boxes,
        "pasted": layers.PasteMasks()(masks, rois * 4, x["fine"]),
    }
    return shaken(keras.Model(x, outputs))


def fused_inputs(batch, height, width, rois):
    inputs = layer_inputs(batch, height, width, rois)
    wide = normal(np.random.default_rng(0), batch, 64, 3, 3)
    return {"features": inputs["features"], "rois": inputs["rois"], "wide": wide}


def fused_ops():
    """A model of `fused_inputs`, in which a CRF and channels-first pooling are each one op."""
    shapes = {"features": (None, None, 4), "rois": (None, 4), "wide": (64, None, None)}
    x = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    kernels = [CRFKernel(2.0), CRFKernel(2.0, 3.0, weight=2.0, normalize="after")]
    align = layers.ROIAlign((1, 2), spatial_scale=3.0, data_format="channels_first")
    outputs = {
        "refined": layers.DenseCRF(kernels, iterations=2)(x["features"], x["features"]),
        "align": align(x["wide"], x["rois"]),
    }
    return shaken(keras.Model(x, outputs))


def max_pooling():
    features, rois = keras.Input((4, 4, 1), name="features"), keras.Input((None, 4), name="rois")
    return keras.Model([features, rois], layers.ROIPooling(2)(features, rois))


RAMP = {
    "features": np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1),
    "rois": np.float32([[[0, 0, 3, 3]]]),
}

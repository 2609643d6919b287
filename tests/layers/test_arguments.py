import functools
import re

import keras
import pytest

from detops import layers

PYRAMID = functools.partial(layers.MultilevelROIAlign, spatial_scales=[0.25, 0.125])


@pytest.mark.parametrize(
    ("layer", "required", "name", "value"),
    [
        (layers.ROIPooling, (), "output_size", 0),
        (layers.ROIPooling, (), "output_size", (1, 2, 3)),
        (layers.ROIPooling, (2,), "method", "mean"),
        (layers.ROIPooling, (2,), "data_format", "NCHW"),
        (layers.ROIAlign, (2,), "spatial_scale", "1/16"),
        (layers.ROIAlign, (2,), "sampling_ratio", -1),
        (layers.ROIAlign, (2,), "aligned", "no"),
        (layers.RotatedROIAlign, (2,), "sampling_ratio", -1),
        (layers.MultilevelROIAlign, (2,), "spatial_scales", [0.25, 0.1]),
        (PYRAMID, (2,), "canonical_scale", 0.1),
        (PYRAMID, (2,), "canonical_size", 0),
        (layers.PSROIPooling, (2,), "group_size", 1.5),
        (layers.DeformablePSROIPooling, (2,), "sampling_ratio", 0),
        (layers.DeformablePSROIPooling, (2,), "part_size", -2),
        (layers.DeformablePSROIPooling, (2,), "offset_groups", 0),
        (layers.DeformableConv2D, (2, 3), "offset_groups", 0),
        (layers.DeformableConv2D, (2, 3), "padding", "full"),
        (layers.DeformableAttention, (), "num_heads", 0),
        (layers.DeformableAttention, (2,), "num_points", 2.5),
        (layers.DeformableAttention, (2,), "project_values", "no"),
        (layers.BoxMatcher, (), "negative_threshold", 0.6),
        (layers.AnchorSampler, (), "positive_fraction", 1.5),
        (layers.ProposalSampler, (), "num_samples", 0),
        (layers.ProposalSampler, (), "seed", 0.5),
        (layers.MaskTargets, (), "spatial_scale", 0),
        (layers.PasteMasks, (), "image_size", (1, 2, 3)),
        (layers.DETRMatchingCost, (), "box_format", "xywh"),
        (layers.DETRMatchingCost, (), "gamma", 3),
        (layers.MultiBoxTarget, (), "variances", (0.1, 0.2)),
        (layers.MultiBoxTarget, (), "variances", (1, 1, 0, 1)),
        (layers.MultiBoxTarget, (), "minimum_negative_samples", -1),
        (layers.TargetAssign, (), "background_label", 0.5),
        (layers.NonMaxSuppression, (), "max_outputs", -1),
        (layers.NonMaxSuppression, (5,), "iou_threshold", 1.5),
        (layers.RotatedNonMaxSuppression, (5,), "iou_threshold", -0.5),
        (layers.SoftNonMaxSuppression, (5,), "sigma", 0),
        (layers.PermutohedralFilter, (), "normalize", True),
        (layers.DenseCRF, (), "kernels", [3.0]),
        (layers.DenseCRF, (), "iterations", -1),
        (layers.MultiBoxLoss, (), "normalize", "anchors"),
        (layers.MultiBoxLoss, (), "huber_delta", -1.0),
    ],
)
def test_the_constructor_names_a_bad_argument_and_its_value(layer, required, name, value):
    with pytest.raises((ValueError, TypeError), match=f"`{name}`.*{re.escape(str(value))}"):
        layer(*required, **{name: value})


@pytest.mark.parametrize("shape", [(8, 8, None), (8, 8, 9), (8, 4)])
def test_learned_offsets_need_maps_whose_channels_split_evenly(shape):
    features, message = keras.Input(shape), re.escape(str((None, *shape)))
    with pytest.raises(ValueError, match=message):
        layers.DeformablePSROIPooling(2)(features, keras.Input((None, 4)))
    with pytest.raises(ValueError, match=message):
        layers.DeformableConv2D(4, 3, offset_groups=2)(features)

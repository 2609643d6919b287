import re

import keras
import pytest

from detops import layers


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
        (layers.PSROIPooling, (2,), "group_size", 1.5),
        (layers.DeformablePSROIPooling, (2,), "sampling_ratio", 0),
        (layers.DeformablePSROIPooling, (2,), "part_size", -2),
        (layers.DeformablePSROIPooling, (2,), "offset_groups", 0),
        (layers.DeformableConv2D, (2, 3), "offset_groups", 0),
        (layers.DeformableConv2D, (2, 3), "padding", "full"),
        (layers.MultiBoxTarget, (), "variances", (0.1, 0.2)),
        (layers.MultiBoxTarget, (), "variances", (1, 1, 0, 1)),
        (layers.MultiBoxTarget, (), "minimum_negative_samples", -1),
        (layers.TargetAssign, (), "background_label", 0.5),
        (layers.NonMaxSuppression, (), "max_outputs", -1),
        (layers.NonMaxSuppression, (5,), "iou_threshold", 1.5),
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

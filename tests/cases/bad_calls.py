"""Calls that must be refused: for a value inside a tensor, or for a shape or an attribute."""

import re
from typing import NamedTuple

import numpy as np

from tests.cases import samples
from tests.cases.calls import Call
from tests.cases.worked_examples import INF, NAN


class BadValue(NamedTuple):
    """A good call with `value` at `index` of `argument`.

    A CPU refuses it. A GPU cannot without a sync, and gives NaN.
    """

    good: Call
    argument: str
    index: tuple
    value: float

    @property
    def call(self):
        return self.good.with_entry(self.argument, self.index, self.value)

    @property
    def message(self):
        """A pattern for a message that names the argument, the row and the value."""
        row = self.index[0 if self.argument == "rois" else 1]
        value = re.escape(f"{self.value:g}")
        return rf"(?s)(?=.*{self.argument})(?=.*\b{row}\b)(?=.*{value}(?!\d))"


def _bad_roi(call, column, value):
    return BadValue(call, "rois", (3, column), value)


def _bad_truth(call, value):
    good = call.with_entry("labels", (1, 3), 2)
    return BadValue(good, "boxes", (1, 3, 2), value)


def _bad_index(argument, value):
    """Image 1 has four truths, of which row 2 is padding, and there are 11 anchors."""
    call = samples.assignment().with_entry("labels", 1, [5, 6, -1, 7]).with_entry("matches", 1, 0)
    return BadValue(call, argument, (1, 3), value)


ROI_FAULTS = {
    "image_past_the_batch": (0, 2),
    "image_minus_two": (0, -2),
    "fractional_image": (0, 0.5),
    "nan_image": (0, NAN),
    "nan_corner": (1, NAN),
    "infinite_corner": (4, INF),
}
BAD_ROIS = {
    f"{name}-{fault}": _bad_roi(call, *entry)
    for name, call in samples.POOLING.items()
    for fault, entry in ROI_FAULTS.items()
}
BAD_TARGETS = {
    "matching-nan_truth": _bad_truth(samples.SELECTION["matching"], NAN),
    "mining-infinite_truth": _bad_truth(samples.SELECTION["mining"], INF),
    "label_minus_two": BadValue(samples.SELECTION["mining"], "labels", (1, 3), -2),
    "nan_anchor": BadValue(samples.SELECTION["matching"], "anchors", (1, 3, 0), NAN),
    "match_past_the_truths": _bad_index("matches", 4),
    "match_minus_two": _bad_index("matches", -2),
    "match_of_a_padding_row": _bad_index("matches", 2),
    "negative_past_the_anchors": _bad_index("negatives", 11),
    "negative_minus_two": _bad_index("negatives", -2),
}

POSITION_LIMIT = 262144
BAD_POSITIONS = {
    name: BadValue(samples.filtering(shape=(2, 9)), "positions", (1, 7, 2), value)
    for name, value in {"nan_position": NAN, "infinite_position": -INF, "far_position": 3e5}.items()
}

BAD_VALUES = BAD_ROIS | BAD_TARGETS | BAD_POSITIONS


def _resized(sample, **shapes):
    call = samples.ALL[sample]
    return call.replace(**{name: np.resize(call[name], shape) for name, shape in shapes.items()})


def _changed(sample, **arguments):
    return samples.ALL[sample].replace(**arguments)


# The call, and the argument that the message must name.
BAD_SHAPES = {
    "features_of_rank_3": (_resized("max_pool", features=(7, 9, 3)), "features"),
    "rois_of_4_columns": (_resized("roi_align", rois=(6, 4)), "rois"),
    "one_channel_for_4_groups": (_resized("deformable_pool", features=(2, 7, 9, 1)), "features"),
    "channels_not_in_groups": (_resized("psroi_pool", features=(2, 7, 9, 13)), "features"),
    "channels_not_in_bins": (_resized("sensitive_align", features=(2, 7, 9, 8)), "features"),
    "one_row_of_offsets": (_resized("deformable_pool", offsets=(1, 2, 2, 4)), "offsets"),
    "odd_offset_channels": (_resized("deformable_pool", offsets=(6, 2, 2, 3)), "offsets"),
    "classes_not_dividing": (_resized("deformable_pool", offsets=(6, 2, 2, 6)), "offsets"),
    "no_parts": (_resized("deformable_pool", offsets=(6, 0, 0, 2)), "offsets"),
    "one_offset_channel": (_resized("grouped_conv", offsets=(2, 3, 3, 1)), "offsets"),
    "offsets_wider_than_output": (_resized("grouped_conv", offsets=(2, 3, 4, 24)), "offsets"),
    "offsets_of_one_image": (_resized("grouped_conv", offsets=(1, 3, 3, 24)), "offsets"),
    "offset_groups_not_dividing": (_resized("grouped_conv", offsets=(2, 3, 3, 36)), "offsets"),
    "mask_short_of_a_tap": (_resized("masked_conv", mask=(2, 6, 7, 8)), "mask"),
    "anchors_of_3_images": (_resized("matching", anchors=(3, 40, 4)), "anchors"),
    "fewer_labels_than_boxes": (_resized("matching", labels=(2, 4)), "labels"),
    "fewer_logits_than_anchors": (_resized("mining", logits=(2, 39, 4)), "logits"),
    "more_matches_than_anchors": (_resized("assignment", matches=(2, 12)), "matches"),
    "negatives_of_one_image": (_resized("assignment", negatives=(1, 5)), "negatives"),
    "fewer_scores_than_boxes": (_resized("nms", scores=(2, 29)), "scores"),
    "fewer_classes_than_boxes": (_resized("class_nms", labels=(2, 29)), "labels"),
    "no_position_dimensions": (_resized("filter", positions=(2, 4, 5, 0)), "positions"),
    "17_position_dimensions": (_resized("filter", positions=(2, 4, 5, 17)), "positions"),
}

# Faults that the Python functions find, where no single kernel sees both tensors.
BAD_COMBINATIONS = {
    "kernel_depth_not_dividing": (_resized("masked_conv", kernel=(3, 3, 3, 3)), "kernel"),
    "filters_not_in_groups": (_resized("grouped_conv", kernel=(2, 3, 2, 5)), "kernel"),
    "transposed_positions": (_resized("filter", positions=(2, 5, 4, 3)), "positions"),
    "transposed_image": (_resized("crf", image=(2, 6, 5, 3)), "image"),
}

BAD_ATTRIBUTES = {
    f"{sample}-{argument}={value}": (_changed(sample, **{argument: value}), argument)
    for sample, argument, value in [
        ("max_pool", "output_size", 0),
        ("max_pool", "output_size", (2, 2, 2)),
        ("max_pool", "output_size", 2.5),
        ("max_pool", "method", "nearest"),
        ("max_pool", "spatial_scale", NAN),
        ("max_pool", "data_format", "NCHW"),
        ("roi_align", "spatial_scale", -1.0),
        ("roi_align", "sampling_ratio", 2**30),
        ("psroi_pool", "group_size", -1),
        ("deformable_pool", "sampling_ratio", 0),
        ("masked_conv", "strides", 0),
        ("masked_conv", "dilation_rate", 0),
        ("masked_conv", "padding", "full"),
        ("masked_conv", "padding", -1),
        ("matching", "variances", (0.1, 0.1, 0.2)),
        ("matching", "variances", (0.1, 0.1, 0.0, 0.2)),
        ("mining", "logits", None),
        ("mining", "negative_mining_thresh", 0.0),
        ("mining", "minimum_negative_samples", -1),
        ("nms", "max_outputs", -1),
        ("nms", "iou_threshold", NAN),
        ("filter", "normalize", "both"),
        ("crf", "iterations", -1),
        ("crf", "image", None),
    ]
}

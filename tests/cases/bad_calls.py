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
        row = self.index[0 if self.argument in ("rois", "counts") else 1]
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
} | {
    "rotated_align-nan_angle": _bad_roi(samples.POOLING["rotated_align"], 5, NAN),
    "rotated_align-infinite_angle": _bad_roi(samples.POOLING["rotated_align"], 5, -INF),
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

# An assignment has no float to make NaN, so a GPU leaves that image without matches.
BAD_COUNTS = {
    name: BadValue(samples.SELECTION["least_cost"], "counts", (1,), value)
    for name, value in {"count_past_the_columns": 10, "negative_count": -1}.items()
}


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
    "level_of_other_channels": (_resized("multilevel_align", level2=(2, 3, 3, 4)), "features"),
    "level_of_one_image": (_resized("multilevel_align", level1=(1, 5, 6, 3)), "features"),
    "locations_of_3_heads": (_resized("uneven_attention", locations=(2, 4, 3, 5, 2)), "locations"),
    "locations_in_3_dimensions": (_resized("attention", locations=(2, 4, 2, 2, 3, 3)), "locations"),
    "weights_of_fewer_queries": (_resized("uneven_attention", weights=(2, 3, 2, 5)), "weights"),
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
    "rotated_boxes_without_angles": (_resized("rotated_nms", boxes=(2, 30, 4)), "boxes"),
    "soft_boxes_with_angles": (_resized("soft_nms", boxes=(2, 30, 5)), "boxes"),
    "fewer_soft_scores_than_boxes": (_resized("soft_nms", scores=(2, 29)), "scores"),
    "second_boxes_without_angles": (_resized("rotated_iou", boxes2=(2, 9, 4)), "boxes2"),
    "counts_of_3_images": (_resized("least_cost", counts=(3,)), "counts"),
    "no_position_dimensions": (_resized("filter", positions=(2, 4, 5, 0)), "positions"),
    "17_position_dimensions": (_resized("filter", positions=(2, 4, 5, 17)), "positions"),
}

# Faults that the Python functions find, where no single kernel sees both tensors.
BAD_COMBINATIONS = {
    "kernel_depth_not_dividing": (_resized("masked_conv", kernel=(3, 3, 3, 3)), "kernel"),
    "filters_not_in_groups": (_resized("grouped_conv", kernel=(2, 3, 2, 5)), "kernel"),
    "level_of_rank_3": (_resized("multilevel_align", level1=(5, 6, 3)), "features"),
    "rotated_rois_without_images": (_resized("rotated_align", rois=(6, 5)), "rois"),
    "rotated_rois_without_angles": (_resized("rotated_align", rois=(2, 3, 4)), "rois"),
    "values_short_of_a_cell": (_resized("attention", values=(2, 40, 2, 3)), "level_shapes"),
    "values_with_a_spare_cell": (_resized("attention", values=(2, 42, 2, 3)), "level_shapes"),
    "values_without_heads": (_resized("attention", values=(2, 41, 6)), "values"),
    "levels_and_points_swapped": (
        _resized("attention", locations=(2, 4, 2, 3, 2, 2), weights=(2, 4, 2, 3, 2)),
        "locations|weights",
    ),
    "weights_alone_swapped": (_resized("attention", weights=(2, 4, 2, 3, 2)), "weights"),
    "boxes_that_do_not_broadcast": (_resized("rotated_iou", boxes2=(3, 9, 5)), "boxes2"),
    "costs_without_a_batch": (_resized("least_cost", costs=(6, 9)), "costs"),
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
        ("multilevel_align", "spatial_scales", (0.5, 0.25)),
        ("multilevel_align", "spatial_scales", (0.125, 0.25, 0.5)),
        ("multilevel_align", "spatial_scales", (0.5, 0.25, 0.0625)),
        ("multilevel_align", "spatial_scales", (0.0, 0.0, 0.0)),
        ("multilevel_align", "spatial_scales", 0.5),
        ("multilevel_align", "canonical_scale", 0.3),
        ("multilevel_align", "canonical_scale", -0.25),
        ("multilevel_align", "canonical_size", 0),
        ("multilevel_align", "canonical_size", NAN),
        ("multilevel_align", "sampling_ratio", 1025),
        ("rotated_align", "output_size", 0),
        ("rotated_align", "spatial_scale", 0.0),
        ("rotated_align", "sampling_ratio", 1025),
        ("attention", "level_shapes", ()),
        ("attention", "level_shapes", (41, 1)),
        ("attention", "level_shapes", ((5, 7), (6,))),
        ("attention", "level_shapes", ((5, 7), (-3, -2))),
        ("attention", "level_shapes", ((5, 7), (1.5, 4))),
        ("uneven_attention", "points_per_level", (5,)),
        ("uneven_attention", "points_per_level", (2, 2)),
        ("uneven_attention", "points_per_level", (6, -1)),
        ("masked_conv", "strides", 0),
        ("masked_conv", "dilation_rate", 0),
        ("masked_conv", "padding", "full"),
        ("masked_conv", "padding", -1),
        ("matching", "variances", (0.1, 0.1, 0.2)),
        ("matching", "variances", (0.1, 0.1, 0.0, 0.2)),
        ("matching", "padded_anchors", "yes"),
        ("mining", "logits", None),
        ("mining", "negative_mining_thresh", 0.0),
        ("mining", "minimum_negative_samples", -1),
        ("nms", "max_outputs", -1),
        ("nms", "iou_threshold", NAN),
        ("rotated_nms", "iou_threshold", 1.5),
        ("soft_nms", "max_outputs", -1),
        ("soft_nms", "sigma", 0.0),
        ("soft_nms", "sigma", INF),
        ("soft_nms", "score_threshold", NAN),
        ("filter", "normalize", "both"),
        ("crf", "iterations", -1),
        ("crf", "image", None),
    ]
}

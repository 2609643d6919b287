"""The fallback of each raw op: the same function, written in stock TensorFlow ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from detops.ops.mean_field import refine_in_steps
from detops.portable.check_row_lengths import check_row_lengths
from detops.portable.deform_sample import deform_sample
from detops.portable.deformable_attention import deformable_attention
from detops.portable.lattice_build import lattice_build
from detops.portable.lattice_filter import lattice_filter, mean_field_update
from detops.portable.linear_assignment import linear_assignment
from detops.portable.multibox_target import multibox_target
from detops.portable.multilevel_roi_align import multilevel_roi_align
from detops.portable.nms import nms, rotated_nms
from detops.portable.roi_max_pool import roi_max_pool
from detops.portable.roi_sample import roi_sample
from detops.portable.rotated_box_iou import rotated_box_iou
from detops.portable.rotated_roi_align import rotated_roi_align
from detops.portable.soft_nms import soft_nms
from detops.portable.target_assign import target_assign
from detops_kernels import OPS


def _in_either_layout(pool: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Gives the fallback of a ROI op the attribute `channels_first`."""

    def run(features: tf.Tensor, channels_first: bool, **arguments: Any) -> tf.Tensor:
        if not channels_first:
            return pool(features, **arguments)
        return tf.transpose(
            pool(tf.transpose(features, [0, 2, 3, 1]), **arguments), [0, 1, 4, 2, 3]
        )

    return run


FALLBACKS: dict[str, Callable[..., Any]] = {
    "RoiMaxPool": roi_max_pool,
    "RoiSample": _in_either_layout(roi_sample),
    "MultilevelRoiAlign": multilevel_roi_align,
    "RotatedRoiAlign": _in_either_layout(rotated_roi_align),
    "RotatedBoxIou": rotated_box_iou,
    "DeformSample": deform_sample,
    "DeformableAttention": deformable_attention,
    "MultiBoxTarget": multibox_target,
    "TargetAssign": target_assign,
    "LinearAssignment": linear_assignment,
    "Nms": nms,
    "RotatedNms": rotated_nms,
    "SoftNms": soft_nms,
    "LatticeBuild": lattice_build,
    "LatticeFilter": lattice_filter,
    "MeanFieldUpdate": mean_field_update,
    "DenseCrf": lambda **arguments: refine_in_steps(**arguments, run=run_fallback),
    "SwapAxes": lambda values: tf.transpose(values, [0, 2, 1]),
    "CheckRowLengths": check_row_lengths,
}

NOT_FOR_EDGE = {
    # A lattice is a hash table, whose size depends on the image.
    **dict.fromkeys(
        ["LatticeBuild", "LatticeFilter", "MeanFieldUpdate", "DenseCrf"],
        "permutohedral_filter or dense_crf",
    ),
    # These serve training.
    "MultiBoxTarget": "multibox_target",
    "TargetAssign": "target_assign",
    "LinearAssignment": "linear_assignment",
    "CheckRowLengths": "ragged arguments",
}
"""The ops whose fallbacks need TensorFlow itself, and what users know each as."""


def run_fallback(op: str, /, **arguments: Any) -> Any:
    """`raw_op` in stock ops. Attributes and static shapes must have passed the op's own check."""
    arguments = {**OPS[op].attrs, **arguments}
    floats = {name: float(np.float32(x)) for name, x in arguments.items() if isinstance(x, float)}
    return FALLBACKS[op](**arguments | floats)

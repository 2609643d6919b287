"""ONNX's published cases of the ops that we share with it, from the installed `onnx` package."""

import functools
import importlib
from unittest import mock

import numpy as np
import pytest

from tests.cases.calls import Call
from tests.cases.vectors import assert_close

# roi_align has no mode "max", so `roialign_mode_max` is not among them.
_SUPPRESSIONS = """
    center_point_box_format flipped_coordinates identical_boxes iou_threshold_boundary
    limit_output_size scalar_inputs single_box suppress_by_IOU suppress_by_IOU_and_scores
    two_batches two_classes
""".split()  # noqa: SIM905
NAMES = [
    *("roialign_aligned_false", "roialign_aligned_true"),
    *(f"nonmaxsuppression_{name}" for name in _SUPPRESSIONS),
    *("basic_deform_conv_with_padding", "basic_deform_conv_without_padding"),
    *("deform_conv_with_mask_bias", "deform_conv_with_multiple_offset_groups"),
]

each_case = pytest.mark.parametrize("name", NAMES)


@functools.cache
def published():
    """The op, the attributes, the inputs and the output of each case, by name."""
    onnx, cases = pytest.importorskip("onnx"), {}  # A GPU machine may lack it.

    def record(node, inputs, outputs, name, **_):
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        cases[name.removeprefix("test_")] = node.op_type, attributes, inputs, *outputs

    # A module passes its cases to `expect` as it is imported. Collecting every op's is slow.
    nodes = importlib.import_module("onnx.backend.test.case.node")
    with mock.patch.object(nodes, "expect", record):
        for module in "roialign", "nonmaxsuppression", "deformconv":
            importlib.import_module(f"{nodes.__name__}.{module}")
    return cases


def _channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1))


def _roi_align(forward, x, rois, images, *, output_height, output_width, **attributes):
    call = Call(
        "roi_align",
        features=_channels_last(x),
        rois=np.column_stack([images, rois]).astype(np.float32),
        output_size=(output_height, output_width),
        aligned=attributes.pop("coordinate_transformation_mode") == b"half_pixel",
        **attributes,
    )
    return forward(call).transpose(0, 3, 1, 2)


def _nms(forward, boxes, scores, max_outputs, iou_threshold, score_threshold, center_point_box=0):
    """Returns rows `(image, class, box)`. Each class of an image is an image of ours."""
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=-1)
    batch, classes, count = scores.shape
    call = Call(
        "nms",
        boxes=np.repeat(boxes, classes, axis=0),
        scores=scores.reshape(batch * classes, count),
        max_outputs=max_outputs.item(),
        iou_threshold=iou_threshold.item(),
        score_threshold=score_threshold.item(),
    )
    indices = forward(call)[0].reshape(batch, classes, -1)
    return np.column_stack([np.argwhere(indices >= 0)[:, :2], indices[indices >= 0]])


def _deform_conv(forward, x, w, offset, bias=0, mask=None, *, pads, kernel_shape, offset_group=1):
    assert pads[:2] == pads[2:] and offset.shape[1] == 2 * offset_group * np.prod(kernel_shape)
    call = Call(
        "deform_conv2d",
        features=_channels_last(x),
        offsets=_channels_last(offset),
        kernel=np.ascontiguousarray(w.transpose(2, 3, 1, 0)),
        mask=None if mask is None else _channels_last(mask),
        padding=tuple(pads[:2]),
    )
    return (forward(call) + bias).transpose(0, 3, 1, 2)


# The results of RoiAlign are published to four decimal places, and so are its inputs.
_OPS = {
    "RoiAlign": (_roi_align, 1e-4),
    "NonMaxSuppression": (_nms, 0),
    "DeformConv": (_deform_conv, 1e-6),
}


def assert_passes(implementation, name):
    op, attributes, inputs, want = published()[name]
    run, tolerance = _OPS[op]
    assert_close(run(implementation.forward, *inputs, **attributes), want, tolerance)

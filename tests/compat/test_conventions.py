"""What the wrappers add to the ops, on values small enough to work out."""

import numpy as np
import pytest
import tensorflow as tf

from detops.compat import mxnet, openvino, paddle
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, in_modes

RAMP = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
ROI = np.float32([[0, 0, 0, 3, 3]])
QUARTERS = np.float32([[[0, 0, 1, 1], [1, 0, 2, 1], [0, 1, 1, 2], [1, 1, 2, 2]]]) / 2
PADDING = [-1] * 5


def rois_in(*images):
    return [[image, 0, 0, 3, 3] for image in images]


def test_mxnet_pooling_pads_any_image_out_of_range():
    pooled = mxnet.ROIPooling(RAMP, rois_in(-2, 1, -1, 0), (1, 1), 1.0)
    assert pooled.numpy().ravel().tolist() == [0, 0, 0, 15]


def test_openvino_pooling_ends_at_the_first_padding_row():
    pooled = openvino.ROIPooling(RAMP, rois_in(0, -1, 0, 7), (1, 1), 1.0)
    assert pooled.numpy().ravel().tolist() == [15, 0, 0, 0]


def test_offsets_do_nothing_at_the_default_trans_std():
    sizes = {"output_dim": 1, "group_size": 1, "pooled_size": 2, "spatial_scale": 1.0}
    pooled = mxnet.DeformablePSROIPooling(RAMP, ROI, np.ones((1, 2, 2, 2), np.float32), **sizes)
    assert pooled.numpy().ravel().tolist() == [0, 1.5, 6, 7.5]


@pytest.mark.parametrize(
    ("label", "options", "want"),
    [
        ([PADDING, [0, 0, 0, 0.5, 0.5]], {}, [1, 0, 0, 0]),
        ([PADDING], {}, [0, 0, 0, 0]),
        ([PADDING], {"negative_mining_ratio": 3, "minimum_negative_samples": 2}, [0, 0, -1, -1]),
        ([PADDING], {"negative_mining_ratio": 3, "ignore_label": 0.5}, [0.5] * 4),
    ],
)
def test_multibox_target_with_padding(label, options, want):
    *_, cls_target = mxnet.MultiBoxTarget(
        QUARTERS, [label], np.zeros((1, 2, 4), np.float32), **options
    )
    assert_close(cls_target, [want], 0)


def test_mxnet_takes_an_anchor_of_zeros_for_background():
    anchors = np.float32([[[0, 0, 0, 0], [0, 0, 0.5, 0.5]]])
    logits = np.zeros((1, 2, 2), np.float32)
    *_, cls_target = mxnet.MultiBoxTarget(anchors, [[[0, 0, 0, 0.5, 0.5]]], logits)
    assert_close(cls_target, [[0, 1]], 0)


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"nms_threshold": 0.5}, [0.75, -1]),
        ({"nms_threshold": 0.51}, [0.75, 0.5]),
        ({"nms_threshold": 0.51, "nms_topk": 1}, [0.75, -1]),
        ({"nms_threshold": 0, "threshold": 0.5}, [0.5, 0.75]),
        ({"nms_threshold": 0, "threshold": 0.51}, [0.75, -1]),
    ],
)
def test_detection_thresholds_are_inclusive(options, want):
    anchor, cls_prob = [[[0, 0, 1, 1], [0, 0, 1, 0.5]]], [[[0.5, 0.25], [0.5, 0.75]]]
    rows = mxnet.MultiBoxDetection(cls_prob, tf.zeros((1, 8)), anchor, **options)
    assert_close(rows[0, :, 1], want, 0)


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("flipped", [[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0]])
def test_a_flipped_detection_overlaps_nothing(mode, flipped):
    anchor = np.float32([[flipped, [0, 0, 1, 1], flipped, flipped]])
    loc_pred = np.float32([[0] * 14 + [1000] * 2])  # The last box becomes infinite.
    cls_prob = np.float32([[[0] * 4, [0.75, 0.5, 0.25, 0.125]]])
    tensors = {"cls_prob": cls_prob, "loc_pred": loc_pred, "anchor": anchor}
    rows = mode.run(lambda x: mxnet.MultiBoxDetection(**x, nms_topk=4), tensors)
    assert rows[0, :, 1].tolist() == [0.75, 0.5, 0.25, -1]
    assert rows[0, :3, 2:].tolist() == anchor[0, :3].tolist()


def test_a_flipped_proposal_overlaps_nothing():
    cls_prob = np.float32([[[[0, 0]], [[0.9, 0.1]]]])
    # Both anchors go to the first cell, the second with its sides swapped.
    bbox_pred = np.float32([[0, 0, 0, 0], [0, 0, -32, 0]]).T.reshape(1, 4, 1, 2)
    options = {"scales": [1], "ratios": [1], "rpn_post_nms_top_n": 2, "rpn_min_size": 0}
    rois = mxnet.MultiProposal(cls_prob, bbox_pred, [[16, 32, 1]], iou_loss=True, **options)
    assert rois.numpy().tolist() == [[0, 0, 0, 15, 15], [0, 16, 0, 0, 15]]


def test_proposals_skip_a_nan_delta_and_repeat_the_rest():
    cls_prob = np.float32([[[[0, 0]], [[0.9, 0.1]]]])
    bbox_pred = np.zeros((1, 4, 1, 2), np.float32)
    bbox_pred[0, 2, 0, 0] = np.nan
    options = {"scales": [1], "ratios": [1], "rpn_post_nms_top_n": 2}
    rois = mxnet.MultiProposal(cls_prob, bbox_pred, [[16, 32, 1]], **options)
    assert rois.numpy().tolist() == [[0, 16, 0, 31, 15]] * 2


LABELS = {
    "X": np.int64([[[3]], [[5]], [[7]]]),
    "X_lod": np.int64([0, 1, 1, 3]),
    "MatchIndices": np.int32([[0, -1], [-1, -1], [1, 0]]),
    "NegIndices": np.int32([[1]]),
    "NegIndices_lod": np.int64([0, 0, 1, 1]),
}


@in_modes()
def test_paddle_with_an_image_without_rows(mode):
    out, weight = mode.run(lambda x: paddle.target_assign(**x), LABELS)
    assert (out.dtype, out[..., 0].tolist()) == (np.int64, [[3, 0], [0, 0], [7, 5]])
    assert weight[..., 0].tolist() == [[1, 0], [0, 1], [1, 1]]


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"MatchIndices": np.int32([[1, -1], [-1, -1], [1, 0]])}, "matches"),
        ({"NegIndices": np.int32([[2]])}, "negatives"),
    ],
    ids=["row_of_another_image", "negative_past_the_anchors"],
)
def test_paddle_refuses_indices_out_of_range(mode, change, named):
    with tf.device("CPU"), pytest.raises(tf.errors.InvalidArgumentError, match=named):
        mode.run(lambda x: paddle.target_assign(**x), LABELS | change)


POOL = {"data": RAMP, "rois": ROI, "spatial_scale": 1.0, "output_dim": 1, "pooled_size": 1}
DEFORM = POOL | {"group_size": 1, "trans": tf.zeros((1, 2, 1, 1))}
CONVOLVE = {
    "data": RAMP,
    "offset": tf.zeros((1, 2, 4, 4)),
    "mask": tf.ones((1, 1, 4, 4)),
    "weight": tf.ones((2, 1, 1, 1)),
    "bias": tf.ones(2),
    "kernel": (1, 1),
    "num_filter": 2,
}
DETECT = {"cls_prob": tf.ones((1, 2, 4)), "loc_pred": tf.zeros((1, 16)), "anchor": QUARTERS}
MATCH = {"anchor": QUARTERS, "cls_pred": tf.ones((1, 2, 4))}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (mxnet.PSROIPooling, POOL | {"output_dim": 2}, r"`data`.*= 2.*\(1, 1, 4, 4\)"),
        (mxnet.DeformablePSROIPooling, DEFORM | {"trans": None}, "`trans` is needed"),
        (mxnet.DeformablePSROIPooling, DEFORM | {"part_size": 3}, r"`trans`.*3, 3\)"),
        (mxnet.ModulatedDeformableConvolution, CONVOLVE | {"num_filter": 4}, r"`weight`.*\(4,"),
        (mxnet.ModulatedDeformableConvolution, CONVOLVE | {"num_group": 2}, "`num_group` is 2"),
        (mxnet.ModulatedDeformableConvolution, CONVOLVE | {"bias": None}, "`bias` is needed"),
        (mxnet.MultiBoxPrior, {"data": RAMP, "ratios": [0]}, r"`ratios`.*\[0\]"),
        (mxnet.MultiBoxTarget, MATCH | {"label": QUARTERS}, r"`label`.*\(1, 4, 4\)"),
        (mxnet.MultiBoxDetection, DETECT | {"background_id": 1}, "`background_id`.*is 1"),
        (mxnet.MultiBoxDetection, DETECT | {"loc_pred": tf.zeros((1, 12))}, r"`loc_pred`.*12"),
        (paddle.target_assign, LABELS | {"X_lod": [0, 2, 1, 3]}, r"`X_lod`.*\[0, 2, 1, 3\]"),
        (paddle.target_assign, LABELS | {"NegIndices_lod": [0, 0, 1, 2]}, "`NegIndices_lod`"),
    ],
)
def test_arguments_that_disagree_are_refused(function, arguments, message):
    with pytest.raises(ValueError, match=f"^{function.__name__}: .*{message}"):
        function(**arguments)

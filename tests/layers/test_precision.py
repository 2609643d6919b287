"""Boxes that mixed precision has rounded are refused, with the cure."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers
from detops.compat import mxnet, openvino

BOXES = np.float32([[[0, 0, 517.7, 300]]])
MAP = tf.ones((1, 4, 4, 4))
CURE = 'autocast=False.*dtype="float32"'


def indexed(boxes):
    return tf.pad(boxes[0], [[0, 0], [1, 0]])


# Each takes boxes of shape (1, 1, 4), and is listed under the argument that it must name.
FUNCTIONS = [
    ("rois", lambda x: detops.roi_pool(MAP, x, 1)),
    ("rois", lambda x: detops.roi_align(MAP, tf.RaggedTensor.from_tensor(x), 1)),
    ("rois", lambda x: detops.psroi_pool(MAP, [x[0]], 2)),
    ("rois", lambda x: detops.deformable_psroi_pool(MAP, x, None, 2)),
    ("anchors", lambda x: detops.multibox_target(x, BOXES, [[0]])),
    ("boxes", lambda x: detops.multibox_target(BOXES, x, [[0]])),
    ("boxes", lambda x: detops.nms(x, [[1.0]], 1)),
    ("boxes2", lambda x: detops.box_iou(BOXES, x)),
    ("boxes", lambda x: detops.encode_boxes(BOXES, x)),
    ("anchors", lambda x: detops.decode_boxes(x, BOXES * 0)),
    ("anchors", lambda x: detops.decode_detections(x, BOXES * 0, [[[0.0, 1.0]]])),
    ("anchors", lambda x: detops.generate_proposals(x, BOXES * 0, [[1.0]], (9, 9))),
    ("image_size", lambda x: detops.generate_proposals(BOXES, BOXES * 0, [[1.0]], x[0, :, 2:])),
    ("rois", lambda x: mxnet.ROIPooling(MAP, indexed(x), (1, 1), 1.0)),
    ("rois", lambda x: mxnet.ROIAlign(MAP, indexed(x), (1, 1), 1.0)),
    ("label", lambda x: mxnet.MultiBoxTarget(BOXES, indexed(x)[None], tf.ones((1, 2, 1)))),
    ("anchor", lambda x: mxnet.MultiBoxDetection(tf.ones((1, 2, 1)), tf.zeros((1, 4)), x)),
    ("rois", lambda x: openvino.ROIPooling(MAP, indexed(x), (1, 1), 1.0)),
]


class Calling(keras.Model):
    """A user's subclassed model."""

    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def call(self, boxes):
        return self.function(boxes)


@pytest.mark.parametrize(("name", "function"), FUNCTIONS)
def test_a_function_refuses_half_precision_only_in_a_mixed_layer(name, function):
    with pytest.raises(TypeError, match=f"`{name}` arrived as bfloat16.*{CURE}"):
        Calling(function, dtype="mixed_bfloat16")(BOXES)
    cured = Calling(function, dtype="mixed_bfloat16", autocast=False)(BOXES)
    tf.nest.map_structure(np.testing.assert_array_equal, *flat(cured, function(tf.constant(BOXES))))
    rounded = tf.cast(BOXES, tf.bfloat16)
    as_given = flat(function(rounded), function(tf.cast(rounded, tf.float32)))
    tf.nest.map_structure(np.testing.assert_array_equal, *as_given)


def flat(*results):
    return [tf.nest.flatten(result, expand_composites=True) for result in results]


def test_a_layer_between_does_not_hide_the_rounding(mixed_policy):
    inner = Calling(lambda x: detops.roi_align(MAP, x, 1), autocast=False, dtype="float32")
    with pytest.raises(TypeError, match=f"`rois` arrived as {mixed_policy.compute_dtype}"):
        Calling(inner)(BOXES)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("rois", lambda x: layers.ROIPooling(2)(MAP, x)),
        ("rois", lambda x: layers.DeformablePSROIPooling(2)(MAP, x)),
        ("boxes", lambda x: layers.MultiBoxTarget()(BOXES, x, np.int32([[0]]))),
        ("boxes", lambda x: layers.NonMaxSuppression(1)(x, tf.ones((1, 1)))),
        ("boxes", lambda x: layers.SoftNonMaxSuppression(1)(x, tf.ones((1, 1)))),
        ("boxes2", lambda x: layers.RotatedBoxIoU()(tf.ones((1, 1, 5)), x)),
        ("rois", lambda x: layers.MultilevelROIAlign(1, spatial_scales=[1])([MAP], x)),
        ("anchors", lambda x: layers.BoxMatcher()(x, BOXES, np.int32([[0]]))),
        (
            "proposals",
            lambda x: layers.ProposalSampler()(x, detops.match_boxes(BOXES, BOXES, [[0]])),
        ),
        ("rois", lambda x: layers.MaskTargets()(MAP, x, np.int32([[0]]))),
        ("boxes", lambda x: layers.PasteMasks(2)(MAP[:, :1], x)),
        ("boxes", lambda x: layers.DETRMatchingCost()(BOXES, BOXES, x, np.int32([[0]]))),
    ],
)
def test_a_layer_always_refuses_it(name, call):
    for boxes in tf.cast(BOXES, tf.float16), keras.Input((1, 4), dtype="bfloat16"):
        with pytest.raises(TypeError, match=f"`{name}` arrived as b?float16.*{CURE}"):
            call(boxes)


def test_a_stored_model_that_rounds_its_boxes_opens_and_can_be_repaired(tmp_path, monkeypatch):
    with monkeypatch.context() as without_the_check:
        without_the_check.setattr("detops.layers.base.refuse_half", lambda **_: None)
        features, rois = keras.Input((4, 4, 4)), keras.Input((1, 4))
        passed = keras.layers.Rescaling(1.0, dtype="mixed_bfloat16", name="between")(rois)
        pooled = layers.ROIAlign(1, spatial_scale=0.005)(keras.layers.Dense(2)(features), passed)
        stored = keras.Model([features, rois], pooled)
        stored.save(tmp_path / "model.keras")

    model = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(TypeError, match=CURE):
        model([MAP.numpy(), BOXES])
    model.get_layer("between").dtype_policy = "float32"
    kernel, bias = stored.get_weights()
    np.testing.assert_allclose(model([MAP.numpy(), BOXES])[0, 0, 0, 0], kernel.sum(0) + bias, 1e-5)

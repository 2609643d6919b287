"""Mask targets and pasting."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from tests import references
from tests.boxes import reference
from tests.boxes.reference import random_boxes
from tests.boxes.test_geometry import empty_sizes
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, GRAPH, in_modes


def matched_masks(batch, truths, num_rois):
    rng = np.random.default_rng(0)
    return {
        "masks": rng.random((batch, truths, 24, 30)) > 0.5,
        "rois": random_boxes(rng, batch, num_rois),
        "matches": rng.integers(-1, truths, (batch, num_rois)),
    }


def crop(mode, tensors, **options):
    return mode.run(lambda x: detops.mask_targets(**x, output_size=(3, 5), **options), tensors)


def paste(mode, masks, boxes, image_size):
    tensors = {"masks": masks, "boxes": boxes, "image": np.zeros(image_size)}
    return mode.run(
        lambda x: detops.paste_masks(x["masks"], x["boxes"], tf.shape(x["image"])), tensors
    )


@in_modes()
@pytest.mark.parametrize("sizes", [(2, 3, 6), *empty_sizes(2, 3, 6)])
def test_a_target_is_roi_align_of_the_matched_mask(mode, sizes):
    x, want = matched_masks(*sizes), np.zeros((sizes[0], sizes[2], 3, 5))
    for (image, row), match in np.ndenumerate(x["matches"]):
        if match >= 0:
            mask = np.float32(x["masks"][image, match])[None, :, :, None]
            roi = np.float32([[0, *x["rois"][image, row]]])
            want[image, row] = references.roi_align(mask, roi, (3, 5), spatial_scale=0.5)[
                0, :, :, 0
            ]
    assert_close(crop(mode, x, spatial_scale=0.5), want, 1e-5)


def test_images_without_truths_have_targets_of_zeros():
    assert_close(crop(EAGER, matched_masks(2, 0, 6)), np.zeros((2, 6, 3, 5)), 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
def test_masks_may_be_numbers(dtype):
    x = matched_masks(2, 3, 6)
    got = crop(EAGER, x | {"masks": x["masks"].astype(dtype)})
    assert got.dtype == (np.float64 if dtype == np.float64 else np.float32)
    assert_close(got, crop(EAGER, x), 1e-5)


def test_a_match_past_the_last_truth_never_reads_the_next_image():
    x = matched_masks(2, 3, 2) | {"matches": np.int32([[0, 3], [0, -1]])}
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"3 truths.*row 1 of image 0.*match 3"
    ):
        crop(GRAPH, x)
    x["rois"][1] = np.nan  # Only the first of the two is matched.
    assert np.isnan(crop(COMPILED, x)).all((2, 3)).tolist() == [[False, True], [True, False]]


def test_fit_does_not_take_five_labels_an_image_for_flat_rois():
    class Cropper(keras.Model):
        def call(self, inputs):
            return detops.mask_targets(*inputs, 2)

    model = Cropper()
    model.add_weight(())
    model.compile("sgd", lambda _, crops: tf.reduce_mean(crops) + 0 * model.weights[0])
    inputs = np.ones((2, 1, 4, 4)), np.tile([0.0, 0, 4, 4], (2, 5, 1)), np.zeros((2, 5), np.int32)
    assert model.fit(inputs, np.zeros(2), verbose=0).history["loss"] == [1]


@in_modes()
@pytest.mark.parametrize("sizes", [(2, 3), *empty_sizes(2, 3)])
def test_pasting_equals_the_reference(mode, sizes):
    rng = np.random.default_rng(0)
    masks, boxes = rng.random((*sizes, 4, 6), np.float32), random_boxes(rng, *sizes) / 3
    want = [reference.paste_mask(masks[at], boxes[at], (17, 21)) for at in np.ndindex(sizes)]
    assert_close(paste(mode, masks, boxes, (17, 21)), np.reshape(want, (*sizes, 17, 21)), 1e-5)


@in_modes()
def test_a_box_without_area_pastes_nothing_and_a_non_finite_one_nan(mode):
    boxes = np.float32([[[0, 0, 0, 0], [3, 0, 1, 4], [0, 0, np.nan, 4], [0, 0, np.inf, 4]]])
    masks = np.float32([[np.nan, 1, 1, 1]])[..., None, None]
    want = np.broadcast_to(np.reshape([0, 0, np.nan, np.nan], (1, 4, 1, 1)), (1, 4, 4, 4))
    assert_close(paste(mode, masks, boxes, (4, 4)), want, 0)


def test_pasting_a_target_restores_the_mask():
    y, x = np.mgrid[:40, :50] + 0.5
    disc = (np.hypot(x - 30, y - 17) < 11)[None, None]
    box = [[[18.3, 5.6, 41.9, 28.2]]]
    pasted = detops.paste_masks(detops.mask_targets(disc, box, [[0]], 56), box, (40, 50))
    np.testing.assert_equal(pasted.numpy() > 0.5, disc)


def test_pasting_has_a_gradient_to_the_masks():
    masks = tf.Variable(tf.zeros((1, 1, 2, 2)))
    with tf.GradientTape() as tape:
        pasted = detops.paste_masks(masks, [[[4, 4, 10, 8]]], (16, 16))
    assert_close(tape.gradient(pasted, masks), np.full((1, 1, 2, 2), 6), 1e-6)  # A cell's area.


def test_shapes_are_static_for_an_unknown_batch():
    def both(masks, rois, matches):
        targets = detops.mask_targets(masks, rois, matches)
        return targets, detops.paste_masks(targets, rois, (24, 30))

    specs = map(tf.TensorSpec, ([None] * 4, [None, 6, 4], [None, 6]))
    shapes = tf.function(both).get_concrete_function(*specs).output_shapes
    assert [shape.as_list() for shape in shapes] == [[None, 6, 28, 28], [None, 6, 24, 30]]


def test_masks_from_0_to_255_are_refused():
    masks = np.full((1, 1, 4, 4), 255, np.uint8)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`masks`.*reaches 255"):
        detops.mask_targets(masks, [[[0, 0, 4, 4]]], [[0]], 2)


def test_one_image_size_serves_both_axes():
    assert detops.paste_masks(tf.ones((1, 1, 2, 2)), [[[0, 0, 2, 2]]], 5).shape == (1, 1, 5, 5)

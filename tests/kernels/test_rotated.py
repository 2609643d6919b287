"""Rotated boxes on the hard cases, and rotated ROI align where it must equal the upright one."""

import functools

import numpy as np
import pytest

from tests.cases import samples
from tests.cases.calls import Call, Reference, assert_results_close, evaluate
from tests.cases.rotated_pairs import PAIRS, pair_by_pair
from tests.cases.vectors import assert_close
from tests.kernels.driver import on_backends

pytestmark = on_backends()


@functools.cache
def exact_overlaps(name):
    """The reference's, which tests/references compares with shapely's."""
    return Reference().forward(pair_by_pair(PAIRS[name]))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("name", PAIRS)
def test_overlaps(kernels, name, dtype, tolerance):
    ious = kernels.forward(pair_by_pair(PAIRS[name].astype(dtype)))
    assert_close(ious, exact_overlaps(name), tolerance)
    assert ((ious >= 0) & (ious <= 1)).all()


@pytest.mark.parametrize("name", PAIRS)
def test_suppression_sees_the_same_overlaps(kernels, name):
    boxes = PAIRS[name].swapaxes(0, 1)
    ious = exact_overlaps(name).ravel()[: len(boxes)]
    call = Call("rotated_nms", boxes=boxes, scores=np.ones(boxes.shape[:2]), max_outputs=2)
    for threshold in np.clip(np.median(ious) + np.array([-2e-4, 2e-4]), 2e-4, 1):
        _, counts = kernels.forward(call.replace(iou_threshold=threshold))
        clear = np.abs(ious - threshold) > 1e-4
        assert (counts == 2 - (ious > threshold))[clear].all()


def upright_and_rotated(sampling_ratio):
    """The same regions for both ops. Corners are whole, so that samples fall on the borders."""
    options = {"output_size": (2, 3), "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    upright = samples.pooling("roi_align", rois=60, depth=19, **options)
    upright = upright.replace(rois=np.round(upright["rois"]))
    image, low, high = np.split(upright["rois"], [1, 3], axis=1)
    rois = np.hstack([image, (low + high) / 2, high - low, 0 * image])
    return upright, Call("rotated_roi_align", **upright.arguments | {"rois": rois})


@pytest.mark.parametrize("sampling_ratio", [0, 1, 2, 3])
def test_align_at_angle_0_is_roi_align(kernels, sampling_ratio):
    upright, rotated = upright_and_rotated(sampling_ratio)
    assert_results_close(evaluate(kernels, rotated), evaluate(kernels, upright), 1e-5)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("quarters", [1, 2, -1])
def test_align_on_a_turned_map(kernels, quarters, sampling_ratio):
    """Turning both the map and the regions changes nothing."""
    options = {"output_size": (2, 3), "sampling_ratio": sampling_ratio}
    call = samples.pooling("rotated_roi_align", rois=30, **options)
    call = turned = call.with_entry("rois", np.s_[::2, 5], 0)
    for _ in range(quarters % 4):
        image, x, y, width, height, angle = turned["rois"].T
        rois = [image, turned["features"].shape[1] - y, x, width, height, angle + np.pi / 2]
        features = turned["features"].swapaxes(1, 2)[:, :, ::-1]
        turned = turned.replace(features=features, rois=np.column_stack(rois))
    got, want = evaluate(kernels, turned), evaluate(kernels, call)
    want["features gradient"] = np.rot90(want["features gradient"], -quarters, axes=(1, 2))
    assert_results_close(got, want, 1e-4)

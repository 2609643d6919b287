"""Each op in each edge runtime, against the references that the kernels pass."""

import numpy as np
import pytest

from detops.ops import deform_conv
from detops.portable import taps
from tests.cases import bad_calls, samples, vectors, worked_examples
from tests.cases.calls import Call, Reference, assert_results_close, tolerance
from tests.cases.samples import each
from tests.cases.vector_calls import TRANSLATIONS
from tests.cases.vectors import assert_close
from tests.edge.modes import frozen, in_each_runtime
from tests.ops.modes import EAGER
from tests.portable.test_values import ON_BORDERS

REFUSED = {
    "permutohedral_filter",
    "dense_crf",
    "multibox_target",
    "target_assign",
    "linear_assignment",
}
SAMPLES = {name: call for name, call in samples.ALL.items() if call.op not in REFUSED} | {
    "two_levels": samples.pyramid(output_size=2, levels=2, sampling_ratio=2)
}
# Converting takes seconds. These repeat another's form, or the R-FCN's test holds them.
REPEATS = {
    *("bilinear_pool", "sensitive_align", "psroi_pool", "deformable_pool", "unmoved_pool"),
    *("multilevel_align", "attention", "masked_conv", "grouped_conv", "nms", "rotated_iou"),
}


def assert_bad_rois_give_nan(mode, call):
    for column, value in bad_calls.ROI_FAULTS.values():
        want = Reference().forward(call)
        want[3] = np.nan
        got = mode.forward(call.with_entry("rois", (3, column), value))
        assert_close(got, want, tolerance(call), f"{mode.name}: {value} in column {column}")


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(call, id=name, marks=[pytest.mark.sweep] * (name in REPEATS))
        for name, call in SAMPLES.items()
    ],
)
def test_sample(call):
    for mode in in_each_runtime(call):
        assert_results_close(mode.forward(call), Reference().forward(call), tolerance(call))
        if "rois" in call.tensors:
            assert_bad_rois_give_nan(mode, call)


@each({call.op: call for call in samples.ALL.values() if call.op in REFUSED})
def test_op_without_a_form_is_refused_by_name(call):
    with pytest.raises(ValueError, match=f"LiteRT and ONNX have no form of .*{call.op}"):
        frozen(call)


def converts(call):
    arrays = call.tensors.values()
    if call.op == "roi_pool" and np.isnan(call["features"]).any():
        return False  # The docs leave a maximum with NaN to the runtime.
    return call.op not in REFUSED and all(
        x.size and x.dtype in ("float32", "int32") for x in arrays
    )


@each({name: x for name, x in worked_examples.ALL.items() if converts(x.call)}, "example")
@pytest.mark.sweep
def test_worked_example(example):
    for mode in in_each_runtime(example.call):
        worked_examples.assert_gives(mode, example)


@pytest.mark.parametrize(
    "vector",
    vectors.cases(*(op for op in TRANSLATIONS if "ool" in op or "ROI" in op or "eform" in op)),
)
@pytest.mark.sweep
def test_vector(vector):
    call, want, _, _ = TRANSLATIONS[vector.op](vector)
    for mode in in_each_runtime(call):
        assert_results_close(mode.forward(call), want, vector.tolerance)


@each(ON_BORDERS)
@pytest.mark.sweep
def test_converters_move_no_edge(call):
    for mode in in_each_runtime(call):
        assert_close(mode.forward(call), EAGER.forward(call), tolerance(call), mode.name)


@pytest.mark.parametrize(
    "threshold", [0.5, *(pytest.param(x, marks=pytest.mark.sweep) for x in (0, 1))]
)
def test_nms_at_its_threshold_and_with_any_labels(threshold):
    """The first two boxes overlap by a half exactly. Then come twins, a point and bad boxes."""
    boxes = [
        [0, 0, 2, 1],
        [1, 1, 0, 0],
        *[[5, 5, 6, 6]] * 3,
        [1] * 4,
        [0, 0, np.inf, 1],
        [0, 0, 2, 1],
    ]
    call = Call(
        "nms",
        boxes=np.float32([boxes]),
        scores=np.float32([[1, 1, 1, 1, 1, 1, 2, np.nan]]),
        labels=np.int32([[-5, -5, 10**7, 0, 10**7, 0, -5, -5]]),
        max_outputs=9,
        iou_threshold=threshold,
    )
    kept = {0: [0, 2, 3, 5], 0.5: [0, 1, 2, 3, 5], 1: [0, 1, 2, 3, 4, 5]}[threshold]
    for mode in in_each_runtime(call):
        assert mode.forward(call)["indices"][0].tolist() == [*kept, *[-1] * (9 - len(kept))]
        nothing = mode.forward(call.replace(scores=call["scores"] * np.nan))
        assert (nothing["indices"].max(), nothing["counts"]) == (-1, 0)


@pytest.mark.sweep
def test_roi_with_too_many_samples_gives_nan():
    call = samples.POOLING["roi_align"].with_entry("rois", (3, 4), 1e5)
    for mode in in_each_runtime(call):
        assert np.isnan(mode.forward(call)).all((1, 2, 3)).nonzero()[0].tolist() == [3]


def test_pieces_join_up(monkeypatch):
    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", 4000)
    monkeypatch.setattr(taps, "PIECE_ENTRIES", 2000)
    monkeypatch.setattr(taps, "GATHERED_VALUES", 4000)
    call = samples.CONVOLUTION["masked_conv"]
    for mode in in_each_runtime(call):
        assert_results_close(mode.forward(call), Reference().forward(call), tolerance(call))

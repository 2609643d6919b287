"""The portable fallbacks against the vectors and references that the kernels pass."""

import numpy as np
import pytest

from detops.portable import FALLBACKS, taps
from detops_kernels import OPS
from tests.cases import checks, onnx_cases, rotated_pairs, samples, vectors, worked_examples
from tests.cases.calls import HALF_TYPES, Call, Reference, assert_results_close, named, tolerance
from tests.cases.samples import each
from tests.cases.vector_calls import TRANSLATIONS
from tests.ops import modes as native
from tests.portable.modes import DYNAMIC, EAGER, REPEATS, STATIC, each_graph, shares_a_graph
from tests.references import softmax


def assert_matches_reference(mode, call):
    assert_results_close(mode.forward(call), Reference().forward(call), tolerance(call))


def test_every_forward_op_has_a_form():
    backward = {op for op in OPS if op.endswith("Grad")} | {"RoiMaxPoolSelect"}
    assert FALLBACKS.keys() == OPS.keys() - backward


@pytest.mark.parametrize("op", ["roi_align", "rotated_roi_align"])
def test_channels_first_pooling(op):
    call = samples.pooling(op, depth=64, output_size=(2, 3))
    first = call.replace(
        features=np.moveaxis(call["features"], -1, 1), data_format="channels_first"
    )
    want = np.moveaxis(Reference().forward(call), -1, 1)
    assert_results_close(EAGER.forward(first), want, tolerance(call))


@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
@pytest.mark.sweep(but_every=2)
def test_vector(vector):
    call, want, _, _ = TRANSLATIONS[vector.op](vector)
    got = EAGER.forward(call)
    assert_results_close(softmax(got) if call.op == "dense_crf" else got, want, vector.tolerance)


@each(worked_examples.ALL, "example")
def test_worked_example(example):
    worked_examples.assert_gives(EAGER, example)


@onnx_cases.each_case
def test_onnx_case(name):
    onnx_cases.assert_passes(EAGER, name)


@each_graph(samples.ALL)
def test_graph_with_unknown_sizes(call):
    assert_matches_reference(DYNAMIC, call)


@each({name: samples.ALL[name] for name in REPEATS})
def test_sample_whose_graph_is_in_the_sweep(call):
    assert_matches_reference(EAGER, call)


@each(samples.EMPTY | {"crf-no_images": samples.without_images(samples.CRF["crf"])})
@pytest.mark.sweep(but_every=5)
def test_empty_axis(call):
    assert_matches_reference(DYNAMIC if shares_a_graph(call) else EAGER, call)


@pytest.mark.parametrize("dtype", [*HALF_TYPES, np.dtype(np.float64)], ids=str)
@each(samples.ALL)
@pytest.mark.sweep(but_every=4)
def test_features_may_have_any_float_type(dtype, call):
    call = call.astype(dtype)
    got = EAGER.forward(call)
    assert_results_close(got, Reference().forward(call), tolerance(call))
    for name, array in named(native.EAGER.forward(call)).items():
        assert named(got)[name].dtype == array.dtype


@pytest.mark.parametrize("value", [np.nan, np.inf])
@each_graph(samples.DIFFERENTIABLE)
def test_non_finite_activations_reach_what_they_do_in_the_kernels(call, value):
    checks.assert_flows_forward(DYNAMIC, call, value)
    for name, array in call.activations.items():
        places = np.random.default_rng(0).random(array.shape) < 0.02
        poisoned = call.with_entry(name, places, value)
        got, want = DYNAMIC.forward(poisoned), native.EAGER.forward(poisoned)
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want), name)


@each(samples.CROWDED)
@pytest.mark.sweep(but_every=4)
def test_crowded_call_gives_what_the_kernels_give(call):
    assert_results_close(EAGER.forward(call), native.EAGER.forward(call), tolerance(call))


IN_PIECES = (
    "roi_align",
    "deformable_pool",
    "rotated_align",
    "grouped_conv",
    "attention",
    "rotated_iou",
)


@each({name: samples.ALL[name] for name in IN_PIECES})
def test_pieces_join_up(call, monkeypatch):
    monkeypatch.setattr(taps, "PIECE_ENTRIES", 500 if call.op == "deformable_attention" else 900)
    assert_matches_reference(EAGER, call)


def test_rotated_boxes_that_are_hard_to_clip():
    call = rotated_pairs.pair_by_pair(np.concatenate(list(rotated_pairs.PAIRS.values()), 1))
    assert_results_close(DYNAMIC.forward(call), native.EAGER.forward(call), 1e-6)


@pytest.mark.parametrize("shape", [(12, 12), (7, 15), (15, 7)], ids=str)
def test_assignment_breaks_ties_and_gives_up_as_the_kernels_do(shape):
    rng, (rows, columns) = np.random.default_rng(0), np.indices(shape)
    few_values = rng.integers(0, 4, (6, *shape)) / 10
    forbidden = np.where(rng.random((12, *shape)) < 0.8, np.inf, rng.random(shape))
    costs = np.float32([*few_values, *forbidden, 0 * rows, rows + columns, rows * columns])
    call = Call("linear_assignment", costs=costs, counts=np.full(len(costs), shape[1], np.int32))
    want = native.EAGER.forward(call)
    assert 0 < np.sum(want.max(1) < 0) < len(forbidden)
    assert DYNAMIC.forward(call).tolist() == want.tolist()


def on_borders(op, **options):
    """Whole-numbered corners put many edges and samples exactly on the borders of cells."""
    rng = np.random.default_rng(0)
    corners = np.sort(rng.integers(-2, 62, (1, 1500, 2, 2)), 2).reshape(1, -1, 4)
    rois = np.float32(corners / (59 if op == "roi_pool" else 1))
    return Call(op, features=samples.normal(rng, 1, 60, 60, 2), rois=rois, output_size=7, **options)


ON_BORDERS = {
    "bilinear": on_borders("roi_pool", method="bilinear"),
    "align": on_borders("roi_align"),
    "average": on_borders("psroi_pool", group_size=1),
    "deformable": on_borders("deformable_psroi_pool", offsets=None, group_size=1, sampling_ratio=3),
}


@each(ON_BORDERS)
@pytest.mark.sweep(but_every=2)
def test_graph_optimiser_moves_no_edge(call):
    assert_results_close(STATIC.forward(call), native.EAGER.forward(call), 1e-6)

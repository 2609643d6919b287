"""A CPU refuses a bad value, a GPU gives NaN for it, and both refuse a bad shape."""

import numpy as np
import pytest

from tests.cases import bad_calls, samples
from tests.cases.calls import assert_matches_reference, assert_results_close, evaluate, upstream_for
from tests.cases.samples import each
from tests.kernels.driver import CPU_BACKENDS, GPU_BACKENDS, on_backends
from tests.kernels.raw_calls import good_calls


@on_backends(CPU_BACKENDS)
@each(bad_calls.BAD_VALUES | bad_calls.BAD_COUNTS, "bad")
def test_cpu_refuses_bad_value(kernels, bad):
    with pytest.raises(ValueError, match=bad.message):
        kernels.forward(bad.call)


@on_backends(CPU_BACKENDS)
@each(bad_calls.BAD_ROIS, "bad")
def test_cpu_gradient_refuses_bad_roi(kernels, bad):
    upstream = upstream_for(kernels.forward(bad.good))
    with pytest.raises(ValueError, match=bad.message):
        kernels.gradients(bad.call, upstream)


def assert_nan_only_at(kernels, good, bad, places):
    """`places` has an index for each result that must have NaN. The rest is as for `good`."""
    want = evaluate(kernels, good)
    for name, place in places.items():
        if name in want:
            want[name][place] = np.nan
    got = evaluate(kernels, bad)
    floats = {name: x for name, x in want.items() if x.dtype.kind == "f"}
    assert_results_close(got, floats, 1e-5)


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_ROIS, "bad")
def test_gpu_gives_nan_for_a_bad_roi(kernels, bad):
    row, column = bad.index
    images = np.s_[:] if column == 0 else int(bad.good["rois"][row, 0])
    places = {"output": row, "offsets gradient": row}
    places |= {f"{name} gradient": images for name in bad.good.maps}
    assert_nan_only_at(kernels, bad.good, bad.call, places)


@on_backends(GPU_BACKENDS)
@pytest.mark.parametrize("sample", ["roi_align", "multilevel_align", "rotated_align"])
def test_gpu_gives_nan_for_a_roi_past_the_limit_of_samples(kernels, sample):
    good = samples.POOLING[sample]
    places = {"output": 3} | {f"{name} gradient": int(good["rois"][3, 0]) for name in good.maps}
    assert_nan_only_at(kernels, good, good.with_entry("rois", (3, 4), 1e9), places)


@on_backends()
@pytest.mark.parametrize("side", [3, 4], ids=["width", "height"])
def test_a_rotated_bin_takes_up_to_1024_samples_along_a_side(kernels, side):
    call = samples.pooling("rotated_roi_align", rois=1, output_size=2)
    assert_matches_reference(kernels, call.with_entry("rois", (0, side), 2048))
    too_long = call.with_entry("rois", (0, side), 2049)
    if kernels.backend in CPU_BACKENDS:
        with pytest.raises(ValueError, match=r"`rois` row 0.*1024"):
            kernels.forward(too_long)
    else:
        assert np.isnan(kernels.forward(too_long)).all()


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_COUNTS, "bad")
def test_gpu_matches_nothing_in_the_image_of_a_bad_count(kernels, bad):
    want = kernels.forward(bad.good)
    want[bad.index] = -1
    assert kernels.forward(bad.call).tolist() == want.tolist()


@on_backends()
@pytest.mark.parametrize("op", ["DeformableAttention", "DeformableAttentionGrad"])
@pytest.mark.parametrize(
    "level",
    [(36, 3, 2), (-1, 3, 2), (35, -3, -2), (0, 2**32, 2**32), (2**63 - 1, 1, 1)],
    ids=["one_cell_past", "before_the_first", "negative_sides", "wrapping_size", "wrapping_end"],
)
def test_a_level_that_does_not_fit_in_the_values(kernels, op, level):
    arguments = good_calls()[op][0]
    levels = arguments["levels"].copy()
    levels[4] = level
    if kernels.backend in CPU_BACKENDS:
        with pytest.raises(ValueError, match=r"`levels` row 4"):
            kernels.run(op, **arguments | {"levels": levels})
    else:
        result = kernels.run(op, **arguments | {"levels": levels})
        assert np.isnan(result[2][..., 4] if op.endswith("Grad") else result).all()


@on_backends()
@each(samples.POOLING)
def test_a_padding_roi_is_zero_whatever_its_corners(kernels, call):
    padded = call.with_entry("rois", 3, 0).with_entry("rois", (3, 0), -1)
    assert_nan_only_at(kernels, padded, padded.with_entry("rois", np.s_[3, 1:], np.nan), {})
    assert not kernels.forward(padded)[3].any()


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_TARGETS, "bad")
def test_gpu_gives_nan_for_a_bad_truth_or_index(kernels, bad):
    place = bad.index if bad.argument == "matches" else bad.index[0]
    names = ["boxes", "box_weights", "label_weights"]
    # A negative sets its anchor's weight, so none may name the anchor of the bad match.
    good = bad.good.with_entry("negatives", 1, -1) if bad.argument == "matches" else bad.good
    places = dict.fromkeys(names[2:] if bad.argument == "negatives" else names, place)
    assert_nan_only_at(kernels, good, good.with_entry(bad.argument, bad.index, bad.value), places)


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_POSITIONS, "bad")
def test_gpu_gives_nan_for_the_image_of_a_bad_point(kernels, bad):
    places = dict.fromkeys(["output", "values gradient", "positions gradient"], bad.index[0])
    assert_nan_only_at(kernels, bad.good, bad.call, places)


@on_backends()
@pytest.mark.parametrize(
    ("op", "argument"),
    [
        *((op, "pixels") for op in ("DeformSample", "DeformSampleGrad", "DeformSampleOffsetsGrad")),
        *(("LatticeFilter", name) for name in ("vertices", "neighbours", "counts")),
        ("LatticeFilterWeightsGrad", "vertices"),
        ("MeanFieldUpdate", "vertices"),
        ("TargetAssign", "box_splits"),
        ("TargetAssign", "negative_splits"),
        ("CheckRowLengths", "lengths"),
    ],
)
def test_an_index_that_only_a_raw_op_takes(kernels, op, argument):
    arguments = good_calls()[op][0]
    damaged = arguments[argument].copy()
    damaged.flat[1] = 10**6
    if kernels.backend in CPU_BACKENDS:
        with pytest.raises(ValueError, match="1000000"):
            kernels.run(op, **arguments | {argument: damaged})
    else:
        result = kernels.run(op, **arguments | {argument: damaged})
        assert any(np.isnan(part).any() for part in result)


@on_backends()
@each(bad_calls.BAD_SHAPES, "call, argument")
def test_bad_shape(kernels, call, argument):
    with pytest.raises(ValueError, match=argument):
        kernels.forward(call)

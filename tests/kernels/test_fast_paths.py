"""Calls that reach the CPU kernels' optimisations, with the values that could mislead them."""

import contextlib
import itertools

import numpy as np
import pytest

from detops_kernels._binding import take_used_fast_paths
from tests.cases import samples
from tests.cases.calls import (
    HALF_TYPES,
    Call,
    Reference,
    assert_matches_reference,
    assert_results_close,
    assert_same_bits,
    tolerance,
)
from tests.cases.samples import each
from tests.kernels.driver import CPU_BACKENDS, Kernels, needs_emulated, on_backends

pytestmark = on_backends(CPU_BACKENDS)


@contextlib.contextmanager
def using(fast_path, expected=True):
    """Fails unless the kernels that run inside use this one of `cc/core/fast_paths.h`."""
    take_used_fast_paths()
    yield
    assert (fast_path in take_used_fast_paths()) == expected


def _overlapping(name, dtype):
    """Ties everywhere, and a few zeros of either sign, infinities and NaNs."""
    call = samples.OVERLAPPING[name]
    features = call["features"].round()
    if name == "max_pool":
        rng = np.random.default_rng(1)
        for channel, value in enumerate([np.nan, -np.nan, np.inf, -np.inf]):
            features[..., channel][rng.random(features.shape[:3]) < 0.05] = value
        features[..., -1] = -np.inf
    return call.replace(features=features).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *HALF_TYPES], ids=np.dtype)
@pytest.mark.parametrize("name", samples.OVERLAPPING)
@pytest.mark.sweep(but_every=5)
def test_packed_tiles(kernels, name, dtype):
    with using("packed_tile"):
        assert_matches_reference(kernels, _overlapping(name, dtype))


@pytest.mark.parametrize("name", samples.OVERLAPPING)
def test_a_roi_has_the_same_bits_alone_as_in_a_crowd(kernels, name):
    call = _overlapping(name, np.float32)
    alone = call.replace(**{k: call[k][:1] for k in ("rois", "offsets") if k in call.tensors})
    with using("packed_tile"):
        in_a_crowd = kernels.forward(call)[:1]
    # One ROI of 40 x 35 bins is a crowd by itself.
    with using("packed_tile", name == "fine_align"):
        assert_same_bits(in_a_crowd, kernels.forward(alone))


@pytest.mark.parametrize("options", [{"method": "bilinear"}, {"method": "max"}], ids=str)
def test_sorted_bins_on_a_map_that_is_not_crowded(kernels, options):
    call = samples.pooling("roi_pool", shape=(2, 40, 50), depth=70, output_size=3, **options)
    with using("sorted_bins"):
        assert_matches_reference(kernels, call)


def test_gradients_of_bins_that_share_their_cells(kernels):
    with using("shared_cells"):
        assert_matches_reference(kernels, samples.OVERLAPPING["bilinear_pool"])


@pytest.mark.parametrize("name", samples.OVERLAPPING)
def test_threads_do_not_choose_between_packed_tile_and_map(kernels, name):
    # The two paths can leave different signs on a NaN.
    call = samples.OVERLAPPING[name].with_entry("features", np.s_[:, ::2, ::3], np.inf)
    call = call.with_entry("features", np.s_[:, 1::2, ::3], -np.inf)
    call = call.with_entry("features", np.s_[:, :, 1::3], np.nan).astype(np.float16)
    with using("packed_tile"):
        one, many = (Kernels(kernels.backend, threads=n).forward(call) for n in (1, 16))
    assert_same_bits(one, many)


@pytest.mark.parametrize("name", ["roi_align", "bilinear_pool"])
def test_flipped_boxes_in_packed_tiles(kernels, name):
    call = samples.OVERLAPPING[name]
    flipped = call["rois"][::2, [0, 3, 4, 1, 2]]
    with using("packed_tile"):
        assert_matches_reference(kernels, call.with_entry("rois", np.s_[::2], flipped))


@pytest.mark.parametrize("sampling_ratio", [1, 2, 3, 4, 5])
def test_deformable_taps_that_share_a_vector(kernels, sampling_ratio):
    options = {"output_size": 2, "sampling_ratio": sampling_ratio, "offset_scale": 0.25}
    call = samples.pooling("deformable_psroi_pool", rois=45, offsets=(2, 1), **options)
    # Samples on cells' centres or clamped to the edge must not read the next cell.
    call = call.with_entry("rois", np.s_[:12, 1:], [1, 1, 4, 4])
    call = call.with_entry("offsets", np.s_[:12], call["offsets"][:12].round() + 0.5)
    call = call.with_entry("offsets", np.s_[13, 0, 1], [1e30, -1e30])
    with using("vector_taps", sampling_ratio <= 4):
        assert_matches_reference(kernels, call)

    call = call.with_entry("features", np.s_[:, [2, 5], :, :4], np.inf)
    expected = Reference().forward(call)
    for roi, axis, offset in [(19, 0, np.nan), (25, 1, np.inf)]:
        call = call.with_entry("offsets", np.s_[roi, 0, 1, axis], offset)
        expected[roi, 0, 1] = np.nan
    assert_results_close(kernels.forward(call), expected, tolerance(call))


@needs_emulated
@pytest.mark.parametrize("sampling_ratio", [1, 2, 3, 4])
def test_deformable_weights_have_the_bits_of_the_scalar_code(kernels, sampling_ratio):
    options = {"output_size": 2, "group_size": 1, "sampling_ratio": sampling_ratio}
    call = samples.pooling("deformable_psroi_pool", rois=45, offsets=(2, 1), **options)
    # With a channel for each cell, a bin's output is its weights.
    cells = np.eye(7 * 9, dtype=np.float32).reshape(1, 7, 9, -1)
    call = call.replace(features=cells.repeat(2, axis=0))
    with using("vector_taps"):
        assert_same_bits(kernels.forward(call), Kernels("emulated").forward(call))


@pytest.mark.parametrize("sampling_ratio", [0, 1, 2, 3])
def test_rotated_bins_that_share_a_vector(kernels, sampling_ratio):
    # A row of bins fills more than a vector, and the largest ROIs' bins do not fit their window.
    options = {"output_size": (2, 19), "sampling_ratio": sampling_ratio}
    call = samples.pooling("rotated_roi_align", shape=(2, 30, 20), rois=30, **options)
    with using("vector_taps"):
        assert_matches_reference(kernels, call)
    # Samples on cells' centres must not read the next cells.
    call = call.with_entry("rois", np.s_[:, 1:], [10.5, 5, 19, 2, 0]).replace(sampling_ratio=1)
    call = call.with_entry("features", np.s_[:, [3, 6]], np.nan)
    with using("vector_taps"):
        assert np.isfinite(kernels.forward(call)).all()


def _on_a_grid(**options):
    """Anchors in their usual order, in eighths so that IoUs tie. Every truth comes twice."""
    cells = itertools.product([1, 2, 4, 12], range(24), range(24), [(1, 1), (2, 1)])
    anchors = np.array([(x, y, x + side * w, y + side * h) for side, y, x, (w, h) in cells])
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 20, (2, 20, 2))
    boxes = np.concatenate([corners, corners + rng.choice([0.25, 1, 2, 5, 30], (2, 20, 2))], -1)
    return Call(
        "multibox_target",
        anchors=(anchors / 8).astype(np.float32),
        boxes=(np.tile(boxes, (1, 2, 1)) / 8).astype(np.float32),
        labels=np.tile(np.arange(40, dtype=np.int32), (2, 1)),
        logits=samples.normal(rng, 2, len(anchors), 4),
        **options,
    )


@each(
    {
        "usual": _on_a_grid(negative_mining_ratio=3.0),
        "mining_lower": _on_a_grid(negative_mining_ratio=50.0, negative_mining_thresh=0.125),
        "matching_lower": _on_a_grid(negative_mining_ratio=1.0, overlap_threshold=0.25),
        "bipartite_only": _on_a_grid(overlap_threshold=0.0),
    }
)
def test_skipped_anchors(kernels, call):
    with using("skipped_anchors"):
        assert_matches_reference(kernels, call)


@pytest.mark.parametrize("anchors", [37, 500], ids="{}_anchors".format)
@pytest.mark.parametrize("steps", [1, 2, 8])
def test_truths_that_want_the_same_anchors(kernels, steps, anchors):
    # Corners are whole numbers, so that IoUs tie. With one step the truths are identical.
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 24, (2, anchors, 2))
    call = Call(
        "multibox_target",
        anchors=np.float32(
            np.concatenate([corners, corners + rng.choice([4, 8], corners.shape)], -1)
        ),
        boxes=np.float32(rng.integers(0, steps, (2, 70, 4)) + np.array([4, 4, 12, 12])),
        labels=np.tile(np.arange(70, dtype=np.int32), (2, 1)),
        overlap_threshold=0.0,
    )
    with using("matching_chain"):
        assert_matches_reference(kernels, call.with_entry("labels", np.s_[:, ::9], -1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *HALF_TYPES], ids=np.dtype)
@pytest.mark.parametrize("classes", [1, 4, 5, 8, 9, 16, 17, 24, 25, 33, 48, 49, 80])
def test_rows_of_logits_of_any_length(kernels, classes, dtype):
    call = samples.matching(anchors=403, classes=classes, negative_mining_ratio=3.0)
    # The lanes past a row's end hold the next row, and must not count.
    for anchor, extreme in enumerate([np.nan, np.inf, -np.inf, 200, -200]):
        call = call.with_entry("logits", np.s_[:, 10 + 9 * anchor, 1], extreme)
        call = call.with_entry("logits", np.s_[:, 100 + 9 * anchor, 0], extreme)
    with using("estimated_negatives"):
        assert_matches_reference(kernels, call.astype(dtype))


@pytest.mark.parametrize("wanted", [1, 2, 60, 900, 2000])
def test_hard_negatives_that_share_a_bucket(kernels, wanted):
    call = samples.matching(
        anchors=1024, truths=0, negative_mining_ratio=1.0, minimum_negative_samples=wanted
    )
    # The hardest of all is always near enough to the cutoff to need its exact score.
    with using("estimated_negatives") if wanted > 2 else contextlib.nullcontext():
        assert_matches_reference(kernels, call.with_entry("logits", np.s_[:, ::16, 0], -9))


def test_a_nan_logit_is_mined_before_the_largest_margin(kernels):
    call = samples.matching(
        batch=1, anchors=2, truths=0, negative_mining_ratio=1.0, minimum_negative_samples=1
    )
    targets = kernels.forward(call.replace(logits=np.float32([[[0, 1e30], [0, np.nan]]])))
    assert targets.label_weights.tolist() == [[0, 1]]


def test_hard_negatives_whose_estimates_are_in_the_wrong_order(kernels):
    # The scores lie within 10% of each other, and are sums of different terms, whose errors differ.
    call = samples.matching(
        anchors=4000, truths=0, classes=2, negative_mining_ratio=1.0, minimum_negative_samples=2000
    )
    rng = np.random.default_rng(0)
    scores = rng.permuted(np.tile(np.linspace(1, 1.1, 4000), (2, 1)), axis=1)
    share = rng.uniform(0.01, 0.99, scores.shape)
    logits = np.log(np.stack([np.ones_like(scores), scores * share, scores * (1 - share)], -1))
    assert_matches_reference(kernels, call.replace(logits=logits.astype(np.float32)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=np.dtype)
def test_targets_that_start_anywhere_in_a_cache_line(kernels, dtype):
    call = samples.matching(batch=5, anchors=503, negative_mining_ratio=3.0)
    assert_matches_reference(kernels, call.astype(dtype))


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, 0.7, 1.0])
def test_nms_across_areas(kernels, threshold):
    # Nested boxes reach the greatest IoU that their areas allow.
    rng = np.random.default_rng(0)
    sides = np.exp(rng.uniform(-12, 12, (1, 900, 1)))
    boxes = np.concatenate([0 * sides, 0 * sides, sides, sides], -1).astype(np.float32)
    scores = samples.normal(rng, 1, 900)
    call = Call("nms", boxes=boxes, scores=scores, max_outputs=900, iou_threshold=threshold)
    with using("skipped_areas", threshold > 0):
        assert_matches_reference(kernels, call)


def _awkward_scene(op, labels, **options):
    """Boxes of all sizes, with repeated, empty, huge, thin and far-off ones."""
    rng = np.random.default_rng(0)
    count = 600
    centres = rng.integers(-30, 30, (count, 2)).astype(np.float64)
    sizes = 2.0 ** (rng.integers(-1, 6, (count, 1)) + rng.integers(0, 2, (count, 2)))
    centres[:10] *= 1e6
    sizes[10:16] = [[0, 0], [0, 9], [1e3, 1e3], [1e30, 1e30], [1e-25, 1e-25], [1e4, 1e-4]]
    if op == "nms":
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    else:
        boxes = np.hstack([centres, sizes, rng.uniform(-2, 2, (count, 1))])
    boxes = np.float32([*boxes, *boxes[:30]])[None]
    return Call(
        op,
        boxes=boxes,
        scores=rng.random(boxes.shape[:2], np.float32),
        labels=rng.choice(np.int32(labels), boxes.shape[:2]),
        max_outputs=boxes.shape[1],
        **options,
    )


@pytest.mark.parametrize("threshold", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize("labels", [[0], [-(2**31) + 1, -1, 0, 2**31 - 1]], ids=len)
@pytest.mark.parametrize("op", ["nms", "rotated_nms"])
@pytest.mark.sweep(but_every=3)
def test_a_tree_keeps_the_same_boxes_as_a_list(kernels, op, labels, threshold):
    scene = _awkward_scene(op, labels, iou_threshold=threshold)
    with using("box_tree", False):
        (alone,), (count,) = kernels.forward(scene)

    # A row of separate boxes makes the tree pay, when some of the scene has been kept already.
    # Their label is their own, so they change nothing in the scene.
    size, extra = scene["boxes"].shape[1], 50_000
    x = np.arange(extra, dtype=np.float32)[:, None] * 2 + 100
    row = x * [1, 0, 1, 0] + [0, 0, 1, 1] if op == "nms" else x * [1, 0, 0, 0, 0] + [0, 0, 1, 1, 0]
    added = {"boxes": row, "scores": np.linspace(1, 0, extra), "labels": np.full(extra, 7)}
    tensors = {k: np.hstack([scene[k], v[None].astype(scene[k].dtype)]) for k, v in added.items()}
    with using("box_tree"):
        (kept,), (total,) = kernels.forward(scene.replace(**tensors, max_outputs=size + extra))
    assert total == count + extra
    assert kept[:total][kept[:total] < size].tolist() == alone[:count].tolist()


def test_streamed_rows_of_a_filter(kernels):
    call = samples.filtering(shape=(2, 10001), channels=105, dimensions=1)
    second = call.replace(values=call["values"][1:], positions=call["positions"][1:])
    with using("streaming_stores"):
        streamed = kernels.forward(call)
    with using("streaming_stores", False):
        assert_same_bits(streamed[1:], kernels.forward(second))


@pytest.mark.parametrize("dtype", [np.float32, *HALF_TYPES], ids=np.dtype)
def test_streamed_swap(kernels, dtype):
    values = samples.normal(np.random.default_rng(0), 2, 1501, 1403).astype(dtype)
    with using("streaming_stores"):
        assert kernels.run("SwapAxes", values=values).tobytes() == values.swapaxes(1, 2).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, *HALF_TYPES], ids=np.dtype)
@pytest.mark.parametrize("op", ["roi_pool", "roi_align"])
def test_streamed_bins(kernels, op, dtype):
    call = samples.pooling(op, output_size=7, depth=288, rois=300).astype(dtype)
    with using("streaming_stores"):
        pooled = kernels.forward(call)
    with using("streaming_stores", False):
        assert_same_bits(pooled[-20:], kernels.forward(call.replace(rois=call["rois"][-20:])))


@needs_emulated
@pytest.mark.parametrize("dimensions", [2, 3, 5, 8])
def test_packed_vertices_stay_apart(kernels, dimensions):
    # On the corners of cubes, coordinates come nearest to the reach that sets their fields' width.
    corners = np.random.default_rng(0).choice(np.float32([-1, 1]), (1, 30, dimensions))
    for size in np.geomspace(1, 200000, 40, dtype=np.float32):
        positions = np.concatenate([size * corners, size * corners + 0.7], 1)
        with using("packed_keys") if size < 1000 else contextlib.nullcontext():
            _, vertices, neighbours, (count,) = kernels.run("LatticeBuild", positions=positions)
        _, *unpacked = Kernels("emulated").run("LatticeBuild", positions=positions)
        assert np.array_equal(vertices, unpacked[0])
        assert np.array_equal(neighbours[0, :count], unpacked[1][0, :count])


@pytest.mark.parametrize("depth", [3, 32, 70])
def test_a_packed_head_gives_the_bits_of_one_read_in_place(kernels, depth):
    call = samples.attention(queries=30, heads=3, depth=depth, points=[9, 11])
    with using("packed_head"):
        assert_matches_reference(kernels, call)
        whole = kernels.forward(call)
    with using("packed_head", False):
        first = kernels.forward(
            call.replace(**{n: call[n][:, :2] for n in ("locations", "weights")})
        )
    assert_same_bits(first, whole[:, :2].copy())

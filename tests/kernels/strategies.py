"""Hypothesis strategies for calls of every op. They draw the sizes; a drawn seed fills them."""

import numpy as np
from hypothesis import strategies as st

from tests.cases import samples
from tests.cases.checks import in_float64
from tests.references.lattice import POWERS

SEEDS = st.integers(0, 2**16)
BATCHES = st.integers(1, 3)
# Past four AVX-512 vectors, with every length of tail.
CHANNELS = st.integers(1, 70)
SCALES = st.sampled_from([1.0, 0.5, 0.3, 0.0625])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def _sizes_of_pooling():
    return {
        "shape": st.tuples(BATCHES, st.integers(1, 12), st.integers(1, 12)),
        "depth": CHANNELS,
        "rois": st.integers(1, 6),
        "output_size": pairs(1, 4),
        "seed": SEEDS,
    }


@st.composite
def _pooling(draw, op, **options):
    drawn = _sizes_of_pooling() | {"spatial_scale": SCALES}
    call = samples.pooling(op, **draw(st.fixed_dictionaries(drawn | options)))
    corners = call["rois"][:, 1:]
    variants = {
        "plain": corners,
        "on_halves": np.round(2 * corners) / 2,
        "flipped": corners[:, [2, 1, 0, 3]],
        "points": corners[:, [0, 1, 0, 1]],
        "far_out": 4 * corners - 2 * corners.mean(),
    }
    return call.with_entry("rois", np.s_[:, 1:], variants[draw(st.sampled_from(list(variants)))])


@st.composite
def _deformable_pooling(draw):
    classes = draw(st.integers(1, 4))
    return draw(
        _pooling(
            "deformable_psroi_pool",
            depth=st.integers(1, 70 // classes).map(lambda each: each * classes),
            offsets=st.tuples(st.integers(1, 5), st.just(classes)) | st.none(),
            output_size=st.integers(1, 4),
            group_size=st.none() | st.integers(1, 3),
            sampling_ratio=st.integers(1, 6),
            offset_scale=st.sampled_from([0.1, 0.5, 0.0]),
        )
    )


@st.composite
def _rotated_pooling(draw):
    sizes = _sizes_of_pooling() | {"spatial_scale": SCALES, "sampling_ratio": st.integers(0, 3)}
    call = samples.pooling("rotated_roi_align", **draw(st.fixed_dictionaries(sizes)))
    variants = {
        "plain": 1,
        "unturned": [1, 1, 1, 1, 0],
        "flipped": [1, 1, -1, 1, 1],
        "points": [1, 1, 0, 0, 1],
        "far_out": [3, 3, 4, 4, 1],
        "many_turns": [1, 1, 1, 1, 1e4],
    }
    boxes = call["rois"][:, 1:] * variants[draw(st.sampled_from(list(variants)))]
    return call.with_entry("rois", np.s_[:, 1:], boxes)


@st.composite
def _attention(draw):
    levels = draw(st.lists(pairs(1, 9), min_size=1, max_size=4))
    uneven = st.lists(st.integers(0, 7), min_size=len(levels), max_size=len(levels))
    call = samples.attention(
        batch=draw(BATCHES),
        levels=levels,
        queries=draw(st.integers(1, 9)),
        heads=draw(st.integers(1, 3)),
        depth=draw(CHANNELS | st.sampled_from([8, 16, 32, 64])),
        points=draw(st.integers(1, 5) | uneven),
        seed=draw(SEEDS),
    )
    # Slopes have kinks at the centres of cells, one cell off the map included.
    on_a_grid = call.replace(locations=np.round(8 * call["locations"]) / 8)
    return on_a_grid if draw(st.booleans()) else call


@st.composite
def _least_cost(draw):
    batch, (rows, columns) = draw(BATCHES), draw(pairs(1, 40))
    counts = draw(st.none() | st.lists(st.integers(0, columns), min_size=batch, max_size=batch))
    call = samples.least_cost(
        batch=batch, rows=rows, columns=columns, counts=counts, seed=draw(SEEDS)
    )
    forbidden = np.abs(call["costs"]) > draw(st.sampled_from([np.inf, 1.0, 0.2]))
    return call.with_entry("costs", forbidden, np.inf)


@st.composite
def _convolution(draw):
    groups, offset_groups = draw(pairs(1, 3))
    depth = groups * offset_groups * draw(st.integers(1, 70 // (groups * offset_groups)))
    call = samples.convolution(
        shape=(draw(BATCHES), *draw(pairs(5, 8)), depth),
        kernel=(*draw(pairs(1, 3)), depth // groups, groups * draw(st.integers(1, 3))),
        offset_groups=offset_groups,
        masked=draw(st.booleans()),
        strides=draw(pairs(1, 3)),
        padding=draw(st.sampled_from(["valid", "same"]) | pairs(0, 2)),
        dilation_rate=draw(pairs(1, 2)),
        seed=draw(SEEDS),
    )
    on_pixel_centres = call.replace(offsets=np.round(call["offsets"]))
    return on_pixel_centres if draw(st.booleans()) else call


@st.composite
def _with_ties(draw, calls, *names):
    """Sometimes snaps boxes to a coarse grid, where overlaps tie and meet the thresholds."""
    call = draw(calls)
    snapped = call.replace(**{name: np.round(8 * call[name]) / 8 for name in names})
    return snapped if draw(st.booleans()) else call


def _widened_if_normalized(call):
    """A lone point's normalised gradient is a sum that cancels, leaving float32's rounding."""
    return in_float64(call) if call["normalize"] else call


CALLS = {
    "max_pool": _pooling("roi_pool"),
    "bilinear_pool": _pooling("roi_pool", method=st.just("bilinear")),
    "roi_align": _pooling(
        "roi_align",
        sampling_ratio=st.integers(0, 3),
        aligned=st.booleans(),
        position_sensitive=st.booleans(),
    ),
    "psroi_pool": _pooling(
        "psroi_pool", output_size=st.integers(1, 4), group_size=st.none() | st.integers(1, 3)
    ),
    "deformable_pool": _deformable_pooling(),
    "multilevel_align": st.builds(
        samples.pyramid,
        **_sizes_of_pooling() | {"rois": st.integers(1, 12)},
        levels=st.integers(1, 8),
        finest_scale=SCALES,
        sampling_ratio=st.integers(0, 3),
        aligned=st.booleans(),
    ),
    "rotated_align": _rotated_pooling(),
    "attention": _attention(),
    "deform_conv": _convolution(),
    "matching": _with_ties(
        st.builds(
            samples.matching,
            batch=BATCHES,
            anchors=st.integers(1, 150),
            truths=st.integers(0, 20),
            classes=CHANNELS,
            per_image=st.booleans(),
            overlap_threshold=st.sampled_from([0.5, 0.25, 0.0]),
            negative_mining_ratio=st.sampled_from([None, 0.5, 3.0]),
            negative_mining_thresh=st.sampled_from([0.5, 0.25]),
            minimum_negative_samples=st.integers(0, 9),
            padded_anchors=st.booleans(),
            seed=SEEDS,
        ).flatmap(lambda call: st.sampled_from([call, samples.with_padding_anchors(call)])),
        "anchors",
        "boxes",
    ),
    "assignment": st.builds(
        samples.assignment,
        batch=BATCHES,
        anchors=st.integers(1, 70),
        truths=st.integers(0, 6),
        negatives=st.integers(0, 30),
        background_label=st.integers(0, 21),
        seed=SEEDS,
    ),
    "nms": _with_ties(
        st.builds(
            samples.suppression,
            batch=BATCHES,
            boxes=st.integers(1, 200),
            classes=st.integers(0, 4),
            max_outputs=st.integers(1, 220),
            iou_threshold=st.sampled_from([0.5, 0.25, 0.0, 1.0]),
            score_threshold=st.sampled_from([-np.inf, 0.0]),
            seed=SEEDS,
        ),
        "boxes",
    ),
    "rotated_nms": st.builds(
        samples.rotated_suppression,
        batch=BATCHES,
        boxes=st.integers(1, 70),
        classes=st.integers(0, 4),
        max_outputs=st.integers(1, 80),
        iou_threshold=st.sampled_from([0.5, 0.25, 0.0, 1.0]),
        score_threshold=st.sampled_from([-np.inf, 0.0]),
        seed=SEEDS,
    ),
    "soft_nms": st.builds(
        samples.soft_suppression,
        batch=BATCHES,
        boxes=st.integers(1, 150),
        classes=st.integers(0, 4),
        max_outputs=st.integers(1, 70),
        sigma=st.sampled_from([0.5, 0.05, 9.0]),
        score_threshold=st.sampled_from([0.001, 0.5, -np.inf]),
        seed=SEEDS,
    ),
    "rotated_iou": st.builds(
        samples.rotated_overlaps,
        batch=BATCHES,
        first=st.integers(1, 9),
        second=st.integers(1, 40),
        size=st.sampled_from([0.9, 0.2, 5.0]),
        seed=SEEDS,
    ),
    "least_cost": _least_cost(),
    "filter": st.builds(
        samples.filtering,
        shape=st.tuples(BATCHES, st.integers(1, 40)),
        channels=CHANNELS,
        dimensions=st.integers(1, 16),
        spread=st.sampled_from([1.0, 0.2, 5.0, 0.0]),
        normalize=st.sampled_from(list(POWERS)),
        seed=SEEDS,
    ).map(_widened_if_normalized),
}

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


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def _pooling(draw, op, **options):
    drawn = {
        "shape": st.tuples(BATCHES, st.integers(1, 12), st.integers(1, 12)),
        "depth": CHANNELS,
        "rois": st.integers(1, 6),
        "output_size": pairs(1, 4),
        "spatial_scale": st.sampled_from([1.0, 0.5, 0.3, 0.0625]),
        "seed": SEEDS,
    }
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
            seed=SEEDS,
        ),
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

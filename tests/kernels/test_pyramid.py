"""Multilevel ROI align is roi_align on the level that each ROI's size chooses."""

import numpy as np
import pytest

from tests.cases import samples
from tests.cases.calls import LEVELS, Call, upstream_for
from tests.cases.vectors import assert_close
from tests.kernels.driver import on_backends

# Sides at and just under each boundary of an FPN, in no order, and their levels.
SIDES = [(448, 448), (111.75, 112), (56, 224), (224, 223.75), (448, 112), (896, 223.75), (9, 9)]
CHOSEN = [3, 0, 1, 1, 2, 2, 0]


@on_backends()
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_each_level_gives_what_roi_align_does(kernels, sampling_ratio, aligned):
    rng = np.random.default_rng(0)
    options = {"output_size": (3, 2), "sampling_ratio": sampling_ratio, "aligned": aligned}
    call = samples.pyramid(shape=(2, 100, 120), levels=4, depth=19, finest_scale=1 / 4, **options)
    sides, chosen = np.tile(SIDES, (2, 1)), np.tile(CHOSEN, 2)
    low = rng.integers(-20, 200, sides.shape)
    rois = np.float32(np.column_stack([np.arange(len(low)) % 2, low, low + sides]))
    call = call.replace(rois=rois, canonical_size=224, canonical_scale=1 / 16)

    pooled = kernels.forward(call)
    upstream = upstream_for(pooled)
    gradients = kernels.gradients(call, upstream)
    for level, (name, scale) in enumerate(zip(LEVELS, call["spatial_scales"], strict=False)):
        rows = chosen == level
        one = Call(
            "roi_align", features=call[name], rois=rois[rows], spatial_scale=scale, **options
        )
        assert_close(pooled[rows], kernels.forward(one), 1e-6, name)
        want = kernels.gradients(one, upstream[rows])["features"]
        assert_close(gradients[name], want, 1e-6, name)

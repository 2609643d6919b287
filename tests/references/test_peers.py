"""The references of the ops that have no recorded vectors, against libraries that are at hand."""

import numpy as np
import pytest
import shapely
from scipy import ndimage, optimize
from shapely import affinity

from tests.cases import samples
from tests.cases.calls import Reference
from tests.cases.rotated_pairs import PAIRS, pair_by_pair
from tests.cases.vectors import assert_close


def shapelys_iou(first, second):
    """Shapely's clipping is robust only on a grid, here of a 10^12th of the larger box."""
    grid = 2.0 ** np.floor(np.log2(1e-12 * max(*first[2:4], *second[2:4])))

    def polygon(cx, cy, width, height, angle):
        level = shapely.box(-width / 2, -height / 2, width / 2, height / 2)
        turned = affinity.rotate(level, angle, origin=(0, 0), use_radians=True)
        return affinity.translate(turned, cx - first[0], cy - first[1])

    a, b = polygon(*first), polygon(*second)
    overlap = shapely.intersection(a, b, grid_size=grid).area
    return overlap / (a.area + b.area - overlap)


@samples.each(PAIRS, "pairs")
def test_rotated_overlaps_are_shapelys(pairs):
    want = list(map(shapelys_iou, *pairs.tolist()))
    assert_close(Reference().forward(pair_by_pair(pairs)).ravel(), 2 * want, 1e-7)


@pytest.mark.parametrize(("rows", "columns"), [(20, 20), (7, 30), (30, 7)])
def test_assignment_is_scipys(rows, columns):
    call = samples.least_cost(batch=9, rows=rows, columns=columns)
    for costs, matches in zip(call["costs"], Reference().forward(call), strict=True):
        want = optimize.linear_sum_assignment(costs)
        assert_close([np.flatnonzero(matches >= 0), matches[matches >= 0]], want, 0)


def test_attention_sums_scipys_samples():
    call = samples.attention(batch=1, queries=50, heads=1, depth=1)
    want, maps = 0, np.split(call["values"].ravel(), [5 * 7])
    for level, shape in enumerate(call["level_shapes"]):
        cells = call["locations"][0, :, 0, level, :, ::-1] * shape - 0.5
        sampled = ndimage.map_coordinates(
            maps[level].reshape(shape), np.moveaxis(cells, -1, 0), order=1, mode="grid-constant"
        )
        want += (sampled * call["weights"][0, :, 0, level]).sum(1)
    assert_close(Reference().forward(call).ravel(), want, 1e-5)

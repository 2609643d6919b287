"""Linear assignment against SciPy's."""

import functools

import numpy as np
import pytest

from tests.cases.calls import Call
from tests.kernels.driver import BACKENDS, Kernels, on_backends

optimize = pytest.importorskip("scipy.optimize")

pytestmark = on_backends()

SHAPES = [
    (1, 1),
    (1, 70),
    (70, 1),
    (33, 33),
    (17, 130),
    (130, 17),
    (100, 100),
    (9, 2100),
    (900, 40),
]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def solve(kernels, costs, counts=None):
    return kernels.forward(Call("linear_assignment", costs=costs, counts=counts))


def scipys_matches(costs):
    """Of one image, with none where SciPy refuses the costs."""
    matches = np.full(len(costs), -1)
    try:
        rows, columns = optimize.linear_sum_assignment(costs)
    except ValueError:
        return matches
    matches[rows] = columns
    return matches


def assert_same_as_scipy(kernels, costs):
    assert solve(kernels, costs).tolist() == [scipys_matches(x).tolist() for x in costs]


def assert_as_cheap_as_scipy(costs, matches):
    def total(matches):
        return costs[matches >= 0, matches[matches >= 0]].sum(dtype=np.float64)

    columns = matches[matches >= 0]
    assert len(columns) == len(set(columns)) == min(costs.shape)
    assert total(matches) == total(scipys_matches(costs))


@functools.cache
def uniform(shape, batch=3):
    return np.random.default_rng(0).uniform(-1, 1, (batch, *shape))


@each_shape
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1), ("float32", 3e38), ("float32", 1e-30), ("float64", 1e300)]
)
def test_costs_of_any_size(kernels, shape, dtype, scale):
    assert_same_as_scipy(kernels, (scale * uniform(shape)).astype(dtype))


@each_shape
def test_float64_costs_are_not_rounded(kernels, shape):
    assert_same_as_scipy(kernels, 1 + 1e-8 * uniform(shape))


@each_shape
def test_a_large_cost_in_place_of_infinity(kernels, shape):
    costs = np.float32(np.where(uniform(shape) > -0.9, 1e9, np.round(1e4 * uniform(shape))))
    for image, matches in zip(costs, solve(kernels, costs), strict=True):
        assert_as_cheap_as_scipy(image, matches)


@each_shape
def test_ties_are_broken_alike_on_every_backend(kernels, shape):
    rows, columns = np.indices(shape)
    few_values = np.round(2 * uniform(shape))
    # Products make every path of swaps as long as it can be.
    costs = np.float32([*few_values, 0 * rows, rows + columns, rows * columns, abs(rows - columns)])
    got = solve(kernels, costs)
    for image, matches in zip(costs, got, strict=True):
        assert_as_cheap_as_scipy(image, matches)
    assert got.tolist() == solve(Kernels(BACKENDS[0], threads=1), costs).tolist()


@pytest.mark.parametrize("shape", [(12, 12), (9, 14), (14, 9)], ids=str)
def test_forbidden_pairs(kernels, shape):
    costs = uniform(shape, batch=60)
    costs = np.float32(np.where(costs > -0.5, np.inf, costs))
    assert 5 < sum(scipys_matches(image).max() < 0 for image in costs) < 55
    assert_same_as_scipy(kernels, costs)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("shape", [(3, 37), (37, 3)], ids=str)
def test_a_bad_cost_is_found_wherever_it_is(kernels, shape, value):
    entries = np.prod(shape)
    costs = np.float32(uniform(shape, batch=entries + 1))
    costs.reshape(-1, entries)[range(entries), range(entries)] = value
    matches = solve(kernels, costs)
    assert (matches[:-1] == -1).all()
    assert matches[-1].tolist() == scipys_matches(costs[-1]).tolist()


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, -1e30])
def test_every_count_with_junk_in_the_padding(kernels, junk):
    counts = np.arange(36, dtype=np.int32)
    costs = np.float32(uniform((20, 35), batch=len(counts)))
    want = [scipys_matches(costs[count, :, :count]).tolist() for count in counts]
    padded = np.where(np.arange(35) < counts[:, None, None], costs, np.float32(junk))
    assert solve(kernels, padded, counts).tolist() == want

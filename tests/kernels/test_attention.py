"""How far a value that is not finite reaches in deformable attention."""

import numpy as np
import pytest

from tests.cases import samples
from tests.cases.calls import Reference, assert_results_close, evaluate
from tests.kernels.driver import on_backends

pytestmark = on_backends()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument", ["locations", "weights"])
def test_a_bad_point_spoils_its_own_head_and_gradients(kernels, argument, value):
    good = samples.ATTENTION["uneven_attention"]
    point = image, query, head, _ = 1, 2, 1, 3
    place = (*point, 0) if argument == "locations" else point
    got = evaluate(kernels, good.with_entry(argument, place, value))
    want = evaluate(Reference(), good)
    want["output"][image, query, 3 * head : 3 * head + 3] = np.nan
    want["locations gradient"][point] = want["weights gradient"][point] = np.nan
    # The point has no cells, so nothing is promised of its head's values.
    got["values gradient"][image, :, head] = want["values gradient"][image, :, head] = 0
    assert_results_close(got, want, 1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_point_off_the_map_reads_no_cell(kernels, value):
    call = samples.attention(depth=19)
    outside = np.where(call["locations"] < 0.5, -0.8, 1.8).astype(np.float32)
    call = call.replace(values=np.full_like(call["values"], value), locations=outside)
    for name, array in evaluate(kernels, call).items():
        assert not array.any(), name


def test_a_point_on_the_edge_reads_no_neighbouring_row_or_level(kernels):
    call = samples.attention(levels=[(3, 3), (2, 2)], points=[2, 0], depth=19)
    call = call.with_entry("locations", ..., (0.99, 0.99))
    spoiled = call.with_entry("values", np.s_[:, np.arange(13) != 8], np.nan)
    assert_results_close(evaluate(kernels, spoiled), evaluate(Reference(), call), 1e-5)

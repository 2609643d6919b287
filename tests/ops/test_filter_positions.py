import numpy as np
import pytest

from tests.cases import checks, samples
from tests.cases.calls import upstream_for
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, in_modes
from tests.references.lattice import POWERS


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("normalize", POWERS)
def test_the_gradient_is_that_of_finite_differences(normalize, mode):
    call = checks.in_float64(samples.filtering(dimensions=5, spread=0.5, normalize=normalize))
    upstream = upstream_for(call["values"])
    direction, slope = checks.finite_difference(EAGER.forward, call, "positions")
    want = np.vdot(upstream, slope)
    assert abs(want) > 1e-2
    assert_close(np.vdot(mode.gradients(call, upstream)["positions"], direction), want, 1e-6)

"""On calls that Hypothesis draws, every backend agrees with the references, or is at least safe."""

import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import detops_kernels
from tests.cases.calls import assert_matches_reference
from tests.cases.samples import each
from tests.kernels import strategies
from tests.kernels.damage import damaged_arguments
from tests.kernels.driver import BACKENDS, on_backends
from tests.kernels.raw_calls import assert_safe

seeded = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@on_backends()
@each(strategies.CALLS, "calls")
@seeded
@given(data=st.data())
def test_random_call(kernels, calls, data):
    assert_matches_reference(kernels, data.draw(calls))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", detops_kernels.OPS)
@seeded
@given(data=st.data())
def test_damaged_call(backend, op, data):
    assert_safe(backend, op, data.draw(damaged_arguments(op)))

"""Every backend agrees with the references on calls that Hypothesis draws."""

import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.calls import assert_matches_reference
from tests.kernels import strategies
from tests.kernels.driver import on_backends
from tests.samples import each


@on_backends()
@each(strategies.CALLS, "calls")
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_random_call(kernels, calls, data):
    assert_matches_reference(kernels, data.draw(calls))

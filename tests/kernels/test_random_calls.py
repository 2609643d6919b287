"""On calls that Hypothesis draws, every backend agrees with the references, or is at least safe."""

import pytest

pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, seed, settings

import detops_kernels
from tests.cases.calls import assert_matches_reference
from tests.cases.samples import each
from tests.kernels import strategies
from tests.kernels.damage import damaged_arguments
from tests.kernels.driver import BACKENDS, on_backends
from tests.kernels.raw_calls import assert_safe


@pytest.fixture
def for_examples(request):
    """Applies a check to what a strategy draws. Each test gets other examples."""
    count = 60 if request.config.getoption("sweep") else 20
    chosen = settings(
        max_examples=count, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )

    def run(strategy, check):
        @seed(request.node.name)
        @chosen
        @given(strategy)
        def test(example):
            check(example)

        test()

    return run


@on_backends()
@each(strategies.CALLS, "calls")
def test_random_call(kernels, calls, for_examples):
    for_examples(calls, lambda call: assert_matches_reference(kernels, call))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", detops_kernels.OPS)
def test_damaged_call(backend, op, for_examples):
    for_examples(damaged_arguments(op), lambda arguments: assert_safe(backend, op, arguments))

"""The references are judged by the recorded vectors before they judge anything else."""

import pytest

from tests.cases import samples, vectors
from tests.cases.calls import Reference
from tests.cases.checks import assert_gradients_match_finite_differences
from tests.cases.vector_calls import TRANSLATIONS, assert_reproduces


@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
def test_reference_reproduces_vector(vector):
    assert_reproduces(Reference(), vector)


@samples.each(samples.DIFFERENTIABLE)
def test_reference_gradients_match_finite_differences(call):
    assert_gradients_match_finite_differences(Reference(), call)

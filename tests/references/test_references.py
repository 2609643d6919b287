"""The references are judged by the recorded vectors before they judge anything else."""

import pytest

from tests.cases import onnx_cases, samples, vectors, worked_examples
from tests.cases.calls import Reference
from tests.cases.checks import assert_gradients_match_finite_differences
from tests.cases.vector_calls import TRANSLATIONS, assert_reproduces


@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
def test_reference_reproduces_vector(vector):
    assert_reproduces(Reference(), vector)


@onnx_cases.each_case
def test_reference_passes_onnx_case(name):
    onnx_cases.assert_passes(Reference(), name)


@samples.each(
    worked_examples.PYRAMID
    | worked_examples.ASSIGNMENT
    | worked_examples.TARGETS
    | worked_examples.ROTATED
    | worked_examples.SUPPRESSION
    | worked_examples.ROTATED_SUPPRESSION
    | worked_examples.SOFT_SUPPRESSION,
    "example",
)
def test_reference_gives_worked_example(example):
    worked_examples.assert_gives(Reference(), example)


@samples.each(samples.DIFFERENTIABLE)
def test_reference_gradients_match_finite_differences(call):
    assert_gradients_match_finite_differences(Reference(), call)

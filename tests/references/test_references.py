"""The references are judged by the recorded vectors before they judge anything else."""

import pytest

from tests import vectors
from tests.calls import Reference
from tests.vector_calls import TRANSLATIONS, assert_reproduces


@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
def test_reference_reproduces_vector(vector):
    assert_reproduces(Reference(), vector)

"""The GPU kernels' scratch is of the order of their tensors. tests/ops measures the CPU's."""

import tracemalloc

import pytest

from tests.cases import samples
from tests.cases.calls import evaluate
from tests.kernels.driver import Kernels, needs_emulated


@needs_emulated
@pytest.mark.parametrize("deterministic", [False, True])
@samples.each(samples.wasteful_if_tabulated(), "call, table_bytes")
def test_no_table_is_stored(call, table_bytes, deterministic):
    # This backend takes its outputs and its scratch from NumPy, whose memory is traced.
    tracemalloc.start()
    try:
        results = evaluate(Kernels("emulated", deterministic=deterministic), call)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(array.nbytes for array in results.values()) < peak < table_bytes / 8

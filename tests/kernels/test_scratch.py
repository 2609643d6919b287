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


@needs_emulated
def test_the_steps_of_a_crf_share_their_scratch():
    def peak(iterations):
        call = samples.crf(shape=(1, 30, 30), labels=21).replace(iterations=iterations)
        tracemalloc.start()
        try:
            Kernels("emulated").forward(call)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8) < 1.1 * peak(1)

"""Threads change no bit of any result on the CPU. ThreadSanitizer runs this file."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cases import samples
from tests.cases.calls import assert_same_bits, evaluate
from tests.kernels.driver import CPU_BACKENDS, Kernels

pytestmark = [
    pytest.mark.parametrize("backend", CPU_BACKENDS),
    samples.each(
        samples.CROWDED
        | samples.SPREAD
        | {f"overlapping_{name}": call for name, call in samples.OVERLAPPING.items()}
    ),
]


def test_any_number_of_threads(backend, call):
    want = evaluate(Kernels(backend, threads=1), call)
    for threads in 2, 3, 16:
        assert_same_bits(evaluate(Kernels(backend, threads=threads), call), want)


@pytest.mark.sweep(but_every=4)
def test_callers_at_once(backend, call):
    kernels = Kernels(backend)
    want = kernels.forward(call)
    with ThreadPoolExecutor(8) as pool:
        for got in pool.map(kernels.forward, [call] * 8):
            assert_same_bits(got, want)

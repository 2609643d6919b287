"""The order in which a GPU's threads run, and the backend, change no bit that we promise."""

import numpy as np
import pytest

from tests.cases import samples
from tests.cases.calls import assert_results_close, assert_same_bits, evaluate
from tests.kernels.driver import BACKENDS, CPU_BACKENDS, GPU_BACKENDS, Kernels, on_backends


@pytest.mark.parametrize("backend", GPU_BACKENDS)
@samples.each(samples.CROWDED)
def test_deterministic_mode(backend, call):
    first, second = (evaluate(Kernels(backend, deterministic=True, seed=s), call) for s in (1, 2))
    assert_same_bits(first, second)
    assert_results_close(first, evaluate(Kernels(CPU_BACKENDS[0]), call), 1e-4)


@on_backends(BACKENDS[1:])
def test_all_backends_number_the_lattice_alike(kernels):
    positions = samples.filtering(shape=(2, 3000), dimensions=4)["positions"]
    _, vertices, neighbours, counts = kernels.run("LatticeBuild", positions=positions)
    _, *want = Kernels(BACKENDS[0]).run("LatticeBuild", positions=positions)
    in_use = np.arange(neighbours.shape[1]) < counts[:, None]
    assert counts.tolist() == want[2].tolist()
    assert_same_bits(vertices, want[0])
    assert_same_bits(neighbours[in_use], want[1][in_use])

"""The public functions against other libraries' recorded results, and worked examples."""

import pytest

import detops_kernels
from tests.cases import onnx_cases, samples, vectors, worked_examples
from tests.cases.vector_calls import TRANSLATIONS, assert_reproduces
from tests.ops.modes import COMPILED, EAGER, in_modes
from tests.support.processes import run_python


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
@pytest.mark.sweep(but_every=3)
def test_vector(mode, vector):
    assert_reproduces(mode, vector)


@in_modes(EAGER, COMPILED)
@onnx_cases.each_case
def test_onnx_case(mode, name):
    onnx_cases.assert_passes(mode, name)


@in_modes()
@samples.each(worked_examples.ALL, "example")
@pytest.mark.sweep(but_every=2)
def test_worked_example(mode, example):
    worked_examples.assert_gives(mode, example)


@pytest.mark.sweep
def test_the_narrowest_instruction_set_can_be_forced():
    """tests/kernels checks the results of each. This checks that the ops take the choice."""
    script = """
        import detops
        from tests.cases import samples
        from tests.cases.calls import assert_same_bits
        from tests.kernels.driver import Kernels
        from tests.ops.modes import COMPILED, EAGER

        # Only the wider ones fuse multiplications and additions, which shows in the bits.
        call, isa = samples.POOLING["roi_align"], detops.build_info()["isa"]
        for mode in EAGER, COMPILED:
            assert_same_bits(mode.forward(call), Kernels(isa).forward(call))
        print(isa)
    """
    narrowest = detops_kernels.backends()[0]
    assert run_python(script, DETOPS_ISA=narrowest, CUDA_VISIBLE_DEVICES="") == narrowest

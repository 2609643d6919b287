"""The public functions against other libraries' recorded results, and worked examples."""

import pytest

import detops_kernels
from tests import samples, vectors, worked_examples
from tests.ops.modes import COMPILED, EAGER, in_modes
from tests.processes import run_python
from tests.vector_calls import TRANSLATIONS, assert_reproduces


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
def test_vector(mode, vector):
    assert_reproduces(mode, vector)


@in_modes()
@samples.each(worked_examples.ALL, "example")
def test_worked_example(mode, example):
    worked_examples.assert_gives(mode, example)


@pytest.mark.parametrize("isa", sorted(set(detops_kernels.backends()) - {"emulated", "cuda"}))
def test_each_instruction_set_can_be_forced(isa):
    script = f"""
        import detops, pytest
        assert pytest.main([{__file__!r}, "-q", "-p", "no:cacheprovider", "-k", "eager"]) == 0
        print(detops.build_info()["isa"])
    """
    assert run_python(script, DETOPS_ISA=isa, CUDA_VISIBLE_DEVICES="") == isa

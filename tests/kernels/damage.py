"""A Hypothesis strategy for a raw op's arguments with several faults at once."""

import numpy as np
from hypothesis import strategies as st

import detops_kernels
from tests.kernels.raw_calls import EXTREME_ATTRIBUTES, extremes, good_calls


@st.composite
def damaged_arguments(draw, op):
    definition = detops_kernels.OPS[op]
    good = good_calls()[op]
    arguments = dict(good[draw(st.integers(0, len(good) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        name = draw(st.sampled_from([*definition.inputs, *definition.inputs, *definition.attrs]))
        if name in definition.attrs:
            values = EXTREME_ATTRIBUTES[type(definition.attrs[name])]
            arguments[name] = draw(st.sampled_from(values))
        elif draw(st.booleans()):
            arguments[name] = draw(_with_extremes(arguments[name]))
        else:
            arguments |= draw(_resized({key: arguments[key] for key in definition.inputs}, name))
    return arguments


@st.composite
def _with_extremes(draw, array):
    damaged = array.copy()
    first, step = draw(st.integers(0, 9)), draw(st.integers(1, 9))
    damaged.flat[first::step] = draw(st.sampled_from(extremes(array.dtype)))
    return damaged


@st.composite
def _resized(draw, tensors, name):
    """Changes one size: in one tensor, or in all that have it, which gets past the shape check."""
    old, new = draw(st.sampled_from(tensors[name].shape)), draw(st.integers(0, 3))
    return {
        key: np.resize(tensors[key], [new if size == old else size for size in tensors[key].shape])
        for key in (tensors if draw(st.booleans()) else [name])
    }

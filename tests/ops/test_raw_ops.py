"""On damaged input, a raw op in TensorFlow gives its kernel's verdict, in every mode."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import detops_kernels
from detops._library import raw_op
from tests.kernels.damage import damaged_arguments
from tests.ops.modes import in_modes


def shapes_or_refusal(run):
    try:
        return [np.shape(output) for output in tf.nest.flatten(run())]
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        assert "`" in str(error), "the message names no argument"
        return None


def has_subnormals(arguments):
    """TensorFlow's threads take those for 0, which can be valid where they are not."""
    arrays = [np.abs(x) for x in map(np.asarray, arguments.values()) if x.dtype.kind == "f"]
    return any(((x > 0) & (x < np.finfo(np.float32).tiny)).any() for x in arrays)


@in_modes()
@pytest.mark.parametrize("op", detops_kernels.OPS)
@settings(max_examples=8, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
@pytest.mark.sweep(but_every=4)
def test_damaged_call(mode, op, data):
    arguments = data.draw(damaged_arguments(op))
    tensors = {name: arguments[name] for name in detops_kernels.OPS[op].inputs}
    want = shapes_or_refusal(lambda: detops_kernels.run(op, **arguments))
    with tf.device("CPU"):
        got = shapes_or_refusal(lambda: mode.run(lambda t: raw_op(op, **arguments | t), tensors))
    # XLA does not run an op whose outputs are all empty, so it cannot refuse a value there.
    skipped = mode.name == "compiled" and got is not None and all(0 in shape for shape in got)
    assert got == want or skipped or has_subnormals(arguments)

"""What is particular to deformable convolution: its plain special case, and working in pieces."""

import numpy as np
import pytest
import tensorflow as tf

from detops.ops import deform_conv
from tests.cases import samples
from tests.cases.calls import HALF_TYPES, Call, assert_results_close, evaluate
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, as_function, in_modes

# Room for two or three pixels of the samples.
SMALL_SCRATCH = 400


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("strides", "dilation"), [(1, 1), (2, 1), ((3, 2), 1), (1, (2, 1))], ids=str
)
def test_zero_offsets_give_a_plain_convolution(padding, strides, dilation):
    geometry = {"strides": strides, "padding": padding, "dilation_rate": dilation}
    call = samples.convolution(kernel=(3, 2, 4, 5), masked=False, **geometry)
    want = tf.nn.conv2d(
        call["features"], call["kernel"], strides, padding.upper(), "NHWC", dilation
    )
    assert_close(EAGER.forward(call.replace(offsets=0 * call["offsets"])), want, 1e-5)


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
@pytest.mark.sweep(but_every=3)
def test_half_precision_sums_in_float32(mode, dtype, groups):
    def of_ones(shape, kernel):
        call = samples.convolution(shape=shape, kernel=kernel, masked=False)
        ones = {name: np.ones_like(call[name]) for name in ("features", "kernel")}
        return call.replace(offsets=0 * call["offsets"], **ones).astype(dtype)

    # A sum of ones in either type stops growing by 2048.
    output = mode.forward(of_ones((1, 2, 2, 8192 * groups), (1, 1, 8192, 2)))
    wide = of_ones((1, 64, 128, 2 * groups), (1, 1, 2, 2))
    gradient = mode.gradients(wide, np.ones((1, 64, 128, 2), dtype))["kernel"]
    for sums in output, gradient:
        assert_close(sums, np.full(sums.shape, 8192), 0)


@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_half_precision_results_are_rounded_not_cut_off(dtype):
    call = samples.convolution(shape=(1, 20, 20, 16), kernel=(3, 3, 16, 16)).astype(dtype)
    exact = EAGER.forward(call.astype(np.float32))
    errors = (EAGER.forward(call).astype(np.float32) - exact) * np.sign(exact)
    assert abs(errors.mean()) < 0.2 * np.abs(errors).mean()


@in_modes()
@pytest.mark.parametrize("scratch", [1, SMALL_SCRATCH])
@samples.each(samples.CONVOLUTION)
@pytest.mark.sweep(but_every=5)
def test_pieces_give_what_one_pass_gives(mode, call, scratch, monkeypatch):
    want = evaluate(EAGER, call)
    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", scratch)
    assert_results_close(evaluate(mode, call), want, 1e-5)


@pytest.mark.parametrize("compiled", [False, True], ids=["graph", "compiled"])
def test_pieces_with_known_shapes_and_variables(compiled, monkeypatch):
    call = samples.CONVOLUTION["masked_conv"]
    variables = {name: tf.Variable(array) for name, array in call.tensors.items()}
    want = EAGER.gradients(call, np.ones_like(EAGER.forward(call)))
    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", SMALL_SCRATCH)

    @tf.function(jit_compile=compiled, autograph=False)
    def gradients():
        with tf.GradientTape() as tape:
            output = as_function(call)(variables)
        assert output.shape == (2, 6, 7, 3)
        return tape.gradient(output, variables)

    assert_results_close(gradients(), want, 1e-5)


@in_modes(COMPILED)
@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
def test_half_precision_pieces_are_summed_in_float32(mode, dtype, monkeypatch):
    # Only under XLA do the pieces keep their type. Here 17 of them read the one cell.
    one = np.ones((1, 1, 1, 1))
    offsets = np.array([[[[0, 8 - x] for x in range(17)]]])
    call = Call("deform_conv2d", features=one, offsets=offsets, kernel=one, padding=(0, 8))
    upstream = np.array([2048] + [1] * 16, dtype).reshape(1, 1, 17, 1)
    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", 1)
    gradients = mode.gradients(call.astype(dtype), upstream)
    assert gradients["features"].item() == gradients["kernel"].item() == 2064


def test_no_piece_exceeds_the_scratch_budget(monkeypatch):
    sizes, raw_op = [], deform_conv.raw_op

    def measured(name, **arguments):
        columns = raw_op(name, **arguments)
        sizes.append(columns.numpy().nbytes)
        return columns

    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", 4096)
    monkeypatch.setattr(deform_conv, "raw_op", measured)
    EAGER.forward(samples.CONVOLUTION["masked_conv"])
    assert max(sizes) <= 4096 < sum(sizes)

"""Tests that only make sense on the mock device. test_device.py runs them there."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
import detops_kernels
from detops._library import raw_op
from detops.models import RFCN, SSD, ResNet
from tests.cases import bad_calls, samples
from tests.cases.calls import assert_results_close, has_gradients, named
from tests.cases.samples import each
from tests.kernels.raw_calls import good_calls
from tests.mock_gpu.plugin import library
from tests.models import tiny
from tests.ops.modes import EAGER, as_function, differentiable

LARGE = (
    samples.CROWDED
    | samples.SPREAD
    | {"psroi_pool": samples.pooling("psroi_pool", shape=(2, 30, 24), rois=60, output_size=3)}
)
# Room for sizes and flags. Every tensor of the calls above is larger.
FEW_BYTES = 256


def runs():
    return {op: library.RunsOf(op.encode()) for op in detops_kernels.OPS}


@pytest.mark.parametrize("op", detops_kernels.OPS)
def test_every_raw_op_runs_on_the_device_and_gives_what_the_cpu_does(op):
    arguments, definition, before = good_calls()[op][0], detops_kernels.OPS[op], runs()
    tensors = {name: tf.constant(arguments[name]) for name in definition.inputs}
    got = tf.nest.flatten(raw_op(op, **arguments | tensors))
    assert runs()[op] == before[op] + 1
    want = tf.nest.flatten(detops_kernels.run(op, **arguments))
    got, want = (dict(zip(definition.outputs, x, strict=True)) for x in (got, want))
    want.pop("neighbours", None)  # Its unused rows are never written.
    assert_results_close(got, want, 1e-5)


def test_the_device_refuses_host_memory():
    op, values = detops_kernels.OPS["SwapAxes"], np.ones((1, 1, 1), np.float32)
    on_host = [(values.ctypes.data, "float32", values.shape)]
    with pytest.raises(RuntimeError, match="handed host memory"):
        op.run([], on_host, on_host, "cuda", 1, 0, lambda _: 0, False, 0)


def test_the_device_counts_copies():
    values = tf.ones(1000) * 2
    library.LargestCopyToHost()
    values.numpy()
    assert library.LargestCopyToHost() == 4000


@pytest.mark.parametrize("form", ["eager", "tape round a function", "tape in a function"])
@each(LARGE)
@pytest.mark.sweep(but_every=2)
def test_a_step_copies_no_large_tensor_to_the_host(call, form):
    tensors = {name: tf.constant(array) for name, array in call.tensors.items()}
    # TensorFlow keeps a function's int32 arguments on the host, so those stay the caller's own.
    floats = {name: tf.identity(x) for name, x in tensors.items() if x.dtype.is_floating}

    def forward(floats):
        outputs = tf.nest.flatten(as_function(call)(tensors | floats))
        # int32 results likewise go to the host when they leave a function.
        return tf.bitcast(outputs[0], tf.float32) if outputs[0].dtype == tf.int32 else outputs[0]

    if form == "tape round a function":
        forward = tf.function(forward, autograph=False)

    def step(floats):
        sources = [floats[name] for name in differentiable(call)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = forward(floats)
        has_gradient = has_gradients(call) or call.op == "dense_crf"
        return tape.gradient(output, sources) if has_gradient else [output]

    if form == "tape in a function":
        step = tf.function(step, autograph=False)
    step(floats)
    before = runs()
    library.LargestCopyToHost()
    results = step(floats)
    assert library.LargestCopyToHost() <= FEW_BYTES
    assert runs() != before
    assert all("GPU" in result.backing_device for result in results)


@each(bad_calls.BAD_VALUES, "bad")
def test_a_bad_row_gives_nan(bad):
    outputs = named(EAGER.forward(bad.call)).values()
    assert any(np.isnan(output).any() for output in outputs)


def test_a_bad_truth_makes_the_loss_nan():
    call = bad_calls.BAD_TARGETS["mining-infinite_truth"].call
    targets = as_function(call)(call.tensors)
    logits = tf.zeros([*targets.labels.shape, 9])
    assert np.isnan(detops.multibox_loss(targets, tf.zeros_like(targets.boxes), logits))


def test_a_bfloat16_convolution_placed_on_the_cpu_is_rounded():
    call = samples.convolution(shape=(1, 20, 20, 16), kernel=(3, 3, 16, 16))
    call = call.astype(tf.bfloat16.as_numpy_dtype)
    with tf.device("CPU"):
        exact, rounded = EAGER.forward(call.astype(np.float32)), EAGER.forward(call)
    np.testing.assert_array_equal(rounded, exact.astype(rounded.dtype))


@pytest.mark.parametrize("kind", [RFCN, pytest.param(SSD, marks=pytest.mark.sweep)])
def test_a_detector_takes_the_step_that_it_takes_on_the_cpu(kind):
    def step():
        keras.utils.set_random_seed(0)
        backbone = ResNet(10, stages=2, width=4, deformable=True)
        model = kind(["a", "b"], image_size=tiny.SIZE, backbone=backbone, head_width=8)
        model.compile(keras.optimizers.SGD(1.0))
        before = tiny.flat(model.get_weights())
        model.train_on_batch(tiny.batch([2, 1]))
        return tiny.flat(model.get_weights()) - before

    before = runs()
    with tf.device("CPU"):
        want = step()
    assert runs() == before
    got = step()
    used = {op for op, count in runs().items() if count > before[op]}
    assert used >= {"MultiBoxTarget", "DeformSample", "DeformSampleGrad"}
    assert kind is SSD or used >= {"Nms", "RoiSample", "RoiSampleJointGrad"}
    assert np.abs(want).max() > 0.01
    assert_results_close(got, want, 1e-4)

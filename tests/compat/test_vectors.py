"""Recorded calls of the original libraries, passed straight to their namesakes."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from detops.compat import mxnet, openvino, paddle
from tests.cases import vectors
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, in_modes

EXACT = {"loc_mask", "cls_target"}
# Compiling traces the same graph that `tf.function` would run.
each_mode = in_modes(EAGER, COMPILED)


def each_wrapped_vector(*prefixes):
    """Compiles only the first vector of each kind: tests/ops compiles all, without the wrapper."""
    runs = [(case, EAGER) for case in vectors.cases(*prefixes)]
    runs += [(vectors.cases(prefix)[0], COMPILED) for prefix in prefixes]
    params = [
        pytest.param(*case.values, mode, id=f"{case.id}-{mode.name}", marks=case.marks)
        for case, mode in runs
    ]
    return pytest.mark.parametrize(("vector", "mode"), params)


def assert_reproduces(mode, function, vector, **extra):
    """Checks the outputs, in the order of the recording, and every recorded gradient."""

    def run(tensors):
        inputs = {name: tensors[name] for name in vector.inputs}
        sources = {name: inputs[name] for name in vector.gradients}
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = function(**inputs, **vector.params, **extra)
        gradients = tape.gradient(outputs, sources, tensors["upstream"]) if sources else {}
        return tf.nest.flatten(outputs), gradients

    upstream = {"upstream": vector.upstream} if vector.gradients else {}
    outputs, gradients = mode.run(run, vector.inputs | upstream)
    for got, (name, want) in zip(outputs, vector.outputs.items(), strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, 0 if name in EXACT else vector.tolerance, name)
    for name, want in vector.gradients.items():
        assert_close(gradients[name], want, vector.gradient_tolerance, name)
    return outputs


@each_wrapped_vector(
    "ROIPooling_mx",
    "ROIAlign",
    "PSROIPooling",
    "DeformablePSROIPooling",
    "ModulatedDeformableConvolution",
    "MultiBoxTarget",
)
def test_mxnet(vector, mode):
    assert_reproduces(mode, getattr(mxnet, vector.op), vector)


@each_mode
@pytest.mark.parametrize("vector", vectors.cases("MultiBoxPrior"))
def test_mxnet_priors(vector, mode):
    assert_reproduces(mode, mxnet.MultiBoxPrior, vector)


@each_mode
@pytest.mark.parametrize("vector", vectors.cases("MultiProposal"))
@pytest.mark.sweep(but_every=3)
def test_mxnet_proposals(vector, mode):
    rois, _ = assert_reproduces(mode, mxnet.MultiProposal, vector)
    assert_close(rois[:, 0], vector.outputs["output"][:, 0], 0)


@each_mode
@pytest.mark.parametrize("vector", vectors.cases("MultiBoxDetection"))
@pytest.mark.sweep(but_every=3)
def test_mxnet_detections(vector, mode):
    # MXNet leaves stale numbers in the rows that it drops.
    recorded = vector.outputs["output"]
    want = np.where(recorded[..., :1] < 0, np.float32(-1), recorded)
    anchor = vector.inputs["anchor"]

    def detect(**arguments):
        arguments["anchor"] = tf.ensure_shape(arguments["anchor"], anchor.shape)
        return mxnet.MultiBoxDetection(**arguments)

    (got,) = assert_reproduces(mode, detect, replace(vector, outputs={"output": want}))
    assert_close(got[..., 0], want[..., 0], 0)


@each_wrapped_vector("deform_conv2d")
def test_mxnet_convolution_has_the_gradients_of_torchvision(vector, mode):
    """MXNet has no backward pass on the CPU to record."""
    filters, per_group, *kernel = vector.inputs["weight"].shape

    def convolve(input, padding, dilation, **arguments):
        return mxnet.ModulatedDeformableConvolution(
            input, pad=padding, dilate=dilation, **arguments
        )

    assert_reproduces(
        mode,
        convolve,
        vector,
        kernel=kernel,
        num_filter=filters,
        num_group=vector.inputs["input"].shape[1] // per_group,
        num_deformable_group=vector.inputs["mask"].shape[1] // int(np.prod(kernel)),
        no_bias="bias" not in vector.inputs,
    )


@each_wrapped_vector("Permutohedral_d1", "Permutohedral_d2", "Permutohedral_d3", "Permutohedral_d8")
def test_mxnet_filter_is_the_lattice_of_pydensecrf(vector, mode):
    def one_image(values, features, normalization):
        normalize = {"NO_NORMALIZATION": False, "NORMALIZE_AFTER": True}[normalization]
        return mxnet.Permutohedral(values[None], features[None], normalize)[0]

    assert_reproduces(mode, one_image, vector)


@each_wrapped_vector("ROIPooling_ovmax", "ROIPooling_ovbilinear")
def test_openvino(vector, mode):
    assert_reproduces(mode, openvino.ROIPooling, vector)


@each_wrapped_vector("target_assign")
def test_paddle(vector, mode):
    assert_reproduces(mode, paddle.target_assign, vector)

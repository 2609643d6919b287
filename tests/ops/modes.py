"""The public functions as an implementation, in each way that TensorFlow can run them."""

import numpy as np
import pytest
import tensorflow as tf

import detops
from tests.cases.calls import with_pyramid


def as_function(call):
    """`call` as a function of a dict of its tensors."""
    arguments = dict(call.arguments)
    if "kernels" in arguments:
        arguments["kernels"] = [detops.CRFKernel(*kernel) for kernel in arguments["kernels"]]
    return lambda tensors: getattr(detops, call.op)(**with_pyramid(arguments | tensors))


def differentiable(call):
    """The arguments of `call` that must have a gradient."""
    return [*call.activations, *sorted(call.tensors.keys() & {"positions", "image"})]


def to_numpy(structure):
    return tf.nest.map_structure(np.asarray, structure)


class Mode:
    def __init__(self, name):
        self.name = name

    def run(self, function, tensors):
        """Applies `function` to a dict of tensors. Traced modes know only ranks and kernels."""
        tensors = tf.nest.map_structure(tf.convert_to_tensor, tensors)
        if self.name != "eager":
            specs = {
                name: tf.TensorSpec(t.shape if name == "kernel" else [None] * t.shape.rank, t.dtype)
                for name, t in tensors.items()
            }
            compiled = self.name == "compiled"
            function = tf.function(function, [specs], autograph=False, jit_compile=compiled)
        return to_numpy(function(tensors))

    def forward(self, call):
        return self.run(as_function(call), call.tensors)

    def gradients(self, call, upstream):
        def backward(tensors):
            inputs = {name: tensors[name] for name in call.tensors}
            sources = {name: tensors[name] for name in differentiable(call)}
            with tf.GradientTape() as tape:
                tape.watch(sources)
                output = as_function(call)(inputs)
            return tape.gradient(output, sources, tensors["upstream"])

        return self.run(backward, call.tensors | {"upstream": upstream})


EAGER, GRAPH, COMPILED = MODES = [Mode("eager"), Mode("graph"), Mode("compiled")]


def in_modes(*modes):
    """Parametrises a test over `modes`, by default all."""
    return pytest.mark.parametrize("mode", modes or MODES, ids=lambda mode: mode.name)

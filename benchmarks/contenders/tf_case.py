"""Times TensorFlow code as a concrete function whose inputs are arguments, so none is folded."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.contenders import DIFFERENTIABLE, Case, Mode
from benchmarks.workloads import ACTIVATIONS, Arrays


def graph_case(function: Callable[..., Any], data: Arrays, mode: Mode) -> Case:
    """Calls `function` with the inputs that its parameters name, and backward if given `grad`."""
    names = list(inspect.signature(function).parameters)

    def forward(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.nest.flatten(function(*inputs)))

    def forward_and_backward(grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        sources = [inputs[names.index(name)] for name in DIFFERENTIABLE if name in names]
        output = function(*inputs)
        return [output, *tf.gradients(output, sources, grad)]

    def tensor(name: str) -> tf.Tensor:
        value = tf.constant(data[name])
        return tf.cast(value, dtype) if name in ACTIVATIONS else value

    backward, dtype = "grad" in data, "bfloat16" if mode.bfloat16 else "float32"
    arguments = [tensor(name) for name in (["grad", *names] if backward else names)]
    call: Callable[..., Any] = forward_and_backward if backward else forward
    if not mode.eager:
        call = tf.function(call, jit_compile=mode.xla).get_concrete_function(*arguments)
    return Case(lambda: call(*arguments), _to_arrays, dtype)


def _to_arrays(tensors: list[tf.Tensor]) -> list[np.ndarray]:
    return [(tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x).numpy() for x in tensors]

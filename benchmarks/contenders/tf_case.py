"""Times TensorFlow code as a concrete function whose inputs are arguments, so none is folded."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks.contenders import DIFFERENTIABLE, Case
from benchmarks.workloads import Arrays


def graph_case(function: Callable[..., Any], data: Arrays, xla: bool) -> Case:
    """Calls `function` with the inputs that its parameters name, and backward if given `grad`."""
    names = list(inspect.signature(function).parameters)

    def forward(*inputs: tf.Tensor) -> list[tf.Tensor]:
        return list(tf.nest.flatten(function(*inputs)))

    def forward_and_backward(grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        sources = [inputs[names.index(name)] for name in DIFFERENTIABLE if name in names]
        output = function(*inputs)
        return [output, *tf.gradients(output, sources, grad)]

    backward = "grad" in data
    arguments = [tf.constant(data[name]) for name in (["grad", *names] if backward else names)]
    graph = tf.function(forward_and_backward if backward else forward, jit_compile=xla)
    concrete = graph.get_concrete_function(*arguments)
    return Case(lambda: concrete(*arguments), lambda results: [x.numpy() for x in results])

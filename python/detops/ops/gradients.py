"""How the ops register their gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import tensorflow as tf

from detops._library import raw_op
from detops_kernels import OPS


class Forward:
    """A call of an op, as its gradient function sees it."""

    def __init__(self, name: str, op: tf.Operation) -> None:
        definition = OPS[name]
        self.inputs: dict[str, tf.Tensor] = dict(
            zip(definition.inputs, map(_kept_on_device, op.inputs), strict=True)
        )
        self.attrs: dict[str, Any] = {attr: op.get_attr(attr) for attr in definition.attrs}
        # A tape says which gradients it will not use. A graph prunes those by itself.
        unused = getattr(op, "skip_input_indices", None) or ()
        self.wanted = {name for index, name in enumerate(definition.inputs) if index not in unused}

    def call(self, other: str, /, **replaced: Any) -> Any:
        """Calls a related op with this call's inputs and attributes, less those replaced."""
        known = {**self.inputs, **self.attrs, **replaced}
        names = [*OPS[other].inputs, *OPS[other].attrs]
        return raw_op(other, **{name: known[name] for name in names if name in known})


def _kept_on_device(tensor: tf.Tensor) -> tf.Tensor:
    """Passes int32 from a forward function to its backward function as uint32.

    TensorFlow moves int32 to the host between functions, and a lattice's tables are large.
    """
    if tensor.dtype != tf.int32 or not tf.is_symbolic_tensor(tensor):
        return tensor
    if tensor.graph is tf.compat.v1.get_default_graph():
        return tensor
    with tensor.graph.as_default(), tf.device(tensor.device):
        bits = tf.bitcast(tensor, tf.uint32)
    return tf.bitcast(bits, tf.int32)


Rule = Callable[..., Mapping[str, Callable[[], Any]]]
"""From a `Forward` and its outputs' gradients to a function for each input's gradient."""


def gradient_of(name: str) -> Callable[[Rule], Rule]:
    """Registers a rule for the op. Only the gradients that are wanted get computed."""

    def register(rule: Rule) -> Rule:
        @tf.RegisterGradient(f"Detops{name}")
        def gradients(op: tf.Operation, *grads: tf.Tensor) -> list[Any]:
            forward = Forward(name, op)
            makers = rule(forward, *(g if g is None else tf.convert_to_tensor(g) for g in grads))
            wanted = forward.wanted & makers.keys()
            return [makers[key]() if key in wanted else None for key in forward.inputs]

        return rule

    return register


def is_zeros(grad: tf.Tensor) -> bool:
    """Whether it is known to be. TensorFlow passes zeros for an output that nothing depends on."""
    if tf.is_symbolic_tensor(grad) and grad.op.type == "ZerosLike":
        return True
    if tf.is_symbolic_tensor(grad) and grad.op.type == "Fill":
        grad = grad.op.inputs[1]
    known = tf.get_static_value(grad)
    return known is not None and not known.any()


def no_second_order(what: str) -> Callable[..., NoReturn]:
    """A gradient function that raises an error, where TensorFlow might give a silent zero."""

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(
            f"There is no second-order gradient through {what}. "
            "Wrap them in tf.stop_gradient to differentiate the rest twice. Forward mode "
            "(tf.autodiff.ForwardAccumulator) needs that gradient even where they are constant, "
            "and so is not supported for this op: use a tf.GradientTape."
        )

    return refuse


def refuse_gradient_of(name: str, what: str) -> None:
    """Makes differentiating a gradient op an error."""
    tf.RegisterGradient(f"Detops{name}")(no_second_order(what))

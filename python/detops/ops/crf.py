"""Mean-field inference in a fully connected CRF (Krähenbühl and Koltun, 2011)."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentTypeError, ArgumentValueError, TensorLike, cheap, op_function
from detops.ops import layout
from detops.ops.gradients import Forward, gradient_of
from detops.ops.lattice import NORMALIZATIONS, Lattice, flattened


@dataclasses.dataclass(frozen=True)
class CRFKernel:
    """One Gaussian term of a dense CRF. Stds and weights may be tensors, and get gradients.

    Attributes:
        spatial_std: In pixels: a number, or one for each spatial axis, as in `(y, x)`.
        color_std: In the image's units, usually 0 to 255: a number, or one for each channel. With
            None the kernel ignores the image.
        weight: How much each step adds of the filtered probabilities: a number, one for each label,
            or a matrix whose entry `[l, m]` is what label `m` nearby adds to the logit of `l`.
        normalize: As for `permutohedral_filter`.
    """

    spatial_std: TensorLike
    color_std: TensorLike | None = None
    weight: TensorLike = 1.0
    normalize: str | None = "symmetric"

    def __post_init__(self) -> None:
        with arguments.errors_of("CRFKernel"):
            self._check()

    def _check(self) -> None:
        arguments.choice("normalize", self.normalize, NORMALIZATIONS)
        _check_constant("spatial_std", self.spatial_std, positive=True)
        _check_constant("weight", self.weight, positive=False)
        if self.color_std is not None:
            _check_constant("color_std", self.color_std, positive=True)


def _check_constant(name: str, value: Any, positive: bool) -> None:
    if any(tf.is_tensor(part) or hasattr(part, "trainable") for part in tf.nest.flatten(value)):
        return
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"`{name}` must hold numbers, but it is {value!r}.")
    if not np.isfinite(numbers).all() or (positive and (numbers <= 0).any()):
        wanted = "positive and finite" if positive else "finite"
        raise ArgumentValueError(f"`{name}` must be {wanted}, but it is {value!r}.")


def default_kernels(has_image: bool) -> tuple[CRFKernel, ...]:
    """The kernels that `dense_crf` takes by default, fitted to COCO photos of about 640 x 480.

    The wide kernel with a negative weight discounts a label for being common nearby. Without it,
    large regions swallow small ones.
    """
    smoothness = CRFKernel(spatial_std=2.9, weight=3.3)
    if not has_image:
        return smoothness, CRFKernel(spatial_std=30.4, weight=-1.1)
    appearance = CRFKernel(spatial_std=22.5, color_std=7.2, weight=5.6)
    return smoothness, appearance, CRFKernel(spatial_std=30.4, weight=-4.4)


@op_function
def dense_crf(
    logits: TensorLike,
    image: TensorLike | None = None,
    kernels: Sequence[CRFKernel] | None = None,
    *,
    iterations: int = 5,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Refines per-pixel logits so that pixels that are near and alike agree.

    Each step sets the logits to the given ones plus, for every kernel, its weight times the
    filtered softmax of the last step's. Each kernel's lattice is built once. A logit of -inf rules
    its label out; a pixel that rules out all labels counts as uniform.

    Args:
        logits: Float tensor `(batch, ..., labels)`, with one or more spatial axes.
        image: `(batch, ..., channels)`, for the kernels that have a `color_std`.
        kernels: By default three, or two without an image, that suit photos of about 640 x 480.
        iterations: The number of mean-field steps.
        data_format: "channels_last" or "channels_first", for both tensors.

    Returns:
        Refined logits, with the shape and type of `logits`.

    Example:

    >>> logits = tf.math.log([[[[0.9, 0.1], [0.4, 0.6], [0.9, 0.1]]]])
    >>> tf.argmax(dense_crf(logits), -1).numpy().tolist()
    [[[0, 0, 0]]]
    """
    iterations = arguments.integer("iterations", iterations, minimum=0)
    logits = arguments.point_cloud("logits", arguments.floats("logits", logits), data_format)
    # Every step would round half-precision logits again, so the steps run in float32.
    dtype, grid = arguments.real_type(logits.dtype), None
    if image is not None:
        image = arguments.coordinates("image", image, dtype)
        image = arguments.point_cloud("image", image, data_format)
        grid = arguments.shared_grid(data_format, logits=logits, image=image)
    if kernels is None:
        kernels = default_kernels(image is not None)
    if not isinstance(kernels, Sequence) or not all(isinstance(k, CRFKernel) for k in kernels):
        raise ArgumentTypeError(f"`kernels` must be a list of CRFKernel, but it is {kernels!r}.")

    logits = layout.channels_last(logits, data_format)
    image = None if image is None else layout.channels_last(image, data_format)
    grid = grid or arguments.sizes(logits)[:-1]
    unary = flattened(cheap.cast(logits, dtype), grid)
    terms = [
        (Lattice.build(_positions(k, grid, image, dtype), k.normalize), _weight(k, unary))
        for k in kernels
    ]
    refined = unary
    for _ in range(iterations):
        previous, refined = refined, unary
        for lattice, weight in terms:
            refined = _add_messages(previous, refined, weight, lattice)
    refined = cheap.reshape(cheap.cast(refined, logits.dtype), arguments.sizes(logits))
    return layout.in_format(refined, data_format)


def _stds(name: str, std: TensorLike, count: Any, of_what: str, dtype: tf.DType) -> tf.Tensor:
    stds = arguments.coordinates(name, std, dtype)
    expected = tf.TensorShape([count if isinstance(count, int) else None])
    if stds.shape.rank != 0 and not stds.shape.is_compatible_with(expected):
        raise ArgumentValueError(
            f"`{name}` must be a number or one for each of the {count} {of_what}, "
            f"but its shape is {stds.shape}."
        )
    return tf.broadcast_to(stds, [count])


def _positions(
    kernel: CRFKernel, grid: list[Any], image: tf.Tensor | None, dtype: tf.DType
) -> tf.Tensor:
    """`(batch, pixels, dimensions)`. The lattice depends on their order: x, y, then colours."""
    batch, *extent = grid
    stds = _stds("spatial_std", kernel.spatial_std, len(extent), "spatial axes", dtype)
    columns = []
    for axis in reversed(range(len(extent))):
        steps = tf.cast(tf.range(extent[axis]), dtype) / stds[axis]
        along = [extent[axis] if other == axis else 1 for other in range(len(extent))]
        columns.append(tf.broadcast_to(cheap.reshape(steps, along), [batch, *extent]))
    # Joined channels-first, which copies whole planes and not single numbers.
    positions = tf.stack(columns, 1)
    if kernel.color_std is not None:
        if image is None:
            raise ArgumentValueError(
                f"a kernel has `color_std` {kernel.color_std}, so `image` is needed."
            )
        stds = _stds("color_std", kernel.color_std, arguments.sizes(image)[-1], "channels", dtype)
        colors = layout.in_format(image, "channels_first")
        positions = tf.concat(
            [positions, colors / cheap.reshape(stds, [-1] + [1] * len(extent))], 1
        )
    return flattened(layout.channels_last(positions, "channels_first"), grid)


def check_weight(shape: tf.TensorShape, labels: int | None) -> None:
    """Refuses a kernel's weight that does not fit the number of labels."""
    if shape.rank not in (0, 1, 2) or not shape.is_compatible_with([labels] * shape.rank):
        raise ArgumentValueError(
            f"`weight` must be a number, one for each of the {labels} labels, or a square matrix "
            f"of them, but its shape is {shape}."
        )


def _weight(kernel: CRFKernel, unary: tf.Tensor) -> tf.Tensor:
    """`(labels,)` or `(labels, labels)`."""
    weight = arguments.coordinates("weight", kernel.weight, unary.dtype)
    check_weight(weight.shape, unary.shape[-1])
    return weight if weight.shape.rank else tf.broadcast_to(weight, arguments.sizes(unary)[-1:])


def _add_messages(
    logits: tf.Tensor, base: tf.Tensor, weight: tf.Tensor, lattice: Lattice
) -> tf.Tensor:
    if weight.shape.rank == 2:
        return _add_messages_unfused(logits, base, weight, lattice)
    return raw_op("MeanFieldUpdate", logits=logits, base=base, gains=weight, **lattice._asdict())


def _add_messages_unfused(
    logits: tf.Tensor, base: tf.Tensor, weight: tf.Tensor, lattice: Lattice
) -> tf.Tensor:
    """What the op MeanFieldUpdate computes, in differentiable steps."""
    messages = lattice.filter(tf.nn.softmax(_uniform_where_ruled_out(logits)))
    if weight.shape.rank == 2:
        return _uniform_where_ruled_out(base) + tf.matmul(messages, weight, transpose_b=True)
    return _uniform_where_ruled_out(base) + messages * tf.cast(weight, messages.dtype)


def _uniform_where_ruled_out(logits: tf.Tensor) -> tf.Tensor:
    ruled_out = tf.reduce_all(logits == -math.inf, -1, keepdims=True)
    return tf.where(ruled_out, tf.zeros([], logits.dtype), logits)


@gradient_of("MeanFieldUpdate")
def _update_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    # Computing the step again means that training keeps only each step's logits.
    # The identities tell apart inputs that are one tensor, as the first step's logits and base are.
    inputs = {
        name: tf.identity(x) if x.dtype.is_floating else x for name, x in forward.inputs.items()
    }
    sources = {
        name: x for name, x in inputs.items() if name in forward.wanted and x.dtype.is_floating
    }
    with tf.GradientTape() as tape:
        tape.watch(sources)
        lattice = Lattice(*(inputs[name] for name in Lattice._fields))
        updated = _add_messages_unfused(inputs["logits"], inputs["base"], inputs["gains"], lattice)
    grads = tape.gradient(updated, sources, grad)
    return {name: functools.partial(grads.get, name) for name in grads}

"""The op DenseCrf in steps that can each be differentiated, for any number of spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import cheap
from detops.ops.gradients import Forward, gradient_of
from detops.ops.lattice import Lattice, RunOp, flattened


def describe_kernels(kernels: Iterable[tuple[bool, str | None]]) -> str:
    """The op's attribute, from whether each kernel sees colours and how it is normalised."""
    return ",".join(
        f"{'bilateral' if bilateral else 'spatial'} {normalize or 'none'}"
        for bilateral, normalize in kernels
    )


def refine_in_steps(
    logits: tf.Tensor,
    image: tf.Tensor,
    stds: tf.Tensor | list[tf.Tensor],
    gains: tf.Tensor | list[tf.Tensor],
    kernels: str,
    iterations: int,
    run: RunOp = raw_op,
) -> tf.Tensor:
    """Takes the op's arguments, as `cc/ops/lattice/op.h` describes them."""
    grid = arguments.sizes(logits)[:-1]
    terms = []
    for index, words in enumerate(kernels.split(",")):
        kind, normalize = words.split()
        positions = _positions(grid, image if kind == "bilateral" else None, stds[index])
        lattice = Lattice.build(positions, None if normalize == "none" else normalize, run)
        gain = gains[index]
        terms.append((gain[0] if gain.shape[0] == 1 else gain, lattice))

    refined = unary = flattened(logits, grid)
    for _ in range(iterations):
        previous, refined = refined, unary
        for gain, lattice in terms:
            refined = _add_messages(previous, refined, gain, lattice, run)
    return cheap.reshape(refined, arguments.sizes(logits))


def _positions(grid: list[Any], image: tf.Tensor | None, stds: tf.Tensor) -> tf.Tensor:
    """`(batch, pixels, dimensions)`. The lattice depends on their order: x, y, then colours."""
    extent = grid[1:]
    columns = []
    for axis in reversed(range(len(extent))):
        steps = tf.cast(tf.range(extent[axis]), stds.dtype) / stds[axis]
        along = [extent[axis] if other == axis else 1 for other in range(len(extent))]
        columns.append(tf.broadcast_to(cheap.reshape(steps, [*along, 1]), [*grid, 1]))
    if image is not None:
        columns.append(image / stds[len(extent) :])
    return flattened(tf.concat(columns, -1), grid)


def _add_messages(
    logits: tf.Tensor, base: tf.Tensor, gains: tf.Tensor, lattice: Lattice, run: RunOp
) -> tf.Tensor:
    if gains.shape.rank == 2:
        return _add_messages_unfused(logits, base, gains, lattice, run)
    return run("MeanFieldUpdate", logits=logits, base=base, gains=gains, **lattice._asdict())


def _add_messages_unfused(
    logits: tf.Tensor, base: tf.Tensor, gains: tf.Tensor, lattice: Lattice, run: RunOp = raw_op
) -> tf.Tensor:
    """What the op MeanFieldUpdate computes. Here `gains` may also be a matrix."""
    messages = lattice.filter(tf.nn.softmax(_uniform_where_ruled_out(logits)), run)
    if gains.shape.rank == 2:
        return _uniform_where_ruled_out(base) + tf.matmul(messages, gains, transpose_b=True)
    return _uniform_where_ruled_out(base) + messages * tf.cast(gains, messages.dtype)


def _uniform_where_ruled_out(logits: tf.Tensor) -> tf.Tensor:
    ruled_out = tf.reduce_all(logits == -math.inf, -1, keepdims=True)
    return tf.where(ruled_out, tf.zeros([], logits.dtype), logits)


@gradient_of("DenseCrf")
def _refine_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    kernels, iterations = forward.attrs["kernels"].decode(), forward.attrs["iterations"]
    refine = functools.partial(refine_in_steps, kernels=kernels, iterations=iterations)
    return _gradients_by_recomputing(refine, forward, grad)


@gradient_of("MeanFieldUpdate")
def _update_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    # Computing the step again means that training keeps only each step's logits.
    def update(logits: tf.Tensor, base: tf.Tensor, gains: tf.Tensor, **lattice: Any) -> tf.Tensor:
        return _add_messages_unfused(logits, base, gains, Lattice(**lattice))

    return _gradients_by_recomputing(update, forward, grad)


def _gradients_by_recomputing(
    compute: Callable[..., tf.Tensor], forward: Forward, grad: tf.Tensor
) -> dict[str, Any]:
    # The identities tell apart inputs that are one tensor, as the first step's logits and base are.
    inputs = {
        name: tf.identity(x) if x.dtype.is_floating else x for name, x in forward.inputs.items()
    }
    sources = {
        name: x for name, x in inputs.items() if name in forward.wanted and x.dtype.is_floating
    }
    with tf.GradientTape() as tape:
        tape.watch(sources)
        result = compute(**inputs)
    grads = tape.gradient(result, sources, grad)
    return {name: functools.partial(grads.get, name) for name in grads}

"""Mean-field inference in a fully connected CRF (Krähenbühl and Koltun, 2011)."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentTypeError, ArgumentValueError, TensorLike, cheap, op_function
from detops.ops import layout
from detops.ops.lattice import NORMALIZATIONS
from detops.ops.mean_field import describe_kernels, refine_in_steps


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


@functools.cache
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
    dtype = arguments.real_type(logits.dtype)
    if image is not None:
        image = arguments.coordinates("image", image, dtype)
        image = arguments.point_cloud("image", image, data_format)
        grid = arguments.shared_grid(data_format, logits=logits, image=image)
    if kernels is None:
        kernels = default_kernels(image is not None)
    if not isinstance(kernels, Sequence) or not all(isinstance(k, CRFKernel) for k in kernels):
        raise ArgumentTypeError(f"`kernels` must be a list of CRFKernel, but it is {kernels!r}.")

    logits = layout.channels_last(logits, data_format)
    unary = cheap.cast(logits, dtype)
    if image is not None:
        image = layout.channels_last(image, data_format)
        # Through `grid`, the check of sizes that are not known yet comes first.
        unary = cheap.reshape(unary, [*grid, arguments.sizes(unary)[-1]])
    terms = _terms(tuple(kernels), unary, image)
    if iterations == 0 or terms is None:
        return layout.in_format(logits, data_format)

    image = arguments.absent(unary.shape.rank, dtype) if image is None else image
    if _suits_one_op(unary, image, terms):
        refined = raw_op(
            "DenseCrf", logits=unary, image=image, iterations=iterations, **terms.stacked
        )
    else:
        refined = refine_in_steps(unary, image, terms.stds, terms.gains, terms.kernels, iterations)
    return layout.in_format(cheap.cast(refined, logits.dtype), data_format)


@dataclasses.dataclass(frozen=True)
class _Terms:
    """The arguments of the op DenseCrf that describe the kernels, with a tensor for each kernel."""

    kernels: str
    stds: list[tf.Tensor]
    gains: list[tf.Tensor]

    @functools.cached_property
    def stacked(self) -> dict[str, Any]:
        gains = self.gains
        if any(gain.shape[0] != 1 for gain in gains):
            gains = [tf.linalg.diag(gain[0]) if gain.shape[0] == 1 else gain for gain in gains]
        return {"kernels": self.kernels, "stds": tf.stack(self.stds), "gains": tf.stack(gains)}


def _suits_one_op(logits: tf.Tensor, image: tf.Tensor, terms: _Terms) -> bool:
    """It takes pictures. Its gradient would run the separate steps after all."""
    if logits.shape.rank != 4 or None in (logits.shape[-1], image.shape[-1]):
        return False
    return not record.should_record_backprop([logits, image, *terms.stds, *terms.gains])


def _terms(
    kernels: tuple[CRFKernel, ...], logits: tf.Tensor, image: tf.Tensor | None
) -> _Terms | None:
    if not kernels:
        return None
    channels = None if image is None else arguments.sizes(image)[-1]
    labels, axes = arguments.sizes(logits)[-1], logits.shape.rank - 2
    can_keep = tf.executing_eagerly() and all(map(_is_immutable, kernels))
    return (_kept_terms if can_keep else _new_terms)(kernels, axes, channels, labels, logits.dtype)


def _is_immutable(kernel: CRFKernel) -> bool:
    for value in (kernel.spatial_std, kernel.color_std, kernel.weight):
        parts = value if isinstance(value, tuple) else (value,)
        if not all(part is None or isinstance(part, (int, float)) for part in parts):
            return False
    return True


@functools.lru_cache(64)
def _kept_terms(*key: Any) -> _Terms:
    """Making them takes many times as long as a small eager call."""
    with tf.device("CPU"):
        return _new_terms(*key)


def _new_terms(
    kernels: Sequence[CRFKernel], axes: int, channels: Any, labels: Any, dtype: tf.DType
) -> _Terms:
    return _Terms(
        describe_kernels((k.color_std is not None, k.normalize) for k in kernels),
        [_all_stds(kernel, axes, channels, dtype) for kernel in kernels],
        [_gains(kernel, labels, dtype) for kernel in kernels],
    )


def _all_stds(kernel: CRFKernel, axes: int, channels: Any, dtype: tf.DType) -> tf.Tensor:
    """For each spatial axis, and then for each channel of the image if there is one."""
    spatial = _stds("spatial_std", kernel.spatial_std, axes, "spatial axes", dtype)
    if channels is None and kernel.color_std is not None:
        raise ArgumentValueError(
            f"a kernel has `color_std` {kernel.color_std}, so `image` is needed."
        )
    if channels is None:
        return spatial
    color_std = 1.0 if kernel.color_std is None else kernel.color_std
    return tf.concat([spatial, _stds("color_std", color_std, channels, "channels", dtype)], 0)


def _stds(name: str, std: TensorLike, count: Any, of_what: str, dtype: tf.DType) -> tf.Tensor:
    stds = arguments.coordinates(name, std, dtype)
    expected = tf.TensorShape([count if isinstance(count, int) else None])
    if stds.shape.rank != 0 and not stds.shape.is_compatible_with(expected):
        raise ArgumentValueError(
            f"`{name}` must be a number or one for each of the {count} {of_what}, "
            f"but its shape is {stds.shape}."
        )
    return tf.broadcast_to(stds, [count])


def check_weight(shape: tf.TensorShape, labels: int | None) -> None:
    """Refuses a kernel's weight that does not fit the number of labels."""
    if shape.rank not in (0, 1, 2) or not shape.is_compatible_with([labels] * shape.rank):
        raise ArgumentValueError(
            f"`weight` must be a number, one for each of the {labels} labels, or a square matrix "
            f"of them, but its shape is {shape}."
        )


def _gains(kernel: CRFKernel, labels: Any, dtype: tf.DType) -> tf.Tensor:
    """`(1, labels)` or `(labels, labels)`."""
    weight = arguments.coordinates("weight", kernel.weight, dtype)
    check_weight(weight.shape, labels if isinstance(labels, int) else None)
    if weight.shape.rank == 0:
        return tf.broadcast_to(weight, [1, labels])
    return weight if weight.shape.rank == 2 else weight[None]

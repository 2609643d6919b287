"""The dense CRF, with weights that train."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detops import ops
from detops.arguments import flag, integer
from detops.layers.base import OpLayer, Shape, resolve_data_format, serializable, track_variables
from detops.ops.crf import check_weight, default_kernels

MAX_STRETCH = 32


@serializable
class DenseCRF(OpLayer):
    """Refines logits with a dense CRF that trains, as CRF-as-RNN does; see `detops.dense_crf`.

    It starts equal to `dense_crf` with the same kernels. Each kernel's `weight` becomes a
    trainable weight of the same shape. Gradients also reach `logits` and `image`, so the
    guide may come from a network.

    Args:
        kernels: `CRFKernel`s. None takes the defaults of `dense_crf` when the layer is
            built. The config then lists them, so a saved model never depends on a default.
        iterations: Mean-field steps.
        learn_compatibility: Learn a `(labels, labels)` matrix that all kernels share, starting
            from the identity. Entry `[l, m]` is how much label `m` nearby speaks for `l`.
            Without it the layer is faster, and the number of labels may vary between calls.
        learn_widths: Learn each kernel's `spatial_std` and `color_std`, in the shapes given.
            A width stays within a factor of 32 of its initial value.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        logits: `(batch, ..., labels)`, with any number of spatial axes.
        image: Optional `(batch, ..., channels)` guide. The default kernels expect 0 to 255.

    Returns:
        The refined logits, in their shape.

    Example:

    >>> import detops
    >>> layer = DenseCRF([detops.CRFKernel(spatial_std=1.0, weight=3.0)], iterations=1)
    >>> first = tf.constant([[[0.9, 0.45, 0.1]] * 2])
    >>> refined = layer(tf.math.log(tf.stack([first, 1 - first], axis=-1)))
    >>> tf.argmax(refined[0], axis=-1).numpy().tolist()
    [[0, 1, 1], [0, 1, 1]]
    """

    OPTIONS = ("iterations", "data_format")

    def __init__(
        self,
        kernels: Sequence[ops.CRFKernel | Mapping[str, Any]] | None = None,
        *,
        iterations: int = 5,
        learn_compatibility: bool = True,
        learn_widths: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kernels = None if kernels is None else _constant_kernels(kernels)
        self.iterations = integer("iterations", iterations, minimum=0)
        self.learn_compatibility = flag("learn_compatibility", learn_compatibility)
        self.learn_widths = flag("learn_widths", learn_widths)
        self.data_format = resolve_data_format(data_format)
        self.compatibility: keras.Variable | None = None

    def build(self, logits_shape: Shape, image_shape: Shape | None = None) -> None:
        if self.kernels is None:
            self.kernels = _constant_kernels(default_kernels(image_shape is not None))
        self._learned = [self._add_kernel(*numbered) for numbered in enumerate(self.kernels)]
        if self.learn_compatibility:
            labels = logits_shape[1 if self.data_format == "channels_first" else -1]
            if labels is None:
                raise ValueError(
                    "`logits` must have a known number of labels unless "
                    f"learn_compatibility=False, but its shape is {tuple(logits_shape)}."
                )
            self.compatibility = self._add_wide_weight("compatibility", (labels,) * 2, "identity")
        track_variables(self)

    def compute_output_shape(self, logits_shape: Shape, image_shape: Shape | None = None) -> Shape:
        return logits_shape

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        # The shape rule alone would leave a wrong guide unnoticed until the first batch.
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def _add_kernel(self, index: int, kernel: ops.CRFKernel) -> dict[str, keras.Variable]:
        """Adds the weights of one kernel, and returns them by the field that each sets."""

        def add(name: str, like: Any, initializer: Any) -> keras.Variable:
            return self._add_wide_weight(f"kernel_{index}_{name}", np.shape(like), initializer)

        start = keras.initializers.Constant(kernel.weight)
        learned = {"weight": add("weight", kernel.weight, start)}
        for field in ("spatial_std", "color_std") if self.learn_widths else ():
            if (std := getattr(kernel, field)) is not None:
                learned[field] = add(f"{field}_stretch", std, "zeros")
        return learned

    def call(self, logits: tf.Tensor, image: tf.Tensor | None = None) -> tf.Tensor:
        logits = self._to_compute_dtype(logits)
        return ops.dense_crf(logits, image, self.current_kernels(), **self._options())

    def current_kernels(self) -> list[ops.CRFKernel]:
        """Returns the kernels as trained so far, compatibility included, for `dense_crf`."""
        if not self.built:
            raise ValueError(f"Layer {self.name!r} has no weights until it is built or called.")
        current = []
        for kernel, learned in zip(self.kernels or (), self._learned, strict=True):
            values = {field: tf.convert_to_tensor(weight) for field, weight in learned.items()}
            weight = self._with_compatibility(values.pop("weight"))
            stds = {field: _stretched(getattr(kernel, field), by) for field, by in values.items()}
            current.append(dataclasses.replace(kernel, weight=weight, **stds))
        return current

    def _with_compatibility(self, weight: tf.Tensor) -> tf.Tensor:
        if self.compatibility is None:
            return weight
        check_weight(weight.shape, self.compatibility.shape[0])
        matrix = tf.convert_to_tensor(self.compatibility)
        return matrix @ weight if weight.shape.rank == 2 else matrix * weight

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "kernels": self.kernels and list(map(dataclasses.asdict, self.kernels)),
            "learn_compatibility": self.learn_compatibility,
            "learn_widths": self.learn_widths,
        }


def _stretched(std: Any, stretch: tf.Tensor) -> tf.Tensor:
    """About `std * exp(stretch)`, but bounded: no step can take a width to zero."""
    bound = math.log(MAX_STRETCH)
    return tf.constant(std, stretch.dtype) * tf.exp(bound * tf.tanh(stretch / bound))


def _constant_kernels(kernels: Any) -> tuple[ops.CRFKernel, ...]:
    """Copies kernels, or their configs, with plain Python values that JSON can hold."""
    kinds = ops.CRFKernel | Mapping
    if not (isinstance(kernels, Sequence) and all(isinstance(k, kinds) for k in kernels)):
        raise TypeError(f"`kernels` must be a list of CRFKernel, but it is {kernels!r}.")
    configs = (kernel if isinstance(kernel, Mapping) else vars(kernel) for kernel in kernels)
    return tuple(
        ops.CRFKernel(**{field: np.asarray(value).tolist() for field, value in config.items()})
        for config in configs
    )

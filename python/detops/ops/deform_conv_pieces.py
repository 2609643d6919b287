"""Deformable convolution and its gradients on a few pixels at a time, to bound their memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from detops import arguments
from detops.ops.gradients import no_second_order

OFFSETS_AND_MASK = "the `offsets` and `mask` of deform_conv2d"


@dataclasses.dataclass(frozen=True)
class InPieces:
    """Its methods' `inputs` are the features, the offsets, the mask and the kernel.

    Autodiff would keep every piece's samples, so the gradients are written out.

    Attributes:
        convolve: From some pixels' indices and the inputs to `(pixels, filters)`.
        pixels: How many there are in all.
        sampled_bytes: The size of all their samples, as an int64.
        budget: The most bytes of samples in a piece.
    """

    convolve: Callable[..., tf.Tensor]
    pixels: Any
    sampled_bytes: tf.Tensor
    budget: int

    def forward(self, *inputs: tf.Tensor) -> tf.Tensor:
        """`convolve` on all pixels."""

        @tf.custom_gradient
        def convolve_all(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            features, *_, kernel = inputs
            pieces = self._pieces(self.budget)
            rows = tf.map_fn(
                lambda piece: self.convolve(piece, *inputs),
                pieces,
                fn_output_signature=features.dtype,
                parallel_iterations=1,
            )
            rows = tf.reshape(rows, [tf.size(pieces), arguments.sizes(kernel)[-1]])
            return rows[: self.pixels], lambda g: self._backward(tf.convert_to_tensor(g), *inputs)

        return convolve_all(*inputs)

    def _backward(self, grad: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """One loop finds all four gradients. Two of them can be differentiated again."""
        found = [tf.stop_gradient(x) for x in self._sum_of_gradients(grad, inputs)]

        @tf.custom_gradient
        def to_features_and_kernel(grad: tf.Tensor, *inputs: tf.Tensor) -> tuple[Any, Any]:
            return [found[0], found[3]], lambda *seeds: self._second_order(seeds, grad, inputs)

        @tf.custom_gradient
        def to_offsets_and_mask(*_: tf.Tensor) -> tuple[Any, Any]:
            return found[1:3], no_second_order(OFFSETS_AND_MASK)

        to_features, to_kernel = to_features_and_kernel(grad, *inputs)
        return [to_features, *to_offsets_and_mask(grad, *inputs), to_kernel]

    def _second_order(
        self, seeds: Sequence[tf.Tensor], grad: tf.Tensor, inputs: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """The result is linear in features and in kernel, so a seed takes the place of each."""
        features, offsets, mask, kernel = inputs
        features_seed, kernel_seed = map(tf.convert_to_tensor, seeds)
        first = features_seed, offsets, mask, kernel
        second = features, offsets, mask, kernel_seed
        to_grad = self.forward(*first) + self.forward(*second)
        one, other = self._backward(grad, *first), self._backward(grad, *second)
        return [to_grad, other[0], one[1] + other[1], one[2] + other[2], one[3]]

    def _sum_of_gradients(self, grad: tf.Tensor, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        # Each piece yields a whole gradient of the features, so smaller pieces would save little
        # memory and would make the time quadratic.
        features_bytes = tf.size(inputs[0], tf.int64) * inputs[0].dtype.size
        pieces = self._pieces(tf.maximum(features_bytes, self.budget))
        padded = tf.pad(grad, [[0, tf.size(pieces) - tf.shape(grad)[0]], [0, 0]])
        grads = tf.reshape(padded, [*arguments.sizes(pieces), arguments.sizes(grad)[1]])

        def add_piece(sums: list[tf.Tensor], piece: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            sources = [tf.identity(x) for x in inputs]  # two arguments may be one tensor
            with tf.GradientTape() as tape:
                tape.watch(sources)
                rows = self.convolve(piece[0], *sources)
            terms = tape.gradient(rows, sources, piece[1], unconnected_gradients="zero")
            return [
                tf.ensure_shape(total + tf.cast(term, total.dtype), total.shape)
                for total, term in zip(sums, terms, strict=True)
            ]

        zeros = [tf.zeros_like(x, arguments.real_type(x.dtype)) for x in inputs]
        sums = tf.foldl(add_piece, (pieces, grads), zeros, parallel_iterations=1)
        return [tf.cast(total, x.dtype) for total, x in zip(sums, inputs, strict=True)]

    def _pieces(self, budget: Any) -> tf.Tensor:
        """The pixels' indices in rows of one length, as XLA needs them, padded with -1."""
        pixels = tf.cast(self.pixels, tf.int64)
        count = tf.maximum(tf.minimum((self.sampled_bytes + budget - 1) // budget, pixels), 1)
        length = (pixels + count - 1) // count
        indices = tf.reshape(tf.range(count * length), [count, length])
        return tf.where(indices < pixels, indices, tf.constant(-1, tf.int64))

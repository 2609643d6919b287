"""MobileNetV3-Large (Howard et al., 2019), a backbone for edge devices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from detops.layers.base import serializable
from detops.models.folded import RESIDUAL_SCALE, FoldedBackbone, FoldedConv
from detops.models.sublayers import dtype_policy


class Row(NamedTuple):
    """A row of the paper's table 1."""

    name: str  # timm's
    stage: int
    size: int
    expanded: int
    filters: int
    squeezed: int  # 0 without squeeze-and-excitation
    stride: int


ROWS = (
    Row("0.0", 1, 3, 16, 16, 0, 1),
    Row("1.0", 1, 3, 64, 24, 0, 2),
    Row("1.1", 1, 3, 72, 24, 0, 1),
    Row("2.0", 2, 5, 72, 40, 24, 2),
    Row("2.1", 2, 5, 120, 40, 32, 1),
    Row("2.2", 2, 5, 120, 40, 32, 1),
    Row("3.0", 3, 3, 240, 80, 0, 2),
    Row("3.1", 3, 3, 200, 80, 0, 1),
    Row("3.2", 3, 3, 184, 80, 0, 1),
    Row("3.3", 3, 3, 184, 80, 0, 1),
    Row("4.0", 3, 3, 480, 112, 120, 1),
    Row("4.1", 3, 3, 672, 112, 168, 1),
    Row("5.0", 4, 5, 672, 160, 168, 2),
    Row("5.1", 4, 5, 960, 160, 240, 1),
    Row("5.2", 4, 5, 960, 160, 240, 1),
)
STEM_WIDTH = 16


class InvertedResidual(keras.layers.Layer):
    """Expands the channels, filters each by itself, weighs them, and projects them back."""

    def __init__(self, channels: int, row: Row) -> None:
        super().__init__()
        width = row.expanded
        self._is_residual = row.stride == 1 and channels == row.filters
        self._activation = tf.nn.relu if row.stage < 3 else keras.ops.hard_silu
        self.expand = None if width == channels else FoldedConv(channels, width, 1)
        self.filter = FoldedConv(width, width, row.size, row.stride, depthwise=True)
        self.squeeze = FoldedConv(width, row.squeezed, 1) if row.squeezed else None
        self.excite = FoldedConv(row.squeezed, width, 1) if row.squeezed else None
        scale = RESIDUAL_SCALE if self._is_residual else 1.0
        self.project = FoldedConv(width, row.filters, 1, scale=scale)
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        branch = features if self.expand is None else self._activation(self.expand(features))
        branch = self._activation(self.filter(branch))
        if self.squeeze and self.excite:
            means = tf.reduce_mean(branch, axis=[1, 2], keepdims=True)
            branch *= keras.ops.hard_sigmoid(self.excite(tf.nn.relu(self.squeeze(means))))
        return self.project(branch) + features if self._is_residual else self.project(branch)


@serializable
class MobileNetV3(FoldedBackbone):
    """Takes and returns what `ResNet` does, with a fraction of the arithmetic.

    Args:
        stages: How many of the four stages to keep, at least 2.
        frozen_stages: How many stages, with the stem before them, do not train.

    Example:

    >>> maps = MobileNetV3(stages=3)(tf.zeros((1, 64, 96, 3)))
    >>> [tuple(features.shape) for features in maps]
    [(1, 8, 12, 40), (1, 4, 6, 112)]
    """

    def __init__(self, *, stages: int = 4, frozen_stages: int = 0, **kwargs: Any) -> None:
        super().__init__(stages, frozen_stages, **kwargs)
        channels = [STEM_WIDTH, *(row.filters for row in ROWS)]
        with dtype_policy(self.dtype_policy):
            self.stem = FoldedConv(3, STEM_WIDTH, 3, 2)
            self.blocks = list(map(InvertedResidual, channels, self._rows()))
        self._finish()

    def named_convs(self) -> Iterator[tuple[str, str | None, FoldedConv]]:
        yield "conv_stem", "bn1", self.stem
        for row, block in zip(self._rows(), self.blocks, strict=True):
            prefix = f"blocks.{row.name}"
            convs = {"conv_dw": block.filter, "conv_pw": block.project}
            if block.expand:
                convs = {
                    "conv_pw": block.expand,
                    "conv_dw": block.filter,
                    "conv_pwl": block.project,
                }
            for number, (name, conv) in enumerate(convs.items(), 1):
                yield f"{prefix}.{name}", f"{prefix}.bn{number}", conv
            if block.squeeze and block.excite:
                yield f"{prefix}.se.conv_reduce", None, block.squeeze
                yield f"{prefix}.se.conv_expand", None, block.excite

    def _after_stem(self, features: tf.Tensor) -> tf.Tensor:
        return keras.ops.hard_silu(features)

    def _stage_of_each_block(self) -> list[int]:
        return [row.stage for row in self._rows()]

    def _rows(self) -> list[Row]:
        return [row for row in ROWS if row.stage <= self.stages]

"""ResNet backbones (He et al., 2016)."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from detops.arguments import choice, flag, integer
from detops.layers.base import serializable
from detops.models.folded import RESIDUAL_SCALE, FoldedBackbone, FoldedConv, margins
from detops.models.sublayers import dtype_policy

BLOCKS_PER_STAGE = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Block(keras.layers.Layer):
    """A residual block: two 3x3 convolutions, or a bottleneck of three."""

    def __init__(
        self, channels: int, width: int, stride: int, *, bottleneck: bool, deformable: bool
    ) -> None:
        super().__init__()
        self.filters = 4 * width if bottleneck else width
        if bottleneck:
            self.convs = [
                FoldedConv(channels, width, 1),
                FoldedConv(width, width, 3, stride, deformable=deformable),
                FoldedConv(width, self.filters, 1, scale=RESIDUAL_SCALE),
            ]
        else:
            self.convs = [
                FoldedConv(channels, width, 3, stride),
                FoldedConv(width, width, 3, scale=RESIDUAL_SCALE, deformable=deformable),
            ]
        self.shortcut = None
        if stride != 1 or channels != self.filters:
            self.shortcut = FoldedConv(channels, self.filters, 1, stride, scale=math.sqrt(0.5))
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        branch = self.convs[0](features)
        for conv in self.convs[1:]:
            branch = conv(tf.nn.relu(branch))
        return tf.nn.relu(branch + (features if self.shortcut is None else self.shortcut(features)))


@serializable
class ResNet(FoldedBackbone):
    """A ResNet that returns its feature maps, with random weights until others are loaded.

    It keeps no batch statistics, so it trains the same on any number of devices.

    Args:
        depth: 10, 18 or 50.
        stages: How many of the four stages to keep, at least 2.
        width: Channels of the stem. ImageNet weights need 64.
        frozen_stages: How many stages, with the stem before them, do not train.
        deformable: Make one 3x3 convolution in each block of the last stage deformable. Its
            offsets start at zero, so the features are the same at first.

    Call arguments:
        images: `(batch, height, width, 3)` RGB, from 0 to 255.

    Returns:
        The maps of the second and later stages, whose strides are 8, 16 and 32.

    Example:

    >>> maps = ResNet(10, stages=3, width=8)(tf.zeros((1, 64, 96, 3)))
    >>> [tuple(features.shape) for features in maps]
    [(1, 8, 12, 16), (1, 4, 6, 32)]
    """

    OPTIONS = ("depth", "stages", "width", "frozen_stages", "deformable")

    def __init__(
        self,
        depth: int = 18,
        *,
        stages: int = 4,
        width: int = 64,
        frozen_stages: int = 0,
        deformable: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(stages, frozen_stages, **kwargs)
        self.depth = choice("depth", integer("depth", depth), BLOCKS_PER_STAGE)
        self.width = integer("width", width, minimum=1)
        self.deformable = flag("deformable", deformable)

        with dtype_policy(self.dtype_policy):
            self.stem = FoldedConv(3, width, 7, 2)
            self.blocks: list[Block] = []
            for stage, index in self._positions():
                block = Block(
                    self.blocks[-1].filters if self.blocks else width,
                    width * 2 ** (stage - 1),
                    2 if stage > 1 and index == 0 else 1,
                    bottleneck=depth == 50,
                    deformable=deformable and stage == stages,
                )
                self.blocks.append(block)
        self._finish()

    def named_convs(self) -> Iterator[tuple[str, str, FoldedConv]]:
        yield "conv1", "bn1", self.stem
        for (stage, index), block in zip(self._positions(), self.blocks, strict=True):
            prefix = f"layer{stage}.{index}"
            for number, conv in enumerate(block.convs, 1):
                yield f"{prefix}.conv{number}", f"{prefix}.bn{number}", conv
            if block.shortcut is not None:
                yield f"{prefix}.downsample.0", f"{prefix}.downsample.1", block.shortcut

    def _after_stem(self, features: tf.Tensor) -> tf.Tensor:
        # XLA's max pool takes no explicit padding. After a ReLU, zeros change no maximum.
        return tf.nn.max_pool2d(tf.pad(tf.nn.relu(features), margins(1)), 3, 2, "VALID")

    def _stage_of_each_block(self) -> list[int]:
        return [stage for stage, _ in self._positions()]

    def _positions(self) -> list[tuple[int, int]]:
        """Lists each block's stage, from 1, and its index within the stage."""
        counts = BLOCKS_PER_STAGE[self.depth][: self.stages]
        return [(stage, index) for stage, count in enumerate(counts, 1) for index in range(count)]

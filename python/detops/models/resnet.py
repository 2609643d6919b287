"""ResNet backbones with their batch normalisation folded away."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from detops import ops
from detops.arguments import choice, flag, integer
from detops.layers.base import OpLayer, require_tensorflow_backend, serializable

BLOCKS_PER_STAGE = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Without normalisation, random weights train only if each block starts near the identity.
RESIDUAL_SCALE = 0.25
# Offsets that learn as fast as the features throw the taps about.
OFFSET_SCALE = 0.1


class FoldedConv(OpLayer):
    """A convolution and a batch normalisation with fixed statistics, at the cost of the first.

    The normalisation's `scale` is multiplied into the kernel on each call, and not once for good:
    the kernel keeps the magnitude that it was trained at, which one learning rate suits throughout.
    Padding is the same on both sides, as in PyTorch; "same" would shift a strided map.
    """

    def __init__(
        self,
        channels: int,
        filters: int,
        size: int,
        stride: int = 1,
        *,
        scale: float = 1.0,
        initializer: str = "he_normal",
        deformable: bool = False,
    ) -> None:
        super().__init__(autocast=True)
        self.size, self.stride = size, stride
        self.kernel = self.add_weight((size, size, channels, filters), initializer, name="kernel")
        self.bias = self.add_weight((filters,), "zeros", name="bias")
        self.scale = self.add_weight(
            (filters,), keras.initializers.Constant(scale), trainable=False, name="scale"
        )
        self.offsets = None
        if deformable:
            self.offsets = FoldedConv(
                channels, 2 * size**2, size, stride, scale=OFFSET_SCALE, initializer="zeros"
            )
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        kernel, margin = self.kernel * self.scale, self.size // 2
        if self.offsets is not None:
            outputs = ops.deform_conv2d(
                features, self.offsets(features), kernel, strides=self.stride, padding=margin
            )
        elif self.stride == 1:
            outputs = tf.nn.conv2d(features, kernel, 1, "SAME")
        else:
            outputs = tf.nn.conv2d(features, kernel, self.stride, _margins(margin))
        return tf.nn.bias_add(outputs, self.bias)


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
class ResNet(keras.Model):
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
        require_tensorflow_backend(self)
        super().__init__(**kwargs)
        self.depth = choice("depth", integer("depth", depth), BLOCKS_PER_STAGE)
        self.stages = choice("stages", integer("stages", stages), (2, 3, 4))
        self.width = integer("width", width, minimum=1)
        self.frozen_stages = choice(
            "frozen_stages", integer("frozen_stages", frozen_stages), range(stages + 1)
        )
        self.deformable = flag("deformable", deformable)

        self.stem = FoldedConv(3, width, 7, 2)
        self.stem.trainable = frozen_stages == 0
        self.blocks: list[Block] = []
        for stage, index in self._positions():
            block = Block(
                self.blocks[-1].filters if self.blocks else width,
                width * 2 ** (stage - 1),
                2 if stage > 1 and index == 0 else 1,
                bottleneck=depth == 50,
                deformable=deformable and stage == stages,
            )
            block.trainable = stage > frozen_stages
            self.blocks.append(block)
        self.built = True

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        images = tf.nn.bias_add(
            tf.cast(images, self.compute_dtype), [-255 * x for x in IMAGENET_MEAN]
        )
        images *= [1 / (255 * x) for x in IMAGENET_STD]
        # XLA's max pool takes no explicit padding. After a ReLU, zeros change no maximum.
        features = tf.pad(tf.nn.relu(self.stem(images)), _margins(1))
        features = tf.nn.max_pool2d(features, 3, 2, "VALID")
        maps = {}
        for (stage, _), block in zip(self._positions(), self.blocks, strict=True):
            maps[stage] = features = block(features)
        return list(maps.values())[1:]

    def named_convs(self) -> Iterator[tuple[str, str, FoldedConv]]:
        """Yields each convolution after the names that timm gives to it and its normalisation."""
        yield "conv1", "bn1", self.stem
        for (stage, index), block in zip(self._positions(), self.blocks, strict=True):
            prefix = f"layer{stage}.{index}"
            for number, conv in enumerate(block.convs, 1):
                yield f"{prefix}.conv{number}", f"{prefix}.bn{number}", conv
            if block.shortcut is not None:
                yield f"{prefix}.downsample.0", f"{prefix}.downsample.1", block.shortcut

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self.OPTIONS}
        return {"name": self.name, "trainable": self.trainable, **options}

    def _positions(self) -> list[tuple[int, int]]:
        """Lists each block's stage, from 1, and its index within the stage."""
        counts = BLOCKS_PER_STAGE[self.depth][: self.stages]
        return [(stage, index) for stage, count in enumerate(counts, 1) for index in range(count)]


def _margins(margin: int) -> list[list[int]]:
    return [[0, 0], [margin, margin], [margin, margin], [0, 0]]

"""What our backbones share: batch normalisation is folded into their convolutions."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from detops import ops
from detops._tracing import for_edge
from detops.arguments import choice, integer
from detops.layers.base import OpLayer, require_tensorflow_backend, track_variables
from detops.models import sublayers

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

# Without normalisation, random weights train only if each block starts near the identity.
RESIDUAL_SCALE = 0.25
# Offsets that learn as fast as the features throw the taps about.
OFFSET_SCALE = 0.1
# With more inputs to a filter than this, scaling the outputs costs little beside the convolution,
# and for one image less than scaling the kernel (ResNet-18: 1.12x).
MOST_SCALED_FAN_IN = 1000


class FoldedConv(OpLayer):
    """A convolution and a batch normalisation with fixed statistics, at the cost of the first.

    The normalisation's `scale` is applied on each call, and not folded into the kernel for good:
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
        depthwise: bool = False,
    ) -> None:
        super().__init__(autocast=True)
        self.size, self.stride, self.depthwise = size, stride, depthwise
        shape = (size, size, 1 if depthwise else channels, filters)
        self.kernel = self.add_weight(shape, initializer, name="kernel")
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
        # Unscaled outputs could overflow float16. An edge converter folds the scale by itself.
        is_wide = math.prod(self.kernel.shape[:3]) > MOST_SCALED_FAN_IN
        if is_wide and self.compute_dtype != "float16" and not for_edge():
            outputs = self._convolve(features, tf.convert_to_tensor(self.kernel)) * self.scale
        else:
            outputs = self._convolve(features, self.kernel * self.scale)
        return tf.nn.bias_add(outputs, self.bias)

    def _convolve(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        margin = self.size // 2
        if self.offsets is not None:
            return ops.deform_conv2d(
                features, self.offsets(features), kernel, strides=self.stride, padding=margin
            )
        if self.depthwise:
            padded, strides = tf.pad(features, margins(margin)), [1, self.stride, self.stride, 1]
            kernel = tf.transpose(kernel, [0, 1, 3, 2])
            return tf.nn.depthwise_conv2d(padded, kernel, strides, "VALID")
        if self.stride == 1:
            return tf.nn.conv2d(features, kernel, 1, "SAME")
        return tf.nn.conv2d(features, kernel, self.stride, margins(margin))


class FoldedBackbone(keras.Model):
    """A stem and a list of blocks, in up to four stages whose strides are 4, 8, 16 and 32."""

    # Attributes that go into the config.
    OPTIONS: ClassVar[tuple[str, ...]] = ("stages", "frozen_stages")

    def __init__(self, stages: int, frozen_stages: int, **kwargs: Any) -> None:
        require_tensorflow_backend(self)
        super().__init__(**kwargs)
        self.stages = choice("stages", integer("stages", stages), (2, 3, 4))
        self.frozen_stages = choice(
            "frozen_stages", integer("frozen_stages", frozen_stages), range(stages + 1)
        )

    def call(self, images: tf.Tensor) -> list[tf.Tensor]:
        images = tf.nn.bias_add(
            tf.cast(images, self.compute_dtype), [-255 * x for x in IMAGENET_MEAN]
        )
        features = self._after_stem(self.stem(images * [1 / (255 * x) for x in IMAGENET_STD]))
        maps = {}
        for stage, block in zip(self._stage_of_each_block(), self.blocks, strict=True):
            maps[stage] = features = block(features)
        return list(maps.values())[1:]

    def named_convs(self) -> Iterator[tuple[str, str | None, FoldedConv]]:
        """Yields each convolution after timm's names for it and for its normalisation, if any."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self.OPTIONS}
        return {"name": self.name, **options, **sublayers.layer_settings(self)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return sublayers.from_config(cls, config)

    def _after_stem(self, features: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _stage_of_each_block(self) -> list[int]:
        raise NotImplementedError

    def _finish(self) -> None:
        """Ends a subclass's constructor."""
        self.stem.trainable = self.trainable and self.frozen_stages == 0
        for stage, block in zip(self._stage_of_each_block(), self.blocks, strict=True):
            block.trainable = self.trainable and stage > self.frozen_stages
        track_variables(self)
        self.built = True


def margins(margin: int) -> list[list[int]]:
    return [[0, 0], [margin, margin], [margin, margin], [0, 0]]

"""What the detectors put on a backbone: a feature pyramid, and predictions for anchors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from detops import boxes

# An anchor this many cells wide overlaps an equal box by half, wherever the box lies.
CELLS_PER_ANCHOR = 3
# Objects are rare among anchors; starting from that spares the first steps a huge loss.
OBJECT_PRIOR = 0.02


class Level(NamedTuple):
    """One of a backbone's feature maps, and the anchors on each of its cells."""

    grid: tuple[int, int]
    stride: tuple[float, float]
    anchor_sizes: tuple[tuple[float, float], ...]


def plan_levels(
    image_size: tuple[int, int],
    grids: Sequence[tuple[int, int]],
    anchor_sizes: Sequence[tuple[float, float]],
) -> list[Level]:
    """Gives each anchor size to the coarsest of `grids` (finest first) that samples it densely."""
    strides = [(_stride(image_size[0], rows), _stride(image_size[1], cols)) for rows, cols in grids]

    def level_of(size: tuple[float, float]) -> int:
        return sum(CELLS_PER_ANCHOR**2 * math.prod(step) <= math.prod(size) for step in strides[1:])

    return [
        Level(grid, stride, tuple(size for size in anchor_sizes if level_of(size) == index))
        for index, (grid, stride) in enumerate(zip(grids, strides, strict=True))
    ]


def _stride(pixels: int, cells: int) -> float:
    """Prefers a power of two, since strided layers round the size of their output."""
    power = 2.0 ** round(math.log2(pixels / cells))
    return power if abs(pixels / power - cells) < 1 else pixels / cells


def conv(filters: int, size: int, **options: object) -> keras.layers.Conv2D:
    return keras.layers.Conv2D(
        filters, size, padding="same", data_format="channels_last", **options
    )


def predictor(filters: int, size: int) -> keras.layers.Conv2D:
    """A last layer, whose outputs start near zero."""
    return conv(filters, size, kernel_initializer=keras.initializers.RandomNormal(stddev=0.003))


def deltas_and_logits(predictions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits `(..., 4 + 1 + classes)`. Zeros mean an unmoved box that is likely background."""
    classes = predictions.shape[-1] - 5
    prior = [math.log(classes / OBJECT_PRIOR)] + [0.0] * classes
    return predictions[..., :4], predictions[..., 4:] + prior


def decode_heads(heads: Sequence[tf.Tensor], settings: Any) -> dict[str, tf.Tensor]:
    """Decodes anchors, deltas and logits, by the settings of a detector or of its description."""
    anchors, deltas, logits = heads
    return boxes.decode_detections(
        anchors,
        deltas,
        logits,
        settings.image_size,
        max_outputs=settings.max_detections,
        score_threshold=settings.score_threshold,
        iou_threshold=settings.iou_threshold,
        voting_threshold=settings.voting_threshold,
    )._asdict()


class Pyramid(keras.layers.Layer):
    """Brings the last `count` maps to one width, and adds to each what the coarser ones see."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.laterals = [conv(width, 1) for _ in range(count)]
        self.built = True

    def call(self, maps: list[tf.Tensor]) -> list[tf.Tensor]:
        merged: list[tf.Tensor] = []
        for lateral, features in zip(reversed(self.laterals), reversed(maps), strict=False):
            own = lateral(features)
            merged.append(own + _enlarge(merged[-1], own.shape) if merged else own)
        return [tf.nn.relu(features) for features in reversed(merged)]


def _enlarge(features: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    # XLA has no gradient for resizing by nearest neighbour.
    for axis in (1, 2):
        features = tf.repeat(features, math.ceil(shape[axis] / features.shape[axis]), axis)
    return features[:, : shape[1], : shape[2]]


class AnchorHead(keras.layers.Layer):
    """Predicts a box and class scores for every anchor of `levels`, from one map for each."""

    def __init__(self, levels: Sequence[Level], num_classes: int) -> None:
        super().__init__()
        self._used = [index for index, level in enumerate(levels) if level.anchor_sizes]
        self.levels = [levels[index] for index in self._used]
        self._columns = 4 + 1 + num_classes
        self.convs = [
            predictor(len(level.anchor_sizes) * self._columns, 3) for level in self.levels
        ]
        self.built = True

    def call(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns float32 `(batch, anchors, 4)` deltas and `(batch, anchors, 1 + classes)`."""
        rows = []
        for index, level, layer in zip(self._used, self.levels, self.convs, strict=True):
            count = math.prod(level.grid) * len(level.anchor_sizes)
            rows.append(tf.reshape(layer(maps[index]), [-1, count, self._columns]))
        return deltas_and_logits(tf.cast(tf.concat(rows, axis=1), tf.float32))

    def anchors(self) -> tf.Tensor:
        """Returns the `(anchors, 4)` boxes that the predictions belong to."""
        return tf.concat([boxes.anchors(*level) for level in self.levels], axis=0)

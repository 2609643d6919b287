"""Backbones from keras-hub, Keras Applications or the user, made to fit a detector.

The result is a Functional model of the backbone's own layers, which any Keras can save and load.
"""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from detops._library import fewest_fast_images
from detops.models.folded import IMAGENET_MEAN, IMAGENET_STD

STRIDES = (8, 16, 32)

# The scale and offset that take RGB from 0 to 255 to what `preprocess_input` gives, by its `mode`.
MODES = {
    "tf": (1 / 127.5, -1.0),
    "torch": (
        [1 / (255 * std) for std in IMAGENET_STD],
        [-mean / std for mean, std in zip(IMAGENET_MEAN, IMAGENET_STD, strict=True)],
    ),
    "caffe": (1.0, [-103.939, -116.779, -123.68]),  # after a flip to BGR
}
# Keras Applications, by a layer's name, since a model's own changes when a user cuts it short.
# EfficientNet always normalises its input itself.
APPLICATIONS = {
    "conv2_block1_preact_bn": "tf",  # ResNet V2
    "conv2_block1_concat": "torch",  # DenseNet
    "conv2_block1_0_conv": "caffe",  # ResNet
    "block1_conv1_bn": "tf",  # Xception
    "block1_pool": "caffe",  # VGG
    "conv_dw_1": "tf",  # MobileNet
    "expanded_conv_depthwise": "tf",  # MobileNet V2 and V3
    "mixed0": "tf",  # Inception V3
    "mixed_5b": "tf",  # Inception-ResNet V2
    "stem_bn1": "tf",  # NASNet
    "block1a_project_conv": None,  # EfficientNet
}


def adapt(
    backbone: keras.Layer, image_size: tuple[int, int], anchor_sizes: Sequence[Sequence[float]]
) -> keras.Layer:
    """Returns a backbone that takes RGB from 0 to 255, with maps that are fine enough."""
    smallest = math.sqrt(min(map(math.prod, anchor_sizes)))
    stated = input_size(backbone)
    if stated and stated != image_size:
        raise ValueError(f"`backbone` takes images of {stated}, but `image_size` is {image_size}.")
    if hasattr(backbone, "pyramid_outputs") or type(backbone).__module__.startswith("keras_hub"):
        pyramid = list(getattr(backbone, "pyramid_outputs", {}).values())
        backbone = _normalised(_with_maps(backbone, image_size, pyramid), "torch")
    elif isinstance(backbone, keras.Function | keras.Sequential) and backbone.built:
        names = {layer.name for layer in backbone.layers}
        modes = [mode for name, mode in APPLICATIONS.items() if name in names]
        is_whole_application = modes and len(backbone.outputs) == 1
        if is_whole_application or _is_too_coarse(backbone, image_size, smallest):
            backbone = _with_maps(backbone, image_size)
        if modes and modes[0] and _starts_with_convolution(backbone):
            backbone = _normalised(backbone, modes[0])
    if stride := _is_too_coarse(backbone, image_size, smallest):
        raise ValueError(
            f"The finest map of `backbone` has a cell every {stride:.0f} pixels, which is too "
            f"coarse for anchors of {smallest:.0f}. Make it return a map with a stride of 8 or 16 "
            "as well, or raise `image_size`."
        )
    return backbone


def input_size(backbone: object) -> tuple[int, int] | None:
    """The `(height, width)` that a Functional model is fixed to, if any."""
    shape = getattr(backbone, "input_shape", None)
    is_fixed = isinstance(shape, tuple) and len(shape) == 4 and None not in shape[1:3]
    return (shape[1], shape[2]) if shape and is_fixed else None


def _strides(model: keras.Layer, image_size: tuple[int, int]) -> list[float]:
    """Of each output, or NaN for one that is no map."""
    outputs = keras.tree.flatten(model(tf.zeros((fewest_fast_images(), *image_size, 3))))
    return [image_size[0] / x.shape[1] if len(x.shape) == 4 else math.nan for x in outputs]


def _is_too_coarse(backbone: keras.Layer, image_size: tuple[int, int], anchor: float) -> float:
    """Returns the finest map's stride if an anchor spans less than two cells, and else 0."""
    stride = min(_strides(backbone, image_size), default=0)
    return stride if stride > max(anchor / 2, 1.5 * STRIDES[1]) else 0


def _with_maps(
    model: keras.Model, image_size: tuple[int, int], pyramid: Sequence[keras.KerasTensor] = ()
) -> keras.Model:
    """The model with the last map of each of `STRIDES`, of `pyramid` or else of any layer."""
    images = model.inputs[0]
    maps = list(pyramid) or _all_maps(keras.Model(images, model.outputs))
    strides = np.exp2(np.round(np.log2(_strides(keras.Model(images, maps), image_size))))
    last = dict(zip(strides.tolist(), maps, strict=True))
    chosen = [last[stride] for stride in STRIDES if stride in last]
    return keras.Model(images, chosen, name=model.name) if chosen else model


def _all_maps(model: keras.Model) -> list[keras.KerasTensor]:
    """In the order in which they are computed, less those that are only padded."""
    return [
        tensor
        for _, nodes in sorted(model._nodes_by_depth.items(), reverse=True)
        for node in nodes
        for tensor in node.outputs
        if len(tensor.shape) == 4 and not isinstance(node.operation, keras.layers.ZeroPadding2D)
    ]


def _starts_with_convolution(model: keras.Model) -> bool:
    """If not, the user or the application has put its preprocessing in front."""
    return isinstance(model.operations[1], keras.layers.Conv2D | keras.layers.ZeroPadding2D)


def _normalised(model: keras.Model, mode: str) -> keras.Model:
    images = keras.Input(model.input_shape[1:])
    ordered = keras.ops.flip(images, axis=-1) if mode == "caffe" else images
    return keras.Model(images, model(keras.layers.Rescaling(*MODES[mode])(ordered)))

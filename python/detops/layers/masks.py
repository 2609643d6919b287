"""Layers that take instance masks from the image onto a region's grid, and back."""

from typing import Any

import tensorflow as tf

from detops.arguments import IntPair, feature_map, int_pair, integer, sizes
from detops.layers.base import OpLayer, positive_number, resolve_data_format, serializable
from detops.masks import mask_targets, paste_masks


@serializable
class MaskTargets(OpLayer):
    """Crops each region's true mask onto a mask head's grid; see `detops.mask_targets`.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Mask pixels per image pixel.
        sampling_ratio: Samples per bin along each axis; 0 takes about one per pixel.

    Call arguments:
        masks: `(batch, num_boxes, height, width)`, booleans or numbers from 0 to 1.
        rois: `(batch, num_rois, 4)`.
        matches: `(batch, num_rois)`: the row of each region's mask, or -1, as in `Targets`.

    Returns:
        `(batch, num_rois, rows, cols)` from 0 to 1, never in half precision.

    Example:

    >>> left_half, rois = tf.constant([[[[1, 1, 0, 0]] * 4]]), tf.constant([[[1.0, 0.0, 3.0, 4.0]]])
    >>> MaskTargets((1, 2))(left_half, rois, tf.constant([[0]])).numpy().tolist()
    [[[[1.0, 0.0]]]]
    """

    OPTIONS = ("output_size", "spatial_scale", "sampling_ratio")

    def __init__(
        self,
        output_size: IntPair = 28,
        *,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = int_pair("output_size", output_size)
        self.spatial_scale = positive_number("spatial_scale", spatial_scale)
        self.sampling_ratio = integer("sampling_ratio", sampling_ratio, minimum=0)

    def call(self, masks: tf.Tensor, rois: tf.Tensor, matches: tf.Tensor) -> tf.Tensor:
        self._refuse_half(rois=rois)
        return mask_targets(masks, rois, matches, **self._options())


@serializable
class PasteMasks(OpLayer):
    """Stretches each predicted mask over its box in the image; see `detops.paste_masks`.

    Args:
        image_size: Int or `(height, width)` of the result; None takes the size of `images`.
        data_format: Of `images`; None follows Keras's setting.

    Call arguments:
        masks: `(batch, num_boxes, rows, cols)` probabilities.
        boxes: `(batch, num_boxes, 4)`.
        images: Without `image_size`, `(batch, height, width, channels)`. Only its shape is read.

    Returns:
        `(batch, num_boxes, height, width)`, never in half precision.

    Example:

    >>> masks, boxes = tf.constant([[[[1.0, 0.5]]]]), tf.constant([[[1.0, 0.0, 3.0, 1.0]]])
    >>> PasteMasks((1, 4))(masks, boxes).numpy().tolist()
    [[[[0.0, 1.0, 0.5, 0.0]]]]
    """

    OPTIONS = ("image_size", "data_format")

    def __init__(
        self, image_size: IntPair | None = None, *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_size = None if image_size is None else int_pair("image_size", image_size)
        self.data_format = resolve_data_format(data_format)

    def call(
        self, masks: tf.Tensor, boxes: tf.Tensor, images: tf.Tensor | None = None
    ) -> tf.Tensor:
        self._refuse_half(boxes=boxes)
        if (images is None) == (self.image_size is None):
            raise ValueError(
                f"PasteMasks needs either `image_size` or `images`, but `image_size` is "
                f"{self.image_size} and `images` is {'None' if images is None else 'given'}."
            )
        if images is None:
            return paste_masks(masks, boxes, self.image_size)
        shape = sizes(feature_map("images", images, self.data_format))
        size = shape[1:3] if self.data_format == "channels_last" else shape[2:]
        return paste_masks(masks, boxes, size)

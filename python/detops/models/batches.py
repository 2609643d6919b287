"""A detector's training batches: their forms, and their padding for XLA."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from detops._checks import check_shapes
from detops.ops import ragged
from detops.ops.arguments import coordinates, indices
from detops.ops.precision import refuse_half

# Padding rows cost a step little, and each new count costs a compilation.
PADDED_COUNTS = [2**n for n in range(5, 31)]


def unpack(x: Any, y: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns a batch's images, and its dense boxes and labels; padding boxes are zeros."""
    batch = x if isinstance(x, Mapping) else {"images": x}
    truth = batch.get("bounding_boxes", y)
    if "images" not in batch or not _is_truth(truth):
        found = keras.tree.map_structure(lambda _: "...", x if y is None else (x, y))
        raise ValueError(
            "A batch must be {'images': ..., 'bounding_boxes': {'boxes': ..., 'labels': ...}}, "
            f"or a pair of those two values, but it is {found}."
        )
    boxes, labels = _dense(truth)
    return batch["images"], tf.where(labels[..., None] < 0, 0.0, boxes), labels


def pad_for_xla(data: Any) -> Any:
    """Pads a batch's boxes to a power of two, since XLA compiles a step for each shape.

    What is not a batch with boxes is left for the step to take or refuse.
    """
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if isinstance(x, Mapping) and _is_truth(x.get("bounding_boxes")):
        x = {**x, "bounding_boxes": _padded(x["bounding_boxes"])}
    elif _is_truth(y):
        y = _padded(y)
    else:
        return data
    return keras.utils.pack_x_y_sample_weight(x, y, sample_weight)


def _is_truth(value: Any) -> bool:
    return isinstance(value, Mapping) and {"boxes", "labels"} <= value.keys()


def _dense(truth: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
    boxes, labels = truth["boxes"], truth["labels"]
    refuse_half(boxes=boxes)
    if isinstance(boxes, tf.RaggedTensor):
        if boxes.ragged_rank == 2:  # as tf.ragged.constant makes them
            boxes = boxes.with_values(tf.reshape(boxes.flat_values, [boxes.values.nrows(), 4]))
        if isinstance(labels, tf.RaggedTensor):
            boxes = ragged.with_rows_of("boxes", boxes, "labels", labels)
    boxes = coordinates("boxes", ragged.padded(boxes, 0), tf.float32)
    labels = indices("labels", ragged.padded(labels, -1))
    check_shapes(boxes=(boxes, "batch, num_boxes, 4"), labels=(labels, "batch, num_boxes"))
    return boxes, labels


def _padded(truth: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    boxes, labels = _dense(truth)
    count = tf.shape(labels)[1]
    spare = tf.constant(PADDED_COUNTS) - count
    added = [0, tf.reduce_min(tf.where(spare >= 0, spare, tf.int32.max))]
    return {
        "boxes": tf.pad(boxes, [[0, 0], added, [0, 0]]),
        "labels": tf.pad(labels, [[0, 0], added], constant_values=-1),
    }

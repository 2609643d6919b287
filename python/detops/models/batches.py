"""A detector's training batches: their forms, and their padding for XLA."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from detops import arguments
from detops._library import under_xla
from detops.arguments import check_shapes, coordinates, errors_of, indices, refuse_half
from detops.arguments.assertions import after, refuse
from detops.ops import ragged

# Padding rows cost a step little, and each new count costs a compilation.
PADDED_COUNTS = [2**n for n in range(5, 31)]


@tf.autograph.experimental.do_not_convert
def unpack(x: Any, y: Any, classes: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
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
    labels = _known(labels, classes)
    return batch["images"], tf.where(labels[..., None] < 0, 0.0, boxes), labels


@tf.autograph.experimental.do_not_convert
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


def _known(labels: tf.Tensor, classes: int) -> tf.Tensor:
    """Refuses a label past the last class. XLA cannot, so there its box becomes padding."""
    unknown = labels >= classes
    if under_xla():
        return tf.where(unknown, -1, labels)
    check = refuse(
        unknown,
        lambda image, box: [
            "bounding_boxes: box ", box, " of image ", image, " has the label ", labels[image, box],
            f", but the model has {classes} classes, whose labels are 0 to {classes - 1}.",
        ],
    )  # fmt: skip
    return after([check], labels)


def _is_truth(value: Any) -> bool:
    return isinstance(value, Mapping) and {"boxes", "labels"} <= value.keys()


@errors_of("bounding_boxes")
def _dense(truth: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor]:
    boxes, labels = truth["boxes"], truth["labels"]
    refuse_half(boxes=boxes)
    if isinstance(boxes, tf.RaggedTensor) and boxes.ragged_rank == 2:
        # As tf.ragged.constant makes them. A batch without boxes does not say how wide they are.
        even = arguments.rows("boxes", boxes, tf.float32).values
        boxes = boxes.with_values(tf.reshape(even, [tf.shape(even)[0], 4]))
    are_ragged = [isinstance(x, tf.RaggedTensor) for x in (boxes, labels)]
    # XLA cannot find the longest row, and so cannot pad one of them to match the other.
    if all(are_ragged) or (any(are_ragged) and under_xla()):
        boxes = arguments.with_rows_of("boxes", boxes, "labels", labels)
    boxes = coordinates("boxes", ragged.padded(boxes, 0), tf.float32)
    labels = indices("labels", ragged.padded(labels, -1))
    check_shapes(boxes=(boxes, "batch, num_boxes, 4"), labels=(labels, "batch, num_boxes"))
    return boxes, labels


def _padded(truth: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    boxes, labels = _dense(truth)
    count = tf.shape(labels)[1]
    spare = tf.constant(PADDED_COUNTS) - count
    added = [0, tf.reduce_min(tf.where(spare >= 0, spare, tf.int32.max))]

    def pad(rows: Any, fill: int = 0) -> Any:
        if not (tf.is_tensor(rows) and rows.dtype.is_numeric and rows.shape.rank >= 2):
            return rows
        paddings = [[0, 0], added, *[[0, 0]] * (rows.shape.rank - 2)]
        return tf.pad(ragged.padded(rows, fill), paddings, constant_values=fill)

    # Other entries have a row for each box too, and a subclass may read them.
    others = {name: pad(rows) for name, rows in truth.items() if name not in ("boxes", "labels")}
    return {**others, "boxes": pad(boxes), "labels": pad(labels, -1)}

"""Arguments with rows for each image: padded, ragged, or Python lists of unequal lengths."""

from __future__ import annotations

from typing import Any, TypeAlias

import tensorflow as tf

from detops._library import raw_op, under_xla
from detops.arguments import cheap
from detops.arguments.errors import ArgumentTypeError, ArgumentValueError
from detops.arguments.shapes import agree, sizes, with_rank
from detops.arguments.tensors import TensorLike, coordinates, indices, tensor

Rows: TypeAlias = Any
"""`(batch, rows, ...)`: a tensor, or a ragged tensor whose second axis is its only ragged one."""


def rows(name: str, value: TensorLike, dtype_hint: tf.DType) -> Rows:
    """Converts to `Rows`, without changing a tensor's type."""
    if _is_uneven_list(value):
        images = [tensor(name, image, dtype_hint) for image in value if len(image)]
        try:
            dtype = _common_type({image.dtype for image in images})
            stacked = tf.concat([tf.cast(image, dtype) for image in images], 0)
        except (ValueError, tf.errors.InvalidArgumentError):
            shapes = [tuple(image.shape) for image in images]
            raise ArgumentTypeError(f"`{name}` has rows of different shapes: {shapes}.") from None
        return tf.RaggedTensor.from_row_lengths(stacked, [len(x) for x in value], validate=False)
    if not isinstance(value, tf.RaggedTensor):
        return tensor(name, value, dtype_hint)
    if value.ragged_rank == 1:
        return value
    # tf.ragged.constant makes every axis ragged. The reshape fails unless the inner ones are even.
    inner = value.values
    return value.with_values(tf.reshape(inner.flat_values, inner.bounding_shape()))


def _common_type(dtypes: set[tf.DType]) -> tf.DType:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if all(dtype.is_integer for dtype in dtypes):
        return tf.int64
    return tf.float64 if tf.float64 in dtypes else tf.float32


def _is_uneven_list(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    try:
        return len({len(image) for image in value}) > 1
    except TypeError:
        return False


def with_row_shape(name: str, value: Rows, row_shape: list[int | None], axes: str) -> Rows:
    """Checks the rank. Lists with no rows at all, such as `[[], []]`, gain the axes they lack."""
    if isinstance(value, tf.RaggedTensor):
        if row_shape and value.values.shape[:1] == [0] and None not in row_shape:
            return value.with_values(tf.reshape(value.values, [0, *row_shape]))
        if value.shape.rank != 2 + len(row_shape):
            raise ArgumentValueError(
                f"`{name}` must have shape {axes}, but its shape is {value.shape}."
            )
        return value
    if value.shape.rank == 2 and value.shape[1] == 0 and None not in row_shape:
        return cheap.reshape(value, [*sizes(value), *row_shape])
    return with_rank(name, value, 2 + len(row_shape), axes)


def index_rows(name: str, value: TensorLike, axes: str) -> Rows:
    """Converts labels or indices, one to a row, to int32."""
    given = with_row_shape(name, rows(name, value, tf.int32), [], axes)
    if isinstance(given, tf.RaggedTensor):
        return given.with_values(indices(name, given.values))
    return indices(name, given)


def with_rows_of(name: str, value: Rows, other_name: str, other: Rows) -> Rows:
    """Returns `value`, having checked that `other` is as dense or ragged, with the same row counts.

    Under XLA on a GPU, where nothing can raise, counts that differ make all of `value` NaN.
    """
    is_ragged = isinstance(value, tf.RaggedTensor)
    problem = f"`{name}` and `{other_name}` must have the same number of rows for each image"
    if is_ragged != isinstance(other, tf.RaggedTensor):
        raise ArgumentValueError(
            f"{problem}, but only one is ragged: their shapes are {value.shape} and {other.shape}."
        )
    if not is_ragged:
        if not agree(value, other, axes=2):
            raise ArgumentValueError(
                f"{problem}, but their shapes are {value.shape} and {other.shape}."
            )
        return value
    if value.row_splits is other.row_splits:
        return value
    splits = [tf.cast(x.row_splits, tf.int64) for x in (value, other)]
    known = [tf.get_static_value(split) for split in splits]
    if known[0] is None or known[1] is None:
        if under_xla():
            rows = coordinates(name, value.values)
            one = raw_op(
                "CheckRowLengths",
                values=tf.ones(1, rows.dtype),
                lengths=splits[0][1:] - splits[0][:-1],
                other_lengths=splits[1][1:] - splits[1][:-1],
                argument=name,
                other_argument=other_name,
            )
            return value.with_values(rows * one)
        # Held back, so that the kernel does not fail first, less clearly.
        with tf.control_dependencies([tf.debugging.assert_equal(*splits, message=problem)]):
            return value.with_values(tf.identity(value.values))
    if known[0].tolist() != known[1].tolist():
        counts = [(split[1:] - split[:-1]).tolist() for split in known]
        raise ArgumentValueError(f"{problem}, but they have {counts[0]} and {counts[1]}.")
    return value


tf.no_gradient("DetopsCheckRowLengths")

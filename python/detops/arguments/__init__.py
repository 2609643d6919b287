"""Checks what users pass, with errors that name the function, the argument and the value.

A public function works in one direction. It checks its arguments here, in the caller's own layout;
`detops.ops` brings them into the raw op's form; and the raw op checks sizes, limits and values.
Nothing here imports `detops.ops`.

Graphs that are exported without our ops check values with `assertions` instead.
"""

from detops.arguments.errors import ArgumentTypeError, ArgumentValueError, errors_of, op_function
from detops.arguments.per_image import Rows, index_rows, rows, with_row_shape, with_rows_of
from detops.arguments.precision import refuse_autocast, refuse_half
from detops.arguments.rois import RoiInputs, regions, roi_inputs
from detops.arguments.scalars import (
    IntPair,
    choice,
    flag,
    int_pair,
    integer,
    number,
    number_in,
    refuse_unused,
    variances,
)
from detops.arguments.shapes import (
    DATA_FORMATS,
    agree,
    check_shapes,
    feature_map,
    point_cloud,
    shared_grid,
    sizes,
    with_rank,
)
from detops.arguments.tensors import (
    TensorLike,
    absent,
    coordinates,
    floats,
    indices,
    real_tensors,
    real_type,
    tensor,
)

__all__ = [
    "DATA_FORMATS",
    "ArgumentTypeError",
    "ArgumentValueError",
    "IntPair",
    "RoiInputs",
    "Rows",
    "TensorLike",
    "absent",
    "agree",
    "check_shapes",
    "choice",
    "coordinates",
    "errors_of",
    "feature_map",
    "flag",
    "floats",
    "index_rows",
    "indices",
    "int_pair",
    "integer",
    "number",
    "number_in",
    "op_function",
    "point_cloud",
    "real_tensors",
    "real_type",
    "refuse_autocast",
    "refuse_half",
    "refuse_unused",
    "regions",
    "roi_inputs",
    "rows",
    "shared_grid",
    "sizes",
    "tensor",
    "variances",
    "with_rank",
    "with_row_shape",
    "with_rows_of",
]

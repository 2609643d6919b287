"""Refuses flat ROIs that Keras's `fit` shuffles apart from the images that they name."""

from __future__ import annotations

import sys
import traceback
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state

from detops.arguments.errors import ArgumentValueError


def refuse_shuffled_rois(columns: int) -> None:
    """A batch cannot tell that it was shuffled, so this looks at the call of `fit` itself."""
    if not global_state.get_global_attribute("name_scope_stack"):  # No layer is being called.
        return
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "fit" and isinstance(frame.f_locals.get("self"), keras.Model):
            arrays = keras.tree.flatten([frame.f_locals.get("x"), frame.f_locals.get("y")])
            if frame.f_locals.get("shuffle") and any(_are_flat_rois(x, columns) for x in arrays):
                raise ArgumentValueError(
                    "`rois` has rows that start with an image's index, which `fit` shuffles apart "
                    f"from the images that they name. Pass them as (batch, rois, {columns - 1}), "
                    "or batch them yourself with tf.data."
                )


def _are_flat_rois(array: Any, columns: int) -> bool:
    shape = tuple(getattr(array, "shape", ()))
    if len(shape) != 2 or shape[1] != columns or shape[0] < 2:
        return False
    rows = np.asarray(array)
    if not np.isin(rows[:, 0], np.arange(-1, shape[0])).all():
        return False
    # The labels of five or six truths an image pass the tests above, but seldom look like boxes.
    boxes = rows[rows[:, 0] >= 0, 1:]
    is_rotated = columns == 6
    sides = boxes[:, 2:4] if is_rotated else boxes[:, 2:] - boxes[:, :2]
    has_angles = not is_rotated or np.issubdtype(rows.dtype, np.floating)
    return has_angles and len(boxes) > 0 and bool((sides > 0).all(1).mean() > 0.75)

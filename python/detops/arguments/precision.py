"""Refuses boxes that Keras's mixed precision has rounded: bfloat16 turns 517.7 into 516."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from keras.src.backend.common import global_state

from detops.arguments.errors import ArgumentTypeError

_HALF_TYPES = ("float16", "bfloat16")


def refuse_half(**coordinates: Any) -> None:
    """For layers, whose inputs any other layer may have rounded."""
    for name, value in coordinates.items():
        dtype = _half_type(value)
        if dtype and not _keras_is_loading():
            raise ArgumentTypeError(
                f"`{name}` arrived as {dtype}, which is too coarse for coordinates. Under mixed "
                "precision, pass autocast=False to the subclassed models and layers that receive "
                'boxes, and dtype="float32" to the Keras layers that boxes pass through. Casting '
                "them back does not undo the rounding."
            )


def refuse_autocast(**coordinates: Any) -> None:
    """For functions. Outside a mixed-precision layer, half precision is the caller's choice."""
    if _in_half_precision_layer():
        refuse_half(**coordinates)


def _half_type(value: Any) -> str | None:
    """`value` may be a list with a tensor for each image."""
    parts = value if isinstance(value, list | tuple) else [value]
    names = (tf.as_dtype(part.dtype).name for part in parts if tf.is_tensor(part))
    return next((name for name in names if name in _HALF_TYPES), None)


def _in_half_precision_layer() -> bool:
    # Keras has no public list of the layers being called, but each of them opens a name scope.
    if not (scopes := global_state.get_global_attribute("name_scope_stack")):
        return False
    return any(getattr(scope.caller, "compute_dtype", None) in _HALF_TYPES for scope in scopes)


def _keras_is_loading() -> bool:
    """Loading calls a model to build it. One that rounds its boxes must open, to be repaired."""
    return global_state.get_global_attribute("shared_objects/id_to_obj_map") is not None

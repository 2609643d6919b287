"""The signature of any model but a detector: its own tensors, by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from detops.serving.warmup import Signature

GUESSED_SIZE = 64


def model_signature(model: keras.Model, input_signature: Any, warmup: Any) -> Signature:
    """The model's own inputs and outputs, flattened and named."""
    inputs, call = (input_signature, model) if input_signature is not None else _own_inputs(model)
    specs = {name: _spec(name, leaf) for name, leaf in _named(inputs, "input").items()}
    ragged = [getattr(leaf, "ragged", False) for leaf in keras.tree.flatten(inputs)]

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = [
            tf.RaggedTensor.from_tensor(x) if r else x for x, r in zip(tensors, ragged, strict=True)
        ]
        outputs = call(keras.tree.pack_sequence_as(inputs, given), training=False)
        return {
            name: x.to_tensor() if isinstance(x, tf.RaggedTensor) else x
            for name, x in _named(outputs, "output").items()
            if x is not None
        }

    return Signature(
        tf.function(serve, list(specs.values())), _request(specs, inputs, warmup), warmup is None
    )


def _own_inputs(model: keras.Model) -> tuple[Any, Callable[..., Any]]:
    """The model's inputs, symbolic or as specs, and how to call it on them."""
    if getattr(model, "inputs", None):
        return model.inputs[0] if isinstance(model, keras.Sequential) else model.input, model

    def spec(shape: tuple[int | None, ...]) -> tf.TensorSpec:
        return tf.TensorSpec([None, *shape[1:]], model.input_dtype)

    built = model.get_build_config() or {}
    if "input_shape" in built:
        return keras.tree.map_shape_structure(spec, built["input_shape"]), model
    if "shapes_dict" in built:
        shapes = {name.removesuffix("_shape"): x for name, x in built["shapes_dict"].items()}
        return keras.tree.map_shape_structure(spec, shapes), lambda named, **mode: model(
            **named, **mode
        )
    raise ValueError(
        f"The inputs of `model` ({model.name}) are unknown, so pass `input_signature`."
    )


def _named(structure: Any, default: str) -> dict[str, Any]:
    """Names each leaf: by its keys, else by the name that its maker gave it, else by its place."""
    leaves = {}
    for path, leaf in keras.tree.flatten_with_path(structure):
        own = leaf.name if isinstance(leaf, tf.TensorSpec | keras.KerasTensor) else None
        if not any(isinstance(step, str) for step in path):
            path = [own] if own and not own.startswith("keras_tensor") else [default, *path]
        name = "_".join(map(str, path))
        if default == "input":
            name = re.sub(r"\W", "_", name, flags=re.ASCII)
        if name in leaves:
            raise ValueError(f"`model` has two {default}s that would both be named {name!r}.")
        leaves[name] = leaf
    return leaves


def _spec(name: str, leaf: Any) -> tf.TensorSpec:
    if isinstance(leaf, keras.KerasTensor):
        return tf.TensorSpec([None, *leaf.shape[1:]] if leaf.shape else [], leaf.dtype, name)
    if not isinstance(leaf, tf.TensorSpec) or leaf.shape.rank is None:
        raise TypeError(
            f"`input_signature` must hold tf.TensorSpecs of known rank, but it has {leaf!r}."
        )
    return tf.TensorSpec(leaf.shape, leaf.dtype, name)


def _request(specs: Mapping[str, tf.TensorSpec], inputs: Any, warmup: Any) -> dict[str, tf.Tensor]:
    if warmup is None:
        return {name: tf.zeros(_guess(spec.shape), spec.dtype) for name, spec in specs.items()}
    try:
        values = keras.tree.flatten_up_to(inputs, warmup)
        return {
            name: tf.ensure_shape(tf.constant(value, spec.dtype), spec.shape)
            for (name, spec), value in zip(specs.items(), values, strict=True)
        }
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        raise ValueError(f"`warmup` must fit the inputs {list(specs.values())}: {error}") from None


def _guess(shape: tf.TensorShape) -> list[int]:
    return [
        (GUESSED_SIZE if axis else 1) if size is None else size for axis, size in enumerate(shape)
    ]

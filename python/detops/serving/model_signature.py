"""The signature of any model but a detector: its own tensors, by name."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from detops.serving.warmup import Signature

GUESSED_SIZE = 64

# These depend on what else the process has built, so clients could not rely on them.
AUTOMATIC_NAME = re.compile(r"(keras_tensor|input_layer)(_\d+)?")


def model_signature(model: keras.Model, input_signature: Any, warmup: Any) -> Signature:
    """The model's own inputs and outputs, flattened and named."""
    inputs = _own_inputs(model) if input_signature is None else input_signature
    specs = {name: _spec(name, leaf) for name, leaf in _named(inputs, "input").items()}
    ragged = [getattr(leaf, "ragged", False) for leaf in keras.tree.flatten(inputs)]

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        given = [
            tf.RaggedTensor.from_tensor(x) if r else x for x, r in zip(tensors, ragged, strict=True)
        ]
        outputs = _call(model, keras.tree.pack_sequence_as(inputs, given))
        return {
            name: x.to_tensor() if isinstance(x, tf.RaggedTensor) else x
            for name, x in _named(outputs, "output").items()
            if x is not None
        }

    return Signature(
        tf.function(serve, list(specs.values())), _request(specs, inputs, warmup), warmup is None
    )


def _own_inputs(model: keras.Model) -> Any:
    """The model's inputs, symbolic or as specs."""
    if _is_functional(model):
        return model.inputs[0] if isinstance(model, keras.Sequential) else model.input

    def spec(shape: tuple[int | None, ...]) -> tf.TensorSpec:
        return tf.TensorSpec([None, *shape[1:]], model.input_dtype)

    built = model.get_build_config() or {}
    # Unless the model has a `build` of its own, Keras notes the shape of one argument only.
    if built.get("input_shape") is not None and len(_required_arguments(model)) < 2:
        return keras.tree.map_shape_structure(spec, built["input_shape"])
    if "shapes_dict" in built:
        shapes = {name.removesuffix("_shape"): x for name, x in built["shapes_dict"].items()}
        return keras.tree.map_shape_structure(spec, shapes)
    raise ValueError(
        f"The inputs of `model` ({model.name}) are unknown, so pass `input_signature`."
    )


def _is_functional(model: keras.Model) -> bool:
    return bool(getattr(model, "inputs", None))


def _required_arguments(model: keras.Model) -> list[str]:
    return [
        name
        for name, x in inspect.signature(model.call).parameters.items()
        if x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD and name != "training"
    ]


def _call(model: keras.Model, inputs: Any) -> Any:
    """Spreads `inputs` over the arguments of a subclassed model that takes several."""
    names = inspect.signature(model.call).parameters.keys()
    if not _is_functional(model):
        if isinstance(inputs, Mapping) and len(inputs) > 1 and inputs.keys() <= names:
            return model(**inputs, training=False)
        if isinstance(inputs, list | tuple) and len(_required_arguments(model)) > 1:
            return model(*inputs, training=False)
    return model(inputs, training=False)


def _named(structure: Any, default: str) -> dict[str, Any]:
    """Names each leaf: by its keys, else by the name that its maker gave it, else by its place."""
    leaves = {}
    for path, leaf in keras.tree.flatten_with_path(structure):
        own = leaf.name if isinstance(leaf, tf.TensorSpec | keras.KerasTensor) else None
        if not any(isinstance(step, str) for step in path):
            path = [own] if own and not AUTOMATIC_NAME.fullmatch(own) else [default, *path]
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
        values = tf.__internal__.nest.flatten_up_to(inputs, warmup, check_types=False)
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

"""What Keras leaves to a subclassed model: its layers' precision, and saving which are frozen."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras


@contextlib.contextmanager
def dtype_policy(policy: str | keras.DTypePolicy) -> Iterator[None]:
    """Layers that are made in the block get `policy`."""
    outer = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(outer)


@contextlib.contextmanager
def without_mixed_precision(model: keras.Model) -> Iterator[None]:
    """Within the block, the layers that keep float32 weights also compute in float32."""
    layers = model._flatten_layers()
    mixed = [(x, x.dtype_policy) for x in layers if x.dtype_policy.name.startswith("mixed_")]
    for layer, _ in mixed:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def spread_dtype_policy(model: keras.Model, earlier: keras.DTypePolicy) -> None:
    """Gives the model's policy to the layers in it, its backbone too, that have `earlier`."""
    for layer in model._flatten_layers(include_self=False):
        if layer.dtype_policy == earlier:
            layer.dtype_policy = model.dtype_policy


def layer_settings(model: keras.Model) -> dict[str, Any]:
    """The config's entries for `trainable` and `dtype`, of the model and of the layers in it."""
    others = {}
    for path, layer in _sublayers(model):
        if not layer.trainable or layer.dtype_policy.name != model.dtype_policy.name:
            others[path] = {"trainable": layer.trainable, "dtype": layer.dtype_policy.name}
    return {"trainable": model.trainable, "dtype": model.dtype_policy.name, "sublayers": others}


def from_config(kind: type[keras.Model], config: Mapping[str, Any]) -> Any:
    """Makes a model from a config with the entries of `layer_settings`. Format 1 has none."""
    options = {"dtype": "float32", **config}
    if (others := options.pop("sublayers", None)) is None:
        return kind(**options)
    trainable = options.pop("trainable")
    model = kind(**options)
    model._trainable = trainable  # The property would also set the backbone's layers.
    for path, layer in _sublayers(model):
        settings = others.get(path, {"trainable": True, "dtype": model.dtype_policy})
        layer.trainable, layer.dtype_policy = settings["trainable"], settings["dtype"]
    return model


def named_children(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    """Yields the layers in public attributes, after names such as `stem` and `blocks/0`."""
    for name, value in vars(layer).items():
        listed = isinstance(value, list)
        for index, child in enumerate(value if listed else [value]):
            if isinstance(child, keras.Layer) and not name.startswith("_"):
                yield f"{name}/{index}" if listed else name, child


def _sublayers(layer: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Yields paths such as `blocks/0/convs/1`, parents first. A backbone has its own config."""
    for name, child in named_children(layer):
        if name != "backbone":
            yield prefix + name, child
            yield from _sublayers(child, f"{prefix}{name}/")

"""What every layer shares: registration, its config, XLA support and precision."""

import math
from typing import Any, ClassVar, TypeAlias

import keras
import tensorflow as tf

from detops import _library
from detops.arguments import DATA_FORMATS, choice, errors_of, number, refuse_half, refuse_unused

Shape: TypeAlias = tuple[Any, ...]

NO_LEARNED_OFFSETS = (
    "Layer {name!r} has no offsets of its own: it learns them only if its first call is "
    "without `offsets`."
)

serializable = keras.saving.register_keras_serializable(package="detops")


class OpLayer(keras.layers.Layer):
    """A layer around one op."""

    # Attributes that go to the op as keyword arguments, and into the config.
    OPTIONS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_tensorflow_backend(self)
        # Autocasting would round coordinates too: bfloat16 cannot represent pixel 257.
        super().__init__(*args, **{"autocast": False, **kwargs})
        self.supports_jit = _library.compiles_on_default_device()
        self._is_stored = False

    def build_from_config(self, config: dict[str, Any]) -> None:
        self._is_stored = True
        super().build_from_config(config)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options()}

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.OPTIONS}

    def _to_compute_dtype(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, self.compute_dtype)

    @property
    def _wide_dtype(self) -> str:
        return "float64" if self.compute_dtype == "float64" else "float32"

    def _add_wide_weight(self, name: str, shape: Shape, initializer: Any) -> keras.Variable:
        """Adds a trainable weight that no policy narrows."""
        return self.add_weight(
            name=name, shape=shape, initializer=initializer, dtype=self._wide_dtype, autocast=False
        )

    def _refuse_half(self, **coordinates: tf.Tensor) -> None:
        with errors_of(type(self).__name__):
            refuse_half(**coordinates)

    def _refuse_other_offsets(self, **options: tuple[Any, Any, Any]) -> None:
        """Takes each option of the learned offsets, its default, and what the given ones have.

        A stored layer loads, even with an option that has no effect.
        """
        for name, (value, default, given) in options.items():
            if not self._is_stored and value != given and None not in keras.tree.flatten(given):
                with errors_of(type(self).__name__):
                    reason = "on the `offsets` that the layer is called with"
                    refuse_unused(reason, **{name: (value, default)})


def require_tensorflow_backend(layer: keras.layers.Layer) -> None:
    """Stops a constructor, before another backend's tensors fail in our ops less clearly."""
    if keras.config.backend() != "tensorflow":
        raise RuntimeError(
            f"detops's {type(layer).__name__} needs the TensorFlow backend of Keras, but the "
            f"backend is {keras.config.backend()!r}. Set KERAS_BACKEND=tensorflow before "
            "importing Keras."
        )


def track_variables(layer: keras.layers.Layer) -> None:
    """Shows them all to `tf.train.Checkpoint`, which misses those that Keras keeps in lists."""
    holder = tf.Module()  # Keras does not look inside it, so its own files stay the same.
    for index, variable in enumerate(layer.variables):
        setattr(holder, f"variable_{index}", variable)
    layer._checkpointed = holder


def at_least_one(maps: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Returns a batch of maps and their number. An empty batch gains a blank one.

    A replica can be left without images, and oneDNN's convolution then returns a wrong shape.
    """
    if maps.shape[0]:
        return maps, maps.shape[0]
    batch = tf.shape(maps)[0]
    padded = tf.pad(maps, [[0, tf.maximum(1 - batch, 0)], [0, 0], [0, 0], [0, 0]])
    return tf.ensure_shape(padded, [None, *maps.shape[1:]]), batch


def resolve_data_format(data_format: str | None) -> str:
    """Follows the Keras setting where `data_format` is None, as Keras's own layers do."""
    if data_format is None:
        return str(keras.config.image_data_format())
    return choice("data_format", data_format, DATA_FORMATS)


def count_channels(shape: Shape, data_format: str, multiple_of: int) -> int:
    """Returns the channels of a batch of maps, for a layer whose weights depend on them."""
    channels = None if len(shape) != 4 else shape[1 if data_format == "channels_first" else 3]
    if channels is None or channels % multiple_of:
        raise ValueError(
            f"`features` must be a batch of {data_format} maps whose channels are a known "
            f"multiple of {multiple_of}, but its shape is {tuple(shape)}."
        )
    return int(channels)


def positive_number(name: str, value: float) -> float:
    if not 0 < number(name, value) < math.inf:
        raise ValueError(f"`{name}` must be positive and finite, but it is {value}.")
    return float(value)


def optional_number(name: str, value: float | None) -> float | None:
    return None if value is None else number(name, value)

"""What every layer shares: registration, its config, XLA support and precision."""

import warnings
from typing import Any, ClassVar, TypeAlias

import keras
import tensorflow as tf

from detops import _library
from detops.ops.arguments import choice, number
from detops.ops.layout import DATA_FORMATS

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
        # Autocasting would round coordinates too: bfloat16 cannot represent pixel 257.
        super().__init__(*args, **{"autocast": False, **kwargs})
        self.supports_jit = _library.compiles_on_default_device()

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

    def _warn_if_rounded(self, **boxes: tf.Tensor) -> None:
        """Points out boxes that an earlier layer has narrowed, which nothing else would show."""
        for name, tensor in boxes.items():
            if tf.is_tensor(tensor) and tensor.dtype in (tf.float16, tf.bfloat16):
                warnings.warn(
                    f"{type(self).__name__}: `{name}` arrived as {tensor.dtype.name}, which is "
                    "too coarse for coordinates. Under mixed precision, pass autocast=False to "
                    'the subclassed models and layers around this one, and dtype="float32" to '
                    "the layers that handle boxes before it.",
                    stacklevel=2,
                )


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


def optional_number(name: str, value: float | None) -> float | None:
    return None if value is None else number(name, value)

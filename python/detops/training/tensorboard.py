"""Logs for TensorBoard. Unlike Keras's callback, writing them does not need it installed."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf


class Logs:
    """A numbered folder under `parent`. A resumed run goes on in the last one."""

    def __init__(self, parent: Path, resumed: bool) -> None:
        last = max((int(x.name) for x in parent.glob("*") if x.name.isdecimal()), default=0)
        self.folder = parent / str(max(last + (not resumed), 1))
        self._writer = None

    def write(self, epoch: int, figures: Mapping[str, float]) -> None:
        scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
        try:
            with tf.device("CPU"):
                writer = self._writer or tf.summary.create_file_writer(str(self.folder))
            self._writer = writer
            with writer.as_default(epoch):
                for name, value in figures.items():
                    tf.summary.write(name, float(value), metadata=scalar)
            writer.flush()
        except tf.errors.OpError as error:
            cause = error.message.splitlines()[0].rpartition("}} ")[2]
            raise OSError(f"{self.folder} cannot be written to: {cause}") from error

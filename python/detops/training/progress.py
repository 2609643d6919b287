"""A run's progress on standard error."""

import sys
from typing import Any

import keras
from tqdm import tqdm


def to_stderr(line: str) -> None:
    tqdm.write(line, sys.stderr)
    sys.stderr.flush()


class ProgressBar(keras.callbacks.Callback):
    """One bar for the whole run, with the time left. It shows only on a terminal."""

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._bar: tqdm | None = None

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        steps, epochs = self.params["steps"], self.params["epochs"]
        done = self._epoch * steps + batch + 1
        if self._bar is None:  # It starts after the first step, whose tracing is no guide.
            layout = "{desc} |{bar}| {percentage:3.0f}%, {remaining} left"
            self._bar = tqdm(
                total=epochs * steps,
                initial=done,
                leave=False,
                disable=None,
                smoothing=0,
                bar_format=layout,
            )
        loss = (logs or {})["loss"]
        self._bar.set_description_str(f"epoch {self._epoch + 1}/{epochs}  loss {loss:.3f}", False)
        self._bar.update(done - self._bar.n)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self._bar is not None:
            self._bar.close()

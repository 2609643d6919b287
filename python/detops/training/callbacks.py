"""COCO's mean average precision in Keras's `fit`."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detops.data import Dataset
from detops.models.batches import unpack
from detops.training.average_precision import Truth, class_curves
from detops.training.evaluation import evaluate, means
from detops.training.found import Found
from detops.training.prediction import Predictor


class MeanAveragePrecision(keras.callbacks.Callback):
    """Adds `val_map`, `val_map50` and `val_map75` to the logs after each epoch.

    List it before the callbacks that monitor those, and give them `mode="max"`.

    Args:
        data: A `detops.data.Dataset`, which is scored as by `evaluate`. Or batches as a detector's
            `fit` takes them, such as a `tf.data.Dataset`.
        model: What to score, if not the model that is being fitted: a Keras model from images to
            `Detections`, or a `Predictor`.
    """

    def __init__(
        self, data: Dataset | Iterable[Any], model: keras.Model | Predictor | None = None
    ) -> None:
        super().__init__()
        if isinstance(data, Iterator) and not isinstance(data, keras.utils.PyDataset):
            raise TypeError(
                f"`data` is read once in each epoch, but {data!r} can be read only once."
            )
        self._data, self._scored = data, model

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        model = self.model if self._scored is None else self._scored
        self._predictor = model if isinstance(model, Predictor) else Predictor(model)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if isinstance(self._data, Dataset):
            scores = evaluate(self._predictor, self._data)
        else:
            scores = means(class_curves(self._images(self._data)).values())
        if scores["map"] is None:
            raise ValueError("`data` has no boxes to score.")
        if logs is not None:
            logs.update({f"val_{name}": scores[name] for name in ("map", "map50", "map75")})

    def _images(self, batches: Any) -> Iterator[tuple[Truth, Found]]:
        if isinstance(batches, keras.utils.PyDataset):
            batches = map(batches.__getitem__, range(len(batches)))
        for batch in batches:
            x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
            images, boxes, labels = unpack(x, y, classes=tf.int32.max)
            detections = self._predictor.detect_batch(images)
            for own_boxes, own_labels, found in zip(
                boxes.numpy(), labels.numpy(), detections, strict=True
            ):
                real = own_labels >= 0
                unset = np.zeros(real.sum(), bool)
                yield Truth(own_boxes[real], own_labels[real], unset, unset), found

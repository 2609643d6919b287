"""What SSD and R-FCN share: their settings, backbone, training step and output."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from detops.arguments import (
    IntPair,
    TensorLike,
    check_shapes,
    coordinates,
    int_pair,
    integer,
    number_in,
)
from detops.boxes import decode_detections
from detops.layers.base import at_least_one, require_tensorflow_backend
from detops.models.batches import pad_for_xla, unpack
from detops.models.fitting import fit_anchor_sizes, fit_image_size
from detops.models.heads import plan_levels
from detops.models.pretrained import make_resnet

if TYPE_CHECKING:
    from detops.data import Dataset

# The third stage of a ResNet sees objects up to this side whole; the fourth adds half to the cost.
THIRD_STAGE_REACH = 144


class Detector(keras.Model):
    """The base class of `SSD` and `RFCN`.

    `fit` and `evaluate` take batches `{"images": ..., "bounding_boxes": {"boxes": ...,
    "labels": ...}}`, or pairs of the two values. Boxes are `(x1, y1, x2, y2)` in pixels, dense
    with label -1 for padding, or ragged. `compile` needs an optimizer and no loss. Calling the
    model, or `predict`, gives what `detect` does.

    Args:
        class_names: The name of each label, from 0. The background has none.
        image_size: Int or `(height, width)` of the input.
        anchor_sizes: `(height, width)` pairs in pixels. Each goes to the feature map that suits
            it. None spreads three shapes from a tenth of the input to most of it.
        backbone: `"resnet18"`, `"resnet50"`, or a Keras model or layer. That takes RGB from 0 to
            255 and returns a channels-last feature map, or a list or dict of them.
        weights: Those of a named backbone: `"imagenet"`, a folder or file, or None for random
            ones; see `make_resnet`.
        deformable_convolution: Use it in the last stage of a named backbone.
        head_width: Channels of the layers after the backbone.
        max_detections: Rows in the result.
        score_threshold: A detection needs a score above this. The default is low, as mAP needs;
            to show boxes to people, keep those above 0.5 or so.
        iou_threshold: A detection suppresses those of its class that it overlaps by more.
    """

    # Attributes that go into the config, beside the backbone.
    OPTIONS: ClassVar[tuple[str, ...]] = (
        "class_names",
        "image_size",
        "anchor_sizes",
        "head_width",
        "max_detections",
        "score_threshold",
        "iou_threshold",
    )

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        image_size: IntPair = 320,
        anchor_sizes: Sequence[Sequence[float]] | None = None,
        backbone: str | keras.layers.Layer = "resnet18",
        weights: str | os.PathLike[str] | None = "imagenet",
        deformable_convolution: bool = False,
        head_width: int = 128,
        max_detections: int = 100,
        score_threshold: float = 0.01,
        iou_threshold: float = 0.5,
        **kwargs: Any,
    ) -> None:
        require_tensorflow_backend(self)
        super().__init__(**{"autocast": False, **kwargs})
        self.class_names = _check_class_names(class_names)
        self.image_size = int_pair("image_size", image_size)
        self.anchor_sizes = _check_anchor_sizes(anchor_sizes, self.image_size)
        self.head_width = integer("head_width", head_width, minimum=1)
        self.max_detections = integer("max_detections", max_detections, minimum=1)
        self.score_threshold = number_in("score_threshold", score_threshold, 0, 1)
        self.iou_threshold = number_in("iou_threshold", iou_threshold, 0, 1)

        if isinstance(backbone, str):
            large = max(map(math.prod, self.anchor_sizes)) > THIRD_STAGE_REACH**2
            backbone = make_resnet(
                backbone, weights, stages=4 if large else 3, deformable=deformable_convolution
            )
        elif not isinstance(backbone, keras.layers.Layer):
            raise TypeError(f"`backbone` must be a name or a Keras model, but it is {backbone!r}.")
        elif deformable_convolution or weights not in ("imagenet", None):
            raise ValueError(
                "`weights` and `deformable_convolution` apply to a backbone given by name, "
                f"but `backbone` is {backbone!r}."
            )
        self.backbone = backbone
        grids = [tuple(features.shape[1:3]) for features in self._features(self._blank(), False)]
        self._levels = plan_levels(self.image_size, grids, self.anchor_sizes)

    @classmethod
    def for_dataset(cls, dataset: "Dataset", **options: Any) -> Self:
        """Makes a detector with the dataset's classes, and input and anchor sizes that suit it.

        `options` go to the constructor. A size among them is kept.
        """
        if options.get("image_size") is None:
            options["image_size"] = fit_image_size(dataset)
        if options.get("anchor_sizes") is None:
            options["anchor_sizes"] = fit_anchor_sizes(dataset, options["image_size"])
        return cls(dataset.class_names, **options)

    def detect(self, images: TensorLike) -> dict[str, tf.Tensor]:
        """Finds the objects in `(batch, *image_size, 3)` RGB images, from 0 to 255.

        Returns:
            `"boxes"` `(batch, max_detections, 4)` as `(x1, y1, x2, y2)` in pixels of `images`,
            their `"scores"` from the highest, int32 `"labels"` padded with -1, and int32
            `"counts"` `(batch,)` of the rows before the padding.
        """
        images, batch = self._never_empty(images)
        found = decode_detections(
            *self._candidates(self._features(images, training=False)),
            self.image_size,
            max_outputs=self.max_detections,
            score_threshold=self.score_threshold,
            iou_threshold=self.iou_threshold,
        )
        return {name: rows[:batch] for name, rows in found._asdict().items()}

    def call(self, inputs: Any) -> dict[str, tf.Tensor]:
        return self.detect(inputs["images"] if isinstance(inputs, Mapping) else inputs)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> tf.Tensor:
        """Runs the model on a batch, and returns this replica's share of the loss.

        Detections have no gradient, so `y_pred` is of no use.
        """
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} takes no `sample_weight`, but one was given.")
        images, boxes, labels = unpack(x, y)
        images, batch = self._never_empty(images)
        added = [0, tf.shape(images)[0] - batch]
        boxes = tf.pad(boxes, [added, [0, 0], [0, 0]])
        labels = tf.pad(labels, [added, [0, 0]], constant_values=-1)
        loss = self._detection_loss(self._features(images, training), boxes, labels)
        loss *= tf.cast(batch > 0, loss.dtype)
        loss += sum(tf.cast(penalty, loss.dtype) for penalty in self.losses)
        return loss / tf.distribute.get_strategy().num_replicas_in_sync

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss = self.compute_loss(x, y, sample_weight=sample_weight)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable_weights), self.trainable_weights)
        return self._report(loss, x)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        return self._report(self.compute_loss(x, y, sample_weight=sample_weight, training=False), x)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            **{name: getattr(self, name) for name in self.OPTIONS},
            "backbone": keras.saving.serialize_keras_object(self.backbone),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"], custom_objects)
        return cls(**{**config, "backbone": backbone})

    def _candidates(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the reference boxes, deltas and logits that `decode_detections` takes."""
        raise NotImplementedError

    def _detection_loss(self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor) -> Any:
        raise NotImplementedError

    def _never_empty(self, images: TensorLike) -> tuple[tf.Tensor, Any]:
        """Checks `images`, and returns at least one, with the number that there were."""
        images = coordinates("images", images, tf.float32)
        check_shapes(images=(images, "batch, {}, {}, 3".format(*self.image_size)))
        return at_least_one(tf.ensure_shape(images, [None, *self.image_size, 3]))

    def _features(self, images: tf.Tensor, training: bool) -> list[tf.Tensor]:
        """Returns the backbone's maps, the finest first."""
        maps = keras.tree.flatten(self.backbone(images, training=training))
        if not maps or any(features.shape.rank != 4 for features in maps):
            raise ValueError(
                "`backbone` must return maps (batch, rows, cols, channels), "
                f"but its outputs have shapes {[tuple(features.shape) for features in maps]}."
            )
        return sorted(maps, key=lambda features: -features.shape[1])

    def _blank(self) -> tf.Tensor:
        return tf.zeros((1, *self.image_size, 3))

    def _create_weights(self) -> None:
        """Ends a subclass's constructor, so that a detector can always be saved and loaded."""
        self._candidates(self._features(self._blank(), training=False))
        self.built = True

    def _report(self, loss: tf.Tensor, x: Any) -> dict[str, tf.Tensor]:
        images = x["images"] if isinstance(x, Mapping) else x
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        tracker.update_state(loss * replicas, sample_weight=tf.shape(images)[0])
        return self.get_metrics_result()

    def _autoconvert_optionals(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        # Keras wraps each compiled step with this, so it is the one place to act before XLA does.
        def padded_step(data: Any) -> Any:
            if any(isinstance(x, tf.distribute.DistributedValues) for x in tf.nest.flatten(data)):
                return step(self.distribute_strategy.run(pad_for_xla, (data,)))
            return step(pad_for_xla(data))

        return super()._autoconvert_optionals(padded_step if self.jit_compile else step)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        # Under a strategy, Keras averages the replicas' first batches to build the model from,
        # which fails if they differ in size. Only the optimizer is left to build.
        optimizer = getattr(self, "optimizer", None)
        if optimizer is not None and not optimizer.built:
            with self.distribute_strategy.scope():
                optimizer.build(self.trainable_weights)


def _check_class_names(names: Any) -> tuple[str, ...]:
    listed = () if isinstance(names, str) or not np.iterable(names) else tuple(names)
    if not listed or not all(isinstance(n, str) for n in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"`class_names` must list different strings, but it is {names!r}.")
    return tuple(map(str, listed))


def _check_anchor_sizes(sizes: Any, image_size: tuple[int, int]) -> tuple[tuple[float, float], ...]:
    if sizes is None:
        sizes = [
            np.round(np.multiply(image_size, (share / stretch, share * stretch)), 1)
            for share in (0.1, 0.2, 0.4, 0.7)
            for stretch in (math.sqrt(0.5), 1, math.sqrt(2))
        ]
    try:
        pairs = tuple((float(height), float(width)) for height, width in sizes)
    except (TypeError, ValueError):
        pairs = ()
    if not pairs or not all(0 < side < math.inf for pair in pairs for side in pair):
        raise ValueError(
            f"`anchor_sizes` must list positive (height, width) pairs, but it is {sizes!r}."
        )
    return pairs

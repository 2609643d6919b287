"""What SSD and R-FCN share: their settings, backbone, training step and output."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import keras
import tensorflow as tf

from detops._library import fewest_fast_images
from detops._tracing import USE_OUR_EXPORT
from detops.arguments import (
    IntPair,
    TensorLike,
    check_shapes,
    coordinates,
    int_pair,
    integer,
    number_in,
    refuse_unused,
    sizes,
)
from detops.layers.base import at_least_one, require_tensorflow_backend, track_variables
from detops.models import other_backbones, sublayers
from detops.models.batches import pad_for_xla, unpack
from detops.models.files import find_model, holds_model, load_model
from detops.models.fine_tuning import copy_weights
from detops.models.fitting import fit_anchor_sizes, fit_image_size, fit_max_detections
from detops.models.heads import decode_heads, plan_levels
from detops.models.pretrained import default_backbone, make_backbone
from detops.models.settings import check_anchor_sizes, check_class_names, check_class_thresholds
from detops.models.training_images import TrainingImages

if TYPE_CHECKING:
    from detops.data import Dataset

# A backbone's third stage sees objects up to this side whole; the fourth adds half to the cost.
THIRD_STAGE_REACH = 144


class _Stored(NamedTuple):
    """A backbone from a config, which must stay as it was saved."""

    layer: keras.Layer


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
        backbone: `"resnet18"`, `"resnet50"`, `"mobilenetv3"`, a keras-hub backbone, a Keras
            application, or any model or layer that takes RGB from 0 to 255 and returns a
            channels-last feature map, or a list or dict of them. None takes `"mobilenetv3"`, or
            `"resnet18"` for deformable convolution, random weights or a ResNet's.
        weights: Those of a named backbone: `"imagenet"`, a folder or file, or None for random
            ones; see `make_resnet`.
        deformable_convolution: Use it in the last stage of a named backbone.
        head_width: Channels of the layers after the backbone.
        max_detections: Rows in the result.
        score_threshold: A detection needs a score above this. The default is low, as mAP needs.
        iou_threshold: A detection suppresses those of its class that it overlaps by more.
        voting_threshold: A detection moves to the weighted mean of its class's boxes that it
            overlaps by more; see `decode_detections`. None leaves it where it is.
        class_thresholds: The score of each class from which its boxes are worth showing. Training
            sets them, for `detops detect`. The method `detect` does not apply them.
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
        "voting_threshold",
        "class_thresholds",
    )
    # Those that decide the layers, and so cannot change.
    FIXED_OPTIONS: ClassVar[tuple[str, ...]] = ("image_size", "anchor_sizes", "head_width")

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        image_size: IntPair = 320,
        anchor_sizes: Sequence[Sequence[float]] | None = None,
        backbone: str | keras.layers.Layer | None = None,
        weights: str | os.PathLike[str] | None = "imagenet",
        deformable_convolution: bool = False,
        head_width: int = 128,
        max_detections: int = 100,
        score_threshold: float = 0.01,
        iou_threshold: float = 0.5,
        voting_threshold: float | None = 0.7,
        class_thresholds: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        require_tensorflow_backend(self)
        super().__init__(**{"autocast": False, **kwargs})
        self.class_names = check_class_names(class_names)
        self.image_size = int_pair("image_size", image_size)
        self.anchor_sizes = check_anchor_sizes(anchor_sizes, self.image_size)
        self.head_width = integer("head_width", head_width, minimum=1)
        self.max_detections = integer("max_detections", max_detections, minimum=1)
        self.score_threshold = number_in("score_threshold", score_threshold, 0, 1)
        self.iou_threshold = number_in("iou_threshold", iou_threshold, 0, 1)
        if voting_threshold is not None:
            voting_threshold = number_in("voting_threshold", voting_threshold, 0, 1)
        self.voting_threshold = voting_threshold
        self.class_thresholds = check_class_thresholds(class_thresholds, len(self.class_names))
        self.training_images: TrainingImages | None = None

        if isinstance(backbone, _Stored):
            backbone = backbone.layer
        elif holds_model(weights):
            raise ValueError(
                f"`weights` is a detector, {weights}. Start from it with `for_dataset`."
            )
        elif backbone is None or isinstance(backbone, str):
            if backbone is None:
                backbone = default_backbone(weights, deformable_convolution)
            stages = 4 if max(map(math.prod, self.anchor_sizes)) > THIRD_STAGE_REACH**2 else 3
            with sublayers.dtype_policy(self.dtype_policy):
                backbone = make_backbone(
                    backbone, weights, stages=stages, deformable=deformable_convolution
                )
        elif not isinstance(backbone, keras.layers.Layer):
            raise TypeError(f"`backbone` must be a name or a Keras model, but it is {backbone!r}.")
        elif deformable_convolution or weights not in ("imagenet", None):
            raise ValueError(
                "`weights` and `deformable_convolution` apply to a backbone given by name, "
                f"but `backbone` is {backbone!r}."
            )
        else:
            backbone = other_backbones.adapt(backbone, self.image_size, self.anchor_sizes)
        self.backbone: keras.layers.Layer = backbone
        grids = [tuple(features.shape[1:3]) for features in self._features(self._blank(), False)]
        self._levels = plan_levels(self.image_size, grids, self.anchor_sizes)

    @classmethod
    def for_dataset(cls, dataset: "Dataset", **options: Any) -> Self:
        """Makes a detector with the dataset's classes, and input and anchor sizes that suit it.

        `options` go to the constructor. A size among them is kept. `weights` may also be a run's
        folder or a `.keras` file, to fine-tune that detector.
        """
        options.setdefault("max_detections", fit_max_detections(dataset))
        if holds_model(options.get("weights")):
            return cls._starting_from(options.pop("weights"), dataset.class_names, options)
        if options.get("image_size") is None:
            stated = other_backbones.input_size(options.get("backbone"))
            options["image_size"] = stated or fit_image_size(dataset)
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
        found = decode_heads(self._candidates(self._features(images, training=False)), self)
        return {name: rows[:batch] for name, rows in found.items()}

    def raw_heads(self, images: TensorLike) -> dict[str, tf.Tensor]:
        """Runs the network on what `detect` takes, and leaves decoding and suppression undone.

        Returns:
            The first three arguments of `decode_detections`, in float32: `"anchors"`
            `(batch, n, 4)` in pixels of `images`, which for an R-FCN are its proposals;
            `"deltas"` `(batch, n, 4)`; and `"logits"` `(batch, n, 1 + classes)`.
        """
        images, batch = self._never_empty(images)
        anchors, deltas, logits = self._candidates(self._features(images, training=False))
        anchors = tf.broadcast_to(anchors, sizes(deltas))
        return {"anchors": anchors[:batch], "deltas": deltas[:batch], "logits": logits[:batch]}

    def call(self, inputs: Any) -> dict[str, tf.Tensor]:
        return self.detect(inputs["images"] if isinstance(inputs, Mapping) else inputs)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As for any model, but a detector brings its own loss, and takes no metrics."""
        refuse_unused(
            "on a detector, which brings its own loss",
            loss=(loss, None),
            loss_weights=(loss_weights, None),
        )
        refuse_unused(
            "on a detector. For mAP, pass the callback `detops.training.MeanAveragePrecision` to "
            "`fit`, or call `detops.training.evaluate`",
            metrics=(metrics or None, None),
            weighted_metrics=(weighted_metrics or None, None),
        )
        super().compile(optimizer, None, None, None, None, *args, **kwargs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras's own export, to a SavedModel that needs our ops. `detops.export` does more."""
        if format != "tf_saved_model":
            raise ValueError(
                f"Keras's `model.export` cannot write a detector as {format!r}. {USE_OUR_EXPORT}"
            )
        images = tf.TensorSpec([None, *self.image_size, 3], name="images")
        super().export(filepath, format, verbose, input_signature or [images], **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # A stored model loads, even with a loss or metrics that had no effect.
        unused = dict.fromkeys(["loss", "loss_weights", "metrics", "weighted_metrics"])
        self.compile(**keras.saving.deserialize_keras_object(config | unused))
        self.optimizer.build(self.trainable_weights)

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
        images, boxes, labels = unpack(x, y, len(self.class_names))
        images, batch = self._never_empty(images)
        added = [0, tf.shape(images)[0] - batch]
        boxes = tf.pad(boxes, [added, [0, 1], [0, 0]])  # A batch may have no boxes at all.
        labels = tf.pad(labels, [added, [0, 1]], constant_values=-1)
        by_image = self._detection_loss(self._features(images, training), boxes, labels)
        loss = tf.reduce_sum(by_image[:batch])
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
            "training_images": self.training_images and self.training_images._asdict(),
            **sublayers.layer_settings(self),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        options = {"voting_threshold": None, **config}  # A model stored without it did not vote.
        backbone = keras.saving.deserialize_keras_object(options["backbone"], custom_objects)
        images = options.pop("training_images", None)
        model = sublayers.from_config(cls, options | {"backbone": _Stored(backbone)})
        if images:
            model.training_images = TrainingImages(
                **images | {"view_size": (*images["view_size"],)}
            )
        return model

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.OPTIONS and name in vars(self):
            if name in self.FIXED_OPTIONS:
                raise AttributeError(f"`{name}` decides a detector's layers, and cannot change.")
            if name == "class_names" and len(value) != len(self.class_names):
                raise ValueError(f"`class_names` must keep their number, but they are {value!r}.")
            # Keras keeps its compiled steps, which hold the old value.
            self.train_function = self.test_function = self.predict_function = None
        super().__setattr__(name, value)

    @classmethod
    def _starting_from(
        cls, path: str | os.PathLike[str], class_names: Sequence[str], options: dict[str, Any]
    ) -> Self:
        source = load_model(find_model(path))
        if type(source) is not cls:
            raise ValueError(f"{path} holds {type(source).__name__}, not {cls.__name__}.")
        chosen_if_none = ("backbone", "image_size", "anchor_sizes")
        options = {k: v for k, v in options.items() if v is not None or k not in chosen_if_none}
        for name in {"backbone", "deformable_convolution", *cls.FIXED_OPTIONS} & options.keys():
            if name != "image_size" and options[name] != getattr(source, name, None):
                raise ValueError(f"`{name}` is {options[name]!r}, but {path} decides it.")
        fresh = {"class_names": class_names, "class_thresholds": None}
        config = source.get_config() | fresh | {"dtype": keras.config.dtype_policy()} | options
        model = cls.from_config(config)
        sublayers.spread_dtype_policy(model, source.dtype_policy)
        copy_weights(
            source.weights, model.weights, source.class_names, class_names, model._class_weights()
        )
        return model

    def _class_weights(self) -> dict[int, int]:
        """Returns the `class_weights` of `copy_weights`."""
        raise NotImplementedError

    def _candidates(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the reference boxes, deltas and logits that `decode_detections` takes."""
        raise NotImplementedError

    def _detection_loss(self, maps: list[tf.Tensor], boxes: tf.Tensor, labels: tf.Tensor) -> Any:
        """Returns each image's share of the loss."""
        raise NotImplementedError

    def _never_empty(self, images: TensorLike) -> tuple[tf.Tensor, Any]:
        """Checks `images`, and returns at least one, with the number that there were."""
        images = coordinates("images", images, tf.float32)
        check_shapes(images=(images, "batch, {}, {}, 3".format(*self.image_size)))
        images, batch = at_least_one(tf.ensure_shape(images, [None, *self.image_size, 3]))
        fewest = fewest_fast_images()
        if fewest > (images.shape[0] or 1):
            images = tf.tile(images, [tf.where(batch > 1, 1, fewest), 1, 1, 1])
        return tf.ensure_shape(images, [None, *self.image_size, 3]), batch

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
        return tf.zeros((fewest_fast_images(), *self.image_size, 3))

    def _create_weights(self) -> None:
        """Ends a subclass's constructor, so that a detector can always be saved and loaded."""
        self._candidates(self._features(self._blank(), training=False))
        for layer in () if self.trainable else self.layers:
            layer.trainable = False
        track_variables(self)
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

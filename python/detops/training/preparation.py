"""What a run decides before its first step: its tiles, flips, epochs, model and validation."""

import dataclasses
import json
import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from detops.data import Dataset
from detops.data.fingerprints import fingerprints, split_fingerprints
from detops.data.mirroring import mirrored_classes
from detops.data.problems import printable
from detops.data.tiles import check_tile_size, too_large_for_tiles, with_large_objects, write_tiles
from detops.models import Detector
from detops.models.fitting import fit_tile_size
from detops.models.sublayers import dtype_policy
from detops.models.training_images import TrainingImages
from detops.training.evaluation import check_classes, without
from detops.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run with nothing left to decide."""

    model: Detector  # in the strategy
    copy: Detector  # outside it, as it would be loaded from a file
    recipe: Recipe
    originals: Dataset
    fingerprints: list[str]  # of the originals
    dataset: Dataset  # the originals, or their tiles
    validation: Dataset | None
    notes: list[str]  # the choices that a user should know of

    @property
    def epochs(self) -> int:
        return self.recipe.epochs_for(len(self.dataset.samples))

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.dataset.samples) / self.recipe.batch_size)


def prepare(
    make_model: Callable[[Dataset], Detector],
    originals: Dataset,
    validation: Dataset | None,
    recipe: Recipe,
    strategy: tf.distribute.Strategy,
    scratch: Path,
) -> Plan:
    """Takes the arguments of `train`, and a folder for tiles."""

    def make(dataset: Dataset) -> Detector:
        keras.utils.set_random_seed(recipe.seed % 2**32)
        with strategy.scope(), dtype_policy(recipe.precision or keras.config.dtype_policy()):
            model = make_model(dataset)
        if recipe.precision not in (None, actual := model.dtype_policy.name):
            raise ValueError(f"`precision` is {recipe.precision}, but the model is {actual}.")
        for images in filter(None, (dataset, validation)):
            check_classes(model, images)
        return model

    dataset, model, notes, also_whole = originals, make(originals), [], False
    earlier = model.training_images  # of a model that is fine-tuned
    if (tile_size := check_tile_size(recipe.tile_size)) is None:
        tile_size = fit_tile_size(originals, model.image_size) or False
        if earlier and earlier.tiled and not tile_size:
            notes.append("the model had learned from tiles, but these images are used whole")
    if tile_size:
        dataset = write_tiles(originals, tile_size, scratch)
        notes.append("the images were cut into tiles of {1}x{0}".format(*tile_size))
        if also_whole := too_large_for_tiles(originals, tile_size):
            samples = dataset.samples + with_large_objects(originals)
            dataset = dataclasses.replace(dataset, samples=samples)
            notes.append("they are also shown whole, for objects that no tile holds")
        model = make(dataset)

    own = fingerprints(originals)
    learned = split_fingerprints(earlier.fingerprints if earlier else "") | set(own)
    sizes = np.array([tile_size] if tile_size else [(x.height, x.width) for x in dataset.samples])
    height, width = map(int, np.median(sizes, axis=0))
    largest = int(sizes.prod(axis=1).max())
    model.training_images = TrainingImages(
        "".join(sorted(learned)), (height, width), largest, bool(tile_size), also_whole
    )
    unseen = _for_validation(validation, learned, notes)
    if recipe.patience and not unseen:
        raise ValueError(
            f"`patience` is {recipe.patience}, but no validation image is both labelled and unseen."
        )

    augmentation = recipe.augmentation
    if augmentation and augmentation.horizontal_flip is None:
        if pair := mirrored_classes(dataset):
            notes.append(printable("not flipping, as {} and {} mirror each other".format(*pair)))
        augmentation = dataclasses.replace(augmentation, horizontal_flip=pair is None)
    decided = dataclasses.replace(
        recipe,
        epochs=recipe.epochs_for(len(dataset.samples)),
        augmentation=augmentation,
        precision=model.dtype_policy.name,
        tile_size=tile_size,
    )
    return Plan(model, _as_if_saved(model), decided, originals, own, dataset, unseen, notes)


def _for_validation(images: Dataset | None, learned: set[str], notes: list[str]) -> Dataset | None:
    if images is None:
        return None
    unseen = without(images, learned)
    if shared := len(images.samples) - len(unseen.samples):
        notes.append(f"{shared} validation images are also trained on, and are not scored")
    if any((~(sample.crowd | sample.difficult)).any() for sample in unseen.samples):
        return unseen
    notes.append("there are no boxes to validate on, so no mAP will be shown")
    return None


def _as_if_saved(model: Detector) -> Detector:
    """Fails now where saving or loading would fail after the last epoch."""
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
        copy = keras.saving.deserialize_keras_object(config, {type(model).__name__: type(model)})
        copy.set_weights(model.get_weights())
    except Exception as error:  # Keras passes on whatever a layer raises.
        first: BaseException = error
        while first.__context__:
            first = first.__context__
        raise ValueError(
            f"The trained model could not be saved and loaded: {str(first).split('. ')[0][:300]}. "
            "Replace `Lambda` layers, and give your own layers `get_config` and "
            "`@keras.saving.register_keras_serializable()`."
        ) from error
    return copy

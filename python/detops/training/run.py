"""A training run, from a dataset to a saved detector."""

import contextlib
import dataclasses
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detops.data import Dataset, batches
from detops.data.pipeline import failure_in
from detops.models import Detector
from detops.training import cluster
from detops.training.evaluation import check_classes, evaluate
from detops.training.folder import Checkpoint, RunFolder
from detops.training.prediction import Predictor
from detops.training.progress import to_stderr
from detops.training.recipe import Recipe

SECONDS_BETWEEN_CHECKPOINTS = 120
VALIDATIONS = 4


def train(
    make_model: Callable[[Dataset], Detector],
    dataset: Dataset,
    out: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    validation: Dataset | None = None,
    overwrite: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    report: Callable[[str], None] = to_stderr,
) -> Detector:
    """Trains a detector and saves it as `out/model.keras`. Called again, it resumes.

    Args:
        make_model: Makes the untrained model from `dataset`, such as `SSD.for_dataset`. It is
            called in the strategy's scope, after Keras's random seed has been set.
        dataset: The images to learn from.
        out: The run's folder. Of several workers, only the chief uses it.
        recipe: The settings; None takes the defaults.
        validation: Images to report mAP on, four times in the run. They never affect the model.
        overwrite: Replace a finished model, or an unfinished run with other settings.
        strategy: None takes the workers in `TF_CONFIG` if it is set, or else all GPUs.
        report: Receives each line of progress.

    Returns:
        The trained model, outside any strategy and not compiled.
    """
    folder = RunFolder(out, overwrite)
    folder.check()
    if not dataset.samples:
        raise ValueError("`dataset` has no images to train on.")
    for images in filter(None, (dataset, validation)):
        images.require_pictures(quick=True)

    run = _Run(make_model, dataset, recipe or Recipe(), strategy or cluster.default_strategy())
    for images in filter(None, (dataset, validation)):
        check_classes(run.model, images)
    with folder.claimed() if run.chief else contextlib.nullcontext():
        try:
            return run.complete(folder, validation, report)
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise ConnectionError(
                f"A worker was lost; start all again to resume. ({error.message.splitlines()[0]})"
            ) from error


class _Run:
    def __init__(
        self,
        make_model: Callable[[Dataset], Detector],
        dataset: Dataset,
        recipe: Recipe,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.dataset, self.recipe, self.strategy = dataset, recipe, strategy
        self.chief = cluster.is_chief(strategy)
        self.epochs = recipe.epochs_for(len(dataset.samples))
        self.steps_per_epoch = math.ceil(len(dataset.samples) / recipe.batch_size)
        self.history: list[dict[str, float]] = []

        keras.utils.set_random_seed(recipe.seed % 2**32)
        with strategy.scope():
            self.model = make_model(dataset)
            optimizer = recipe.optimizer(self.epochs * self.steps_per_epoch)
            self.model.compile(optimizer, jit_compile=False)
            self.model.optimizer.build(self.model.trainable_weights)
        self.variables = [*self.model.weights, *self.model.optimizer.variables]
        self.settings = self._settings()
        self.predictor = Predictor(self.model)
        self.step = cluster.spread(strategy, self.model.train_step, self._batches(0).element_spec)

    def complete(
        self, folder: RunFolder, validation: Dataset | None, report: Callable[[str], None]
    ) -> Detector:
        height, width = self.model.image_size
        report(
            f"training {type(self.model).__name__} on {len(self.dataset.samples)} images at "
            f"{width}x{height}: {self.epochs} epochs of {self.steps_per_epoch} steps"
        )
        first_epoch, steps_done = divmod(self._resume(folder), self.steps_per_epoch)
        if first_epoch or steps_done:
            report(f"resuming after {first_epoch} epochs and {steps_done} steps")

        for epoch in range(first_epoch + 1, self.epochs + 1):
            started = time.monotonic()
            entry = {"epoch": epoch, "loss": self._train_epoch(epoch, steps_done, folder, report)}
            steps_done, seconds = 0, time.monotonic() - started
            line = f"epoch {epoch}/{self.epochs}  loss {entry['loss']:.3f}  {seconds:.0f} s"
            if validation is not None and self.chief and self._validates_after(epoch):
                scores = evaluate(self.predictor, validation)
                if scores["map"] is not None:
                    entry |= {"val_map50": scores["map50"], "val_map": scores["map"]}
                    line += "  validation mAP@0.5 {map50:.3f}  mAP {map:.3f}".format(**scores)
            self.history.append(entry)
            self._save(folder)
            report(line)

        # A copy leaves the optimizer and the strategy behind.
        trained = type(self.model).from_config(self.model.get_config())
        trained.set_weights(self.model.get_weights())
        if self.chief:
            folder.finish(trained, self.settings, self.history)
        # A worker that left now would take the others down.
        cluster.from_chief(self.strategy, [np.zeros(1)])
        return trained

    def _train_epoch(
        self, epoch: int, steps_done: int, folder: RunFolder, report: Callable[[str], None]
    ) -> float:
        """Returns the mean loss."""
        self.model.reset_metrics()
        saved = time.monotonic()
        remaining = self._each(self._batches(epoch).skip(steps_done), folder)
        for step, batch in enumerate(remaining, steps_done + 1):
            loss = float(self.step(batch))
            if not math.isfinite(loss):
                raise ValueError(
                    f"The loss became {loss} in epoch {epoch}. Start again with a learning rate "
                    f"below {self.recipe.learning_rate}."
                )
            overdue = time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS
            if overdue and step < self.steps_per_epoch:
                self._save(folder)
                saved = time.monotonic()
                place = f"epoch {epoch}/{self.epochs}  step {step}/{self.steps_per_epoch}"
                report(f"{place}  loss {loss:.3f}")
        return loss

    def _each(self, batches: tf.data.Dataset, folder: RunFolder) -> Iterator[Any]:
        """If a batch cannot be made, this saves the run and raises a ValueError of one line."""
        try:
            yield from batches
            return
        except tf.errors.OpError as error:
            message = failure_in(error)
        self._save(folder)
        raise ValueError(f"{message}. Mend it, and run the same command to resume.")

    def _batches(self, epoch: int) -> tf.data.Dataset:
        return batches(
            self.dataset,
            self.model.image_size,
            self.recipe.batch_size,
            augment=self.recipe.augmentation or False,
            shuffle=True,
            seed=int(np.random.SeedSequence([self.recipe.seed, epoch]).generate_state(1)[0]),
        )

    def _validates_after(self, epoch: int) -> bool:
        return epoch * VALIDATIONS // self.epochs > (epoch - 1) * VALIDATIONS // self.epochs

    def _resume(self, folder: RunFolder) -> int:
        """Gives every worker the chief's state, and returns the number of steps behind it."""
        checkpoint = folder.load_checkpoint(self.settings) if self.chief else None
        values, self.history = checkpoint or self._checkpoint()
        values = cluster.from_chief(self.strategy, values)
        for variable, value in zip(self.variables, values, strict=True):
            variable.assign(value)
        return int(self.model.optimizer.iterations.numpy())

    def _save(self, folder: RunFolder) -> None:
        if self.chief:
            folder.save_checkpoint(self.settings, self._checkpoint())

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint([np.asarray(v.numpy()) for v in self.variables], self.history)

    def _settings(self) -> dict[str, Any]:
        """What must not change between a run's start and its resumption."""
        samples = (
            (sample.path.name, sample.boxes.tolist(), sample.labels.tolist())
            for sample in self.dataset.samples
        )
        layout = ((tuple(weight.shape), weight.trainable) for weight in self.model.weights)
        return {
            "model": type(self.model).__name__,
            "dataset": f"{len(self.dataset.samples)} images ({_digest(samples)})",
            **dataclasses.asdict(dataclasses.replace(self.recipe, epochs=self.epochs)),
            **{name: getattr(self.model, name) for name in self.model.OPTIONS},
            "weights": f"{self.model.count_params():,} numbers ({_digest(layout)})",
        }


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:12]

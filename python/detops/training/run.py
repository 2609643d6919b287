"""A training run, from a dataset to a saved detector."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from detops.data import Dataset, batches
from detops.data.pipeline import failure_in
from detops.data.problems import printable
from detops.models import Detector
from detops.training import cluster, identity, results
from detops.training.checkpoint import Checkpoint
from detops.training.evaluation import means
from detops.training.folder import BEST, LOGS, START_AGAIN, RunFolder
from detops.training.prediction import Predictor
from detops.training.preparation import Plan, prepare
from detops.training.progress import to_stderr
from detops.training.recipe import Recipe
from detops.training.results import Outcome
from detops.training.tensorboard import Logs
from detops.training.variables import named_variables

SECONDS_BETWEEN_CHECKPOINTS = 120

_SETTING_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)


def train(
    make_model: Callable[[Dataset], Detector],
    dataset: Dataset,
    out: str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    validation: Dataset | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    strategy: tf.distribute.Strategy | None = None,
    report: Callable[[str], None] = to_stderr,
) -> Detector:
    """Trains a detector and saves it as `out/model.keras`. Called again, it resumes.

    Args:
        make_model: Makes the untrained model from `dataset` or its tiles, as `SSD.for_dataset`
            does. It is called in the strategy's scope, after Keras's random seed has been set.
        dataset: The images to learn from.
        out: The run's folder. Of several workers, only the chief uses it.
        recipe: The settings; None takes the defaults.
        validation: Images to score after each epoch, but for any that are also in `dataset`.
            They choose `best.keras` and the classes' thresholds.
        callbacks: Keras's, but for those that set the learning rate. Their logs have `loss`, and
            after an epoch `val_map`, `val_map50` and `val_map75`. Only the chief calls them.
        overwrite: Start again, and replace the folder's finished or unfinished run.
        strategy: None takes the workers in `TF_CONFIG` if it is set, or else all GPUs.
        report: Receives each line of progress.

    Returns:
        The last epoch's model, outside any strategy and not compiled.
    """
    folder, recipe = RunFolder(out, overwrite), recipe or Recipe()
    folder.check()
    for callback in callbacks:
        if isinstance(callback, _SETTING_THE_RATE):
            name = type(callback).__name__
            raise ValueError(f"`callbacks` has a {name}, but `recipe` schedules the learning rate.")
    if not dataset.samples:
        raise ValueError("`dataset` has no images to train on.")
    for images in filter(None, (dataset, validation)):
        images.require_pictures(quick=True)

    strategy = strategy or cluster.default_strategy()
    chief = cluster.is_chief(strategy)
    try:
        with tempfile.TemporaryDirectory(prefix="detops-") as scratch:
            earlier = folder.load_checkpoint() if chief else None
            in_format_1 = earlier.settings if earlier and earlier.format == 1 else None
            if settings := cluster.json_from_chief(strategy, in_format_1):
                recipe = identity.with_earlier_defaults(recipe, settings)
                make_model = identity.with_earlier_backbone(make_model)
            plan = prepare(make_model, dataset, validation, recipe, strategy, Path(scratch))
            with folder.claimed() if chief else contextlib.nullcontext():
                run = _Run(plan, strategy, folder, callbacks if chief else (), report)
                run.resume(earlier)
                return run.complete()
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise ConnectionError(
            f"A worker was lost; start all again to resume. ({error.message.splitlines()[0]})"
        ) from error


class _Run:
    def __init__(
        self,
        plan: Plan,
        strategy: tf.distribute.Strategy,
        folder: RunFolder,
        callbacks: Sequence[keras.callbacks.Callback],
        report: Callable[[str], None],
    ) -> None:
        self.plan, self.strategy, self.folder, self.report = plan, strategy, folder, report
        self.model, self.chief = plan.model, cluster.is_chief(strategy)
        with strategy.scope():
            optimizer = plan.recipe.optimizer(plan.epochs * plan.steps_per_epoch)
            self.model.compile(optimizer, jit_compile=False)
            self.model.optimizer.build(self.model.trainable_weights)
        self.variables = named_variables(self.model)
        name_of = {id(variable): name for name, variable in self.variables.items()}
        self.weight_names = [name_of[id(weight)] for weight in self.model.weights]
        self.state = Checkpoint(identity.settings_of(plan), list(plan.fingerprints))
        self.step = cluster.spread(strategy, self.model.train_step, self._batches(0).element_spec)
        self.predictor = Predictor(plan.copy)
        self.latest: Outcome | None = None
        self.callbacks = keras.callbacks.CallbackList(
            list(callbacks),
            model=self.model,
            epochs=plan.epochs,
            steps=plan.steps_per_epoch,
            verbose=0,
        )

    def resume(self, earlier: Checkpoint | None) -> None:
        """Takes up a checkpoint if there is one, and gives every worker the chief's state."""
        state, values = self.state, self._values()
        if earlier:
            if other := identity.difference(earlier, state, self.plan.originals):
                raise ValueError(
                    printable(f"{self.folder.path} holds an unfinished run with {other}. ")
                    + f"Repeat its settings to resume it, {START_AGAIN}."
                )
            state.steps, state.history, state.best = earlier.steps, earlier.history, earlier.best
            values |= earlier.values if earlier.format > 1 else self._by_name(earlier.values)
            if earlier.format == 1:
                state.steps = int(values["optimizer/iteration"])
        shared = cluster.from_chief(self.strategy, [values[name] for name in self.variables])
        for variable, value in zip(self.variables.values(), shared, strict=True):
            variable.assign(value)
        progress = cluster.json_from_chief(self.strategy, (state.steps, state.history))
        state.steps, state.history = progress

    def complete(self) -> Detector:
        plan, state = self.plan, self.state
        height, width = self.model.image_size
        self.report(
            f"training {type(self.model).__name__} on {len(plan.dataset.samples)} images at "
            f"{width}x{height}: {plan.epochs} epochs of {plan.steps_per_epoch} steps"
        )
        for note in plan.notes:
            self.report(note)
        if state.steps:
            done = divmod(state.steps, plan.steps_per_epoch)
            self.report("resuming after {} epochs and {} steps".format(*done))

        logs = Logs(self.folder.path / LOGS, resumed=state.steps > 0)
        self.model.stop_training = False
        self.callbacks.on_train_begin()
        while len(state.history) < plan.epochs and not self._should_stop():
            self._run_epoch(len(state.history) + 1, logs)
        self.callbacks.on_train_end(_figures(state.history[-1]) if state.history else {})

        plan.copy.set_weights(self.model.get_weights())
        if self.chief:
            self._finish()
        # A worker that left now would take the others down.
        cluster.from_chief(self.strategy, [np.zeros(1)])
        return plan.copy

    def _run_epoch(self, epoch: int, logs: Logs) -> None:
        plan, state = self.plan, self.state
        started, steps = time.monotonic(), state.steps
        self.callbacks.on_epoch_begin(epoch - 1)
        figures = {"loss": self._train_steps(epoch)}
        line = f"epoch {epoch}/{plan.epochs}  loss {figures['loss']:.3f}"
        if plan.validation and self.chief:
            self.latest = Outcome.of(self.model.get_weights(), self.predictor, plan.validation)
            scores = means(self.latest.curves.values())
            figures |= {f"val_{name}": score or 0.0 for name, score in scores.items()}
            line += "  validation mAP@0.5 {val_map50:.3f}  mAP {val_map:.3f}".format(**figures)
        state.steps = epoch * plan.steps_per_epoch  # even if a callback ended the epoch early
        state.history.append({"epoch": epoch, **figures})
        if self.latest and self._best_epoch() == epoch:
            state.best = dict(zip(self.weight_names, self.latest.weights, strict=True))
        self._save()
        if self.chief:
            logs.write(epoch, figures)
        seconds = time.monotonic() - started
        steps_left = plan.epochs * plan.steps_per_epoch - state.steps
        left = tqdm.format_interval(steps_left * seconds / max(state.steps - steps, 1))
        self.report(f"{line}  {seconds:.0f} s, {left} left")
        self.callbacks.on_epoch_end(epoch - 1, figures)

    def _train_steps(self, epoch: int) -> float:
        """Takes the steps that are left of an epoch, and returns their mean loss."""
        plan, state = self.plan, self.state
        self.model.reset_metrics()
        saved, done = time.monotonic(), state.steps - (epoch - 1) * plan.steps_per_epoch
        for step, batch in enumerate(self._each(self._batches(epoch).skip(done)), done + 1):
            self.callbacks.on_train_batch_begin(step - 1)
            loss = float(self.step(batch))
            if not math.isfinite(loss):
                raise ValueError(
                    f"The loss became {loss} in epoch {epoch}. Start again with a learning rate "
                    f"below {plan.recipe.learning_rate}."
                )
            state.steps += 1
            self.callbacks.on_train_batch_end(step - 1, {"loss": loss})
            if self.model.stop_training and not cluster.has_workers(self.strategy):
                break
            overdue = time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS
            if overdue and step < plan.steps_per_epoch:
                self._save()
                saved = time.monotonic()
                place = f"epoch {epoch}/{plan.epochs}  step {step}/{plan.steps_per_epoch}"
                self.report(f"{place}  loss {loss:.3f}")
        return loss

    def _should_stop(self) -> bool:
        patience, best = self.plan.recipe.patience, self._best_epoch()
        stalled = bool(patience and best and len(self.state.history) - best >= patience)
        if stalled:
            self.report(f"stopping, as the validation mAP has not risen since epoch {best}")
        return cluster.json_from_chief(self.strategy, stalled or self.model.stop_training)

    def _best_epoch(self) -> int:
        """The first with the highest validation mAP, or 0."""
        # Format 1 has no `val_map75`, and kept no weights for its scores.
        scored = [entry for entry in self.state.history if "val_map75" in entry]
        return int(max(scored, key=lambda entry: entry["val_map"])["epoch"]) if scored else 0

    def _finish(self) -> None:
        images = results.judged_images(self.plan)

        def outcome(weights: list[np.ndarray]) -> Outcome:
            if self.latest and all(map(np.array_equal, weights, self.latest.weights)):
                return self.latest
            return Outcome.of(weights, self.predictor, images)

        last, best = outcome(self.model.get_weights()), None
        if self.state.best:
            best = outcome([self.state.best[name] for name in self.weight_names])
        self.folder.finish(results.writers(self.plan, self.state, last, best))
        if best:
            self.report(f"the best epoch was {self._best_epoch()}: {self.folder.path / BEST}")

    def _each(self, batches: tf.data.Dataset) -> Iterator[Any]:
        """If a batch cannot be made, this saves the run and raises a ValueError of one line."""
        try:
            yield from batches
            return
        except tf.errors.OpError as error:
            message = failure_in(error)
        for index, sample in enumerate(self.plan.originals.samples):
            if message.startswith(printable(f"{sample.path}: ")):
                self.state.images[index] = ""  # The mended file will differ.
        self._save()
        raise ValueError(f"{message}. Mend it, and run again without --overwrite to resume.")

    def _batches(self, epoch: int) -> tf.data.Dataset:
        recipe = self.plan.recipe
        return batches(
            self.plan.dataset,
            self.model.image_size,
            recipe.batch_size,
            augment=recipe.augmentation or False,
            shuffle=True,
            seed=int(np.random.SeedSequence([recipe.seed, epoch]).generate_state(1)[0]),
        )

    def _values(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}

    def _by_name(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Format 1 lists the model's weights, then the optimizer's variables."""
        names = [*self.weight_names, *(x for x in self.variables if x.startswith("optimizer/"))]
        return dict(zip(names, values.values(), strict=True))

    def _save(self) -> None:
        if self.chief:
            self.state.values = self._values()
            self.folder.save_checkpoint(self.state)


def _figures(entry: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in entry.items() if name != "epoch"}

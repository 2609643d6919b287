"""What shapes a run, and so must not change between its start and its resumption."""

import contextvars
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from detops.data import Dataset
from detops.data.fingerprints import fingerprints
from detops.models import Detector
from detops.models.pretrained import DEFAULT_BACKBONE
from detops.training.checkpoint import Checkpoint, to_json
from detops.training.preparation import Plan
from detops.training.recipe import Recipe

# Random weights of one seed differ in their last bits from one processor to another.
_ROUNDING = 1e-5


def settings_of(plan: Plan) -> dict[str, Any]:
    model, validation = plan.model, plan.validation
    layout = ((tuple(weight.shape), weight.trainable) for weight in model.weights)
    settings = {
        "model": type(model).__name__,
        "dataset": _described(plan.originals),
        "validation": validation and _described(validation, fingerprints(validation)),
        **dataclasses.asdict(plan.recipe),
        **{name: getattr(model, name) for name in model.OPTIONS},
        "weights": f"{model.count_params():,} numbers ({_digest(layout)})",
        "initial_weights": _checksums(model.get_weights()),
    }
    return json.loads(to_json(settings))


def difference(earlier: Checkpoint, now: Checkpoint, dataset: Dataset) -> str | None:
    """Says what the earlier run had that this one has not."""
    settings = now.settings if earlier.format > 1 else _in_format_1(now.settings, dataset)
    for name, was in earlier.settings.items():
        value = settings.get(name, was)
        if name == "initial_weights":
            if not np.allclose(was, value, rtol=0, atol=_ROUNDING):
                return "other initial weights"
        elif was != (_restricted(value, was) if isinstance(was, dict) else value):
            return f"{name} = {was}, not {value}"
    for sample, was, value in zip(dataset.samples, earlier.images, now.images, strict=False):
        if was not in (value, ""):
            return f"another image in the place of {sample.path}"
    return None


def with_earlier_defaults(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    """Where `recipe` has a default, a run in format 1 keeps the one that it started with."""

    def kept(given: Any, stored: dict[str, Any]) -> Any:
        defaults = vars(type(given)())
        unset = {name for name, value in vars(given).items() if value == defaults[name]}
        return dataclasses.replace(given, **{name: stored[name] for name in unset & stored.keys()})

    stored = {**settings, "tile_size": False}
    if (augmentation := stored.pop("augmentation")) and recipe.augmentation:
        recipe = dataclasses.replace(recipe, augmentation=kept(recipe.augmentation, augmentation))
    return kept(recipe, stored)


def with_earlier_backbone(
    make_model: Callable[[Dataset], Detector],
) -> Callable[[Dataset], Detector]:
    """Format 1's default backbone was ResNet-18."""
    context = contextvars.copy_context()
    context.run(DEFAULT_BACKBONE.set, "resnet18")
    return lambda dataset: context.run(make_model, dataset)


def _in_format_1(settings: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    samples = ((x.path.name, x.boxes.tolist(), x.labels.tolist()) for x in dataset.samples)
    # These follow the dataset now, and decide no weight's shape.
    fitted = ("max_detections", "num_proposals", "hard_examples")
    return {name: value for name, value in settings.items() if name not in fitted} | {
        "dataset": f"{len(dataset.samples)} pictures ({_digest(samples)})"
    }


def _restricted(value: Any, keys: Iterable[str]) -> Any:
    return value and {key: value.get(key) for key in keys}


def _described(dataset: Dataset, more: Iterable[str] = ()) -> str:
    labels = ((x.boxes.tolist(), x.labels.tolist(), x.crowd.tolist()) for x in dataset.samples)
    return f"{len(dataset.samples)} images ({_digest([*more, *map(ascii, labels)])})"


def _checksums(weights: list[np.ndarray]) -> list[float]:
    """Sums that rounding hardly moves, as it would a digest."""
    values = np.concatenate([np.ravel(weight) for weight in weights], dtype=float)
    return [values[start::4].sum() / (np.linalg.norm(values) or 1) for start in range(4)]


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:12]

"""The files that a finished run leaves."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from detops.data import Dataset
from detops.models import Detector
from detops.models.files import MODEL
from detops.training import folder, plots
from detops.training.average_precision import Curve
from detops.training.checkpoint import Checkpoint, to_json
from detops.training.evaluation import best_thresholds, curves_of, detect_in
from detops.training.found import Found
from detops.training.prediction import Predictor
from detops.training.preparation import Plan

# Without validation, so many training images give the thresholds and the plots.
MOST_TRAINING_IMAGES = 100


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Some weights, and what the model finds with them."""

    weights: Sequence[np.ndarray]
    detections: list[Found]
    curves: dict[int, Curve]

    @classmethod
    def of(cls, weights: Sequence[np.ndarray], predictor: Predictor, images: Dataset) -> "Outcome":
        predictor.model.set_weights(weights)
        detections = list(detect_in(predictor, images))
        return cls(weights, detections, curves_of(detections, images))

    def thresholds(self, model: Detector) -> tuple[float, ...]:
        return best_thresholds(self.curves, len(model.class_names))


def judged_images(plan: Plan) -> Dataset:
    samples = plan.originals.samples
    some = samples[:: -(-len(samples) // MOST_TRAINING_IMAGES)]
    return plan.validation or dataclasses.replace(plan.originals, samples=some)


def writers(
    plan: Plan, state: Checkpoint, last: Outcome, best: Outcome | None
) -> dict[str, Callable[[Path], object]]:
    """Returns what `RunFolder.finish` takes. The plots show the last model."""
    model, images = plan.copy, judged_images(plan)
    title = f"{len(images.samples)} {'validation' if plan.validation else 'training'} images"
    shown = [found.above(last.thresholds(model)) for found in last.detections]
    history = to_json({"settings": state.settings, "epochs": state.history}, indent=1)

    def save(outcome: Outcome, path: Path) -> None:
        model.set_weights(outcome.weights)
        model.class_thresholds = outcome.thresholds(model)
        model.save(path)

    return {
        folder.HISTORY: lambda path: path.write_text(history),
        folder.CURVES: plots.learning_curves(state.history).savefig,
        folder.PRECISION_RECALL: plots.precision_recall(last.curves, images, title).savefig,
        folder.CONFUSION: plots.confusion_matrix(shown, images, title).savefig,
        folder.PREDICTIONS: lambda path: plots.predictions(shown, images).save(path, quality=90),
        **({folder.BEST: lambda path: save(best, path)} if best else {}),
        MODEL: lambda path: save(last, path),
    }

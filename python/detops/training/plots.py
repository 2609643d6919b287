"""The pictures that a run leaves: its curves, and how its model does on some images."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from detops.data import Dataset
from detops.data.drawing import legible
from detops.data.overview import contact_sheet
from detops.training.average_precision import RECALLS, Curve, Truth, overlapping
from detops.training.found import Found

MOST_CLASSES, MOST_IMAGES = 20, 16
BACKGROUND = -1


def learning_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    loss, scores = figure.subplots(1, 2)
    loss.plot([x["epoch"] for x in history], [x["loss"] for x in history], marker=".")
    validated = [entry for entry in history if "val_map" in entry]
    for key, name in {"val_map50": "mAP@0.5", "val_map": "mAP@[.5:.95]"}.items():
        epochs, values = ([entry[x] for entry in validated] for x in ("epoch", key))
        scores.plot(epochs, values, marker=".", label=name)
    scores.legend()
    loss.set(title="Training loss", xlabel="epoch")
    scores.set(title="Validation" if validated else "No validation", xlabel="epoch", ylim=(0, 1))
    for axes in (loss, scores):
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
    return figure


def precision_recall(curves: Mapping[int, Curve], dataset: Dataset, images: str) -> Figure:
    """A dot marks each class's threshold."""
    figure = Figure((8, 5), layout="constrained")
    axes, names = figure.subplots(), []
    lines: list[Line2D] = []
    for label, name in _commonest(dataset).items():
        if curve := curves.get(label):
            lines += axes.plot(RECALLS, curve.precisions[0], "-" if len(lines) < 10 else "--")
            axes.plot(curve.recall, curve.precision, "o", color=lines[-1].get_color())
            names.append(f"{name}  {curve.precisions[0].mean():.3f}")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.set_title(f"At an IoU of 0.5, on {images}")
    for text in figure.legend(lines, names, loc="outside right upper", title="AP").get_texts():
        text.set_parse_math(False)
    return figure


def confusion_matrix(detections: Sequence[Found], dataset: Dataset, images: str) -> Figure:
    shown = _commonest(dataset) | {BACKGROUND: "nothing"}
    pairs = confusions(detections, dataset)
    counts = np.array([[pairs[true, found] for found in shown] for true in shown])
    side = 3.5 + 0.4 * len(shown)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    for row, col in zip(*np.nonzero(counts), strict=True):
        color = "white" if shares[row, col] > 0.6 else "black"
        axes.text(col, row, counts[row, col], ha="center", va="center", color=color)
    axes.set_xticks(range(len(shown)), shown.values(), rotation=90, parse_math=False)
    axes.set_yticks(range(len(shown)), shown.values(), parse_math=False)
    axes.set(title=f"On {images}", xlabel="found as", ylabel="labelled as")
    return figure


def confusions(detections: Sequence[Found], dataset: Dataset) -> Counter[tuple[int, int]]:
    """Counts pairs (true label, found label). Boxes of any classes pair up, the best fit first."""
    pairs: Counter[tuple[int, int]] = Counter()
    for sample, found in zip(dataset.samples, detections, strict=True):
        truth = Truth(sample.boxes, sample.labels, sample.crowd, sample.difficult)
        optional = sample.crowd | sample.difficult
        alarms, misses = np.ones(len(found.labels), bool), ~optional
        for row, col, _ in sorted(overlapping(truth, found), key=lambda pair: -pair[2]):
            if alarms[row] and misses[col]:
                pairs[int(truth.labels[col]), int(found.labels[row])] += 1
                alarms[row] = misses[col] = False
            alarms[row] &= not optional[col]
        pairs.update((label, BACKGROUND) for label in truth.labels[misses].tolist())
        pairs.update((BACKGROUND, label) for label in found.labels[alarms].tolist())
    return pairs


def predictions(detections: Sequence[Found], dataset: Dataset) -> Image.Image:
    samples = []
    for index in sorted(set(np.linspace(0, len(detections) - 1, MOST_IMAGES).astype(int))):
        boxes, _, labels = detections[index]
        unset = np.zeros(len(labels), bool)
        samples.append(
            dataclasses.replace(dataset.samples[index], boxes=boxes, labels=labels, crowd=unset)
        )
    return contact_sheet(dataclasses.replace(dataset, samples=tuple(samples)))


def _commonest(dataset: Dataset) -> dict[int, str]:
    counts = Counter(dict(enumerate(dataset.class_counts().values())))
    labels = sorted(label for label, _ in counts.most_common(MOST_CLASSES))
    return {label: legible(dataset.class_names[label])[:30] for label in labels}

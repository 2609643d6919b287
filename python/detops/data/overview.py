"""A dataset at a glance: a contact sheet of its images, and a chart of its boxes."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from PIL import Image, ImageDraw

from detops._files import OwnFiles
from detops.data.dataset import Dataset, Sample
from detops.data.drawing import class_color, draw_boxes, font_of_size, legible
from detops.data.images import load_picture
from detops.data.problems import FileError

CONTACT_SHEET, CHART = "detops-contact-sheet.jpg", "detops-chart.png"

_MOST_IMAGES, _MOST_BARS = 36, 40
_CELL, _CAPTION, _MARGIN = 320, 18, 4  # in pixels


def write_overview(dataset: Dataset, folder: Path) -> list[Path]:
    """Returns the files that it wrote."""
    files = OwnFiles(folder)
    with files.writing(CONTACT_SHEET) as draft:
        contact_sheet(dataset).save(draft, quality=90)
    with files.writing(CHART) as draft:
        chart(dataset).savefig(draft, dpi=110)
    return [folder / CONTACT_SHEET, folder / CHART]


def contact_sheet(dataset: Dataset) -> Image.Image:
    samples = _representatives(dataset)
    top = os.path.commonpath([sample.path.absolute().parent for sample in samples] or [Path.cwd()])
    columns = math.ceil(math.sqrt(len(samples))) or 1
    across, down = _CELL + _MARGIN, _CELL + _CAPTION + _MARGIN
    sheet = Image.new(
        "RGB", (columns * across, math.ceil(len(samples) / columns or 1) * down), "white"
    )
    for index, sample in enumerate(samples):
        x, y = index % columns * across, index // columns * down
        sheet.paste(_thumbnail(sample, dataset.class_names), (x, y + _CAPTION))
        name = legible(os.path.relpath(sample.path, top))
        ImageDraw.Draw(sheet).text((x, y + 3), name[-44:], "black", font_of_size(12))
    return sheet


def chart(dataset: Dataset) -> Figure:
    counts = list(dataset.class_counts().values())
    by_count = sorted(range(len(counts)), key=lambda label: -counts[label])
    shown, title = by_count, "Boxes of each class"
    if len(by_count) > _MOST_BARS:
        shown = by_count[: _MOST_BARS // 2] + by_count[-_MOST_BARS // 2 :]
        title = f"Boxes of the {_MOST_BARS // 2} commonest and rarest of {len(counts)} classes"
    figure = Figure((12, max(5, 0.2 * len(shown))), layout="constrained")
    bars, sizes = figure.subplots(1, 2)

    colors = [np.divide(class_color(label), 255) for label in shown]
    bars.bar_label(
        bars.barh(range(len(shown)), [counts[x] for x in shown], color=colors), padding=2
    )
    names = [legible(dataset.class_names[label])[:40] for label in shown]
    bars.set_yticks(range(len(shown)), names, parse_math=False)
    bars.invert_yaxis()
    bars.margins(x=0.12)
    bars.locator_params("x", integer=True)
    bars.set_title(title)

    boxes = np.concatenate([np.zeros((0, 4)), *(sample.boxes for sample in dataset.samples)])
    if len(boxes):
        sides = boxes[:, 2:] - boxes[:, :2]
        edges = np.geomspace(sides.min() / 1.5, sides.max() * 1.5, 41)
        *_, mesh = sizes.hist2d(*sides.T, bins=(edges, edges), cmin=1)
        figure.colorbar(mesh, label="boxes")
        sizes.set(xscale="log", yscale="log")
        for axis in (sizes.xaxis, sizes.yaxis):
            axis.set_major_formatter(LogFormatter())
            axis.set_minor_formatter(LogFormatter())
    sizes.set(title="Box sizes", xlabel="width in pixels", ylabel="height in pixels")
    return figure


def _representatives(dataset: Dataset) -> list[Sample]:
    """An image for each of the rarest classes, and others from all over the dataset."""
    samples, counts = dataset.samples, list(dataset.class_counts().values())
    first = {x: n for n in reversed(range(len(samples))) for x in samples[n].labels.tolist()}
    rarest = [first[label] for label in sorted(first, key=counts.__getitem__)][: _MOST_IMAGES // 2]
    chosen, count = dict.fromkeys(rarest), min(len(samples), _MOST_IMAGES)
    for spread in (count - len(chosen), count):
        chosen |= dict.fromkeys(
            np.linspace(0, len(samples) - 1, spread).round().astype(int).tolist()
        )
    return [samples[index] for index in sorted(list(chosen)[:count])]


def _thumbnail(sample: Sample, class_names: Sequence[str]) -> Image.Image:
    """An image that cannot be read is grey."""
    scale = _CELL / max(sample.width, sample.height)
    size = max(round(sample.width * scale), 1), max(round(sample.height * scale), 1)
    try:
        image = Image.fromarray(load_picture(sample.path, at_least=size[::-1])).resize(size)
    except FileError:
        image = Image.new("RGB", size, "grey")
    labels = sample.labels.tolist()
    captions = [
        class_names[x] + " (crowd)" * bool(crowd)
        for x, crowd in zip(labels, sample.crowd, strict=True)
    ]
    draw_boxes(image, (sample.boxes * scale).tolist(), labels, captions)
    return image

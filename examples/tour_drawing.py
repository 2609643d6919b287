"""The tour's image."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from tour_labels import Objects

COLOURS = ["#22d3ee", "#fde047", "#f472b6"]
PAPER, INK, FAINT = "#14161c", "#f4f4f5", "#a1a1aa"
FOOTNOTE = (
    "A small model fitted to this one photo. The labels are not real objects, "
    "but patches of colour that k-means found."
)


def draw(photo: np.ndarray, objects: Objects, results: dict, losses: list[float]) -> Figure:
    """Draws six panels from one image's inputs and outputs."""
    figure, (anchors, pooled, bins, loss, coarse, refined) = _sheet(*photo.shape[:2])
    figure.supxlabel(FOOTNOTE, y=0.015, color=FAINT, fontsize=11)
    # The first region of each object.
    _, regions = np.unique(results["matches"], return_index=True)
    rois = results["rois"][regions]

    caption = "labels (bold), matched anchors, mined negatives (x)"
    _photo(anchors, photo, 0.6, "MultiBoxTarget", caption)
    _anchors(anchors, results["anchors"], results["anchor_labels"], objects.boxes)
    _photo(pooled, photo, 0.4, "ROIPooling", "regions of the photo, max-pooled to 12 by 12")
    _pooled(pooled, rois, results["pooled"][regions])
    _photo(
        bins, photo, 0.6, "DeformablePSROIPooling", "one region's bins, moved by learned offsets"
    )
    widest = np.argmax(np.min(rois[:, 2:] - rois[:, :2], axis=1))
    _bins(bins, rois[widest], results["shifts"][regions[widest]], COLOURS[widest])
    _loss(loss, losses)
    for axes, name, title in (coarse, "coarse", "Coarse mask"), (refined, "refined", "DenseCRF"):
        mask = results[name].argmax(-1)
        caption = f"{np.mean(mask == objects.mask):.1%} of pixels agree with the labels"
        _photo(axes, photo, 0.8, title, caption)
        _mask(axes, mask)
    return figure


def _sheet(height: int, width: int) -> tuple[Figure, list[Axes]]:
    """Two rows of three panels. Lengths are in inches."""
    across, gap, heading, footer = 4.8, 0.25, 0.8, 0.7
    down = across * min(height / width, 1.2)
    size = 3 * across + 4 * gap, 2 * (down + heading) + footer
    figure = Figure(size, dpi=100, facecolor=PAPER)
    panels = []
    for row, col in np.ndindex(2, 3):
        corner = gap + col * (across + gap), footer + (1 - row) * (down + heading)
        left, bottom = np.divide(corner, size)
        panels.append(figure.add_axes((left, bottom, across / size[0], down / size[1])))
        panels[-1].set_anchor("NW")
    return figure, panels


def _title(axes: Axes, title: str, caption: str) -> None:
    axes.set_title(title, loc="left", color=INK, fontsize=14, fontweight="bold", pad=22)
    axes.annotate(
        caption, (0, 1), (0, 7), "axes fraction", "offset points", color=FAINT, fontsize=11
    )


def _photo(axes: Axes, photo: np.ndarray, brightness: float, title: str, caption: str) -> None:
    height, width = photo.shape[:2]
    axes.imshow(photo / 255 * brightness, extent=(0, width, height, 0))
    axes.set_autoscale_on(False)
    axes.set_axis_off()
    _title(axes, title, caption)


def _box(axes: Axes, box: np.ndarray, colour: str, **style: Any) -> None:
    x1, y1, x2, y2 = box
    axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colour, **style))


def _anchors(axes: Axes, anchors: np.ndarray, labels: np.ndarray, boxes: np.ndarray) -> None:
    negatives = anchors[labels == 0]
    axes.plot(*(negatives[:, :2] + negatives[:, 2:]).T / 2, "x", color=INK, markersize=5)
    for row, (box, colour) in enumerate(zip(boxes, COLOURS, strict=False)):
        for anchor in anchors[labels == row + 1]:
            _box(axes, anchor, colour, linewidth=0.8, alpha=0.8)
        _box(axes, box, colour, linewidth=3)


def _pooled(axes: Axes, rois: np.ndarray, grids: np.ndarray) -> None:
    # Smaller regions go on top, or a large one would hide them.
    orders = 1 + np.argsort(np.argsort(-np.prod(rois[:, 2:] - rois[:, :2], axis=1)))
    for roi, grid, colour, order in zip(rois, grids, COLOURS, orders, strict=False):
        axes.imshow(grid / 255, extent=roi[[0, 2, 3, 1]], interpolation="nearest", zorder=order)
        _box(axes, roi, colour, linewidth=2, zorder=order + 0.5)


def _bins(axes: Axes, roi: np.ndarray, shifts: np.ndarray, colour: str) -> None:
    """`shifts` is `(rows, cols, 2)`, in shares of the region's width and height."""
    size = roi[2:] - roi[:2]
    half_bin = size / len(shifts) / 2
    for row, col in np.ndindex(shifts.shape[:2]):
        start = roi[:2] + (2 * np.array([col, row]) + 1) * half_bin
        end = start + shifts[row, col] * size
        _box(axes, np.r_[start - half_bin, start + half_bin], INK, linewidth=0.7, alpha=0.5)
        _box(axes, np.r_[end - half_bin, end + half_bin], colour, linewidth=1.8)
        axes.plot(*np.c_[start, end], color=INK, linewidth=1.4)
        axes.plot(*end, "o", color=colour, markersize=5)


def _mask(axes: Axes, mask: np.ndarray) -> None:
    palette = np.array([(0, 0, 0, 0.3), *((*to_rgb(colour), 0.6) for colour in COLOURS)])
    axes.imshow(palette[mask], extent=(0, mask.shape[1], mask.shape[0], 0))


def _loss(axes: Axes, losses: list[float]) -> None:
    _title(axes, "Training", "loss of all three heads, by step")
    axes.plot(range(1, len(losses) + 1), losses, color=COLOURS[0], linewidth=2)
    axes.set(facecolor=PAPER, ylim=(0, None))
    axes.tick_params(colors=FAINT, length=0, labelsize=9, pad=2)
    axes.spines[:].set_visible(False)
    axes.grid(axis="y", color=FAINT, alpha=0.2)

"""Seeded inputs and op settings, at the sizes of the papers that introduced each op.

Maps are channels-last and ROIs are rows `(image, x1, y1, x2, y2)`. `grad` is the gradient that a
backward pass receives. Every published time rests on these numbers, and so on the order of the
random draws.
"""

import math
from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
Grid = tuple[int, int]  # Height and width.
Range = tuple[float, float]

BINS = 7  # Every ROI op pools to BINS x BINS.
STRIDE = 16  # Image pixels per feature cell.
ALIGN_SAMPLES = 2  # Per bin and axis, as in Mask R-CNN.
PSROI_SAMPLES = 4
PSROI_OFFSET_SCALE = 0.1

MATCH_IOU = 0.5  # An anchor above it is positive; one below it may be mined.
NEGATIVES_PER_POSITIVE = 3
VARIANCES = (0.1, 0.1, 0.2, 0.2)

NMS_IOU = 0.7
NMS_KEEP = 2000

CONV_DILATION = 2
CONV_PADDING = 2

CRF_STEPS = 5
GAUSSIAN_STD, GAUSSIAN_WEIGHT = 3.0, 3.0
BILATERAL_STD, COLOR_STD, BILATERAL_WEIGHT = 80.0, 13.0, 10.0

# What a bfloat16 model holds in that type. Coordinates stay in float32.
ACTIVATIONS = ("features", "kernel", "logits", "scores", "grad")

_VOC_CLASSES = 21  # With the background.
_MOST_OBJECTS = 16
_SSD300_ANCHORS = 8732


def faster_rcnn(
    seed: int = 0,
    *,
    batch: int = 1,
    grid: Grid = (38, 50),
    channels: int = 512,
    proposals: int = 300,
    sides: Range = (0.06, 0.9),
) -> Arrays:
    """VGG-16's conv5 for a 608x800 image, and each image's proposals in pixels and in 0..1."""
    rng, count = np.random.default_rng(seed), batch * proposals
    extent = STRIDE * _extent(*grid)
    boxes = _unit_boxes(rng, count, *sides) * extent
    return {
        "rois": _shared_among(batch, boxes),
        "unit_rois": _shared_among(batch, boxes / extent),
        **_normals(rng, features=(batch, *grid, channels), grad=(count, BINS, BINS, channels)),
    }


def rfcn(
    seed: int = 0,
    *,
    batch: int = 1,
    grid: Grid = (38, 63),
    classes: int = _VOC_CLASSES,
    proposals: int = 300,
    sides: Range = (0.06, 0.9),
) -> Arrays:
    """Deformable R-FCN's class maps for a 608x1000 VOC image, and each image's proposals."""
    rng, count = np.random.default_rng(seed), batch * proposals
    maps = _normals(rng, features=(batch, *grid, classes * BINS**2))
    image = _extent(height=grid[0] * STRIDE, width=grid[1] * STRIDE - STRIDE // 2)
    boxes = _unit_boxes(rng, count, *sides) * image
    bins = _normals(rng, offsets=(count, BINS, BINS, 2), grad=(count, BINS, BINS, classes))
    return {**maps, "rois": _shared_among(batch, boxes), **bins}


def rfcn_on_cells(seed: int = 0) -> Arrays:
    """`rfcn` without offsets, its proposals moved to whole cells before the last row and column.

    R-FCN rounds a ROI to pixels; torchvision rounds it to cells and never reads the last one. On
    these ROIs the two pool the same bins.
    """
    data = rfcn(seed)
    del data["offsets"]
    _, height, width, _ = data["features"].shape
    cells = np.minimum(np.floor(data["rois"][:, 1:] / STRIDE), _extent(height - 1, width - 1))
    data["rois"][:, 1:] = cells * STRIDE - [0, 0, 1, 1]
    return data


def ssd300(
    seed: int = 0,
    batch: int = 32,
    max_boxes: int = 50,
    *,
    anchors: int = _SSD300_ANCHORS,
    objects: int | None = None,
    classes: int = _VOC_CLASSES,
) -> Arrays:
    """An SSD300 training batch on VOC, its truths padded with -1."""
    rng = np.random.default_rng(seed)
    boxes = np.full((batch, max_boxes, 4), -1, np.float32)
    labels = np.full((batch, max_boxes), -1, np.int32)
    for image, count in enumerate(_object_counts(rng, batch, objects)):
        boxes[image, :count] = _unit_boxes(rng, count, 0.05, 0.8)
        labels[image, :count] = rng.integers(classes - 1, size=count)
    logits = _normals(rng, logits=(batch, anchors, classes))
    return {"anchors": _ssd_anchors(anchors), "boxes": boxes, "labels": labels, **logits}


def ssd300_matches(
    seed: int = 0, batch: int = 32, anchors: int = _SSD300_ANCHORS, *, objects: int | None = None
) -> Arrays:
    """A matched SSD300 batch: 12 positives and 36 negatives an object, as ragged rows."""
    rng = np.random.default_rng(seed)
    counts = _object_counts(rng, batch, objects)
    matches = np.full((batch, anchors), -1, np.int32)
    negatives = []
    for row, count in zip(matches, counts, strict=True):
        positive, negative, _ = np.split(rng.permutation(anchors), [12 * count, 48 * count])
        row[positive] = rng.integers(count, size=len(positive))
        negatives.append(np.sort(negative))
    return {
        **_normals(rng, encoded_boxes=(counts.sum(), anchors, 4)),
        "labels": rng.integers(1, _VOC_CLASSES, counts.sum()).astype(np.int32),
        "box_splits": np.cumsum([0, *counts]),
        "matches": matches,
        "negatives": np.concatenate(negatives).astype(np.int32),
        "negative_splits": np.cumsum([0, *map(len, negatives)]),
    }


def rpn(seed: int = 0, proposals: int = 12000) -> Arrays:
    """A region proposal network's boxes, crowding round 40 objects."""
    rng = np.random.default_rng(seed)
    objects = _unit_boxes(rng, 40, 0.06, 0.7)
    boxes = objects[rng.integers(len(objects), size=proposals)]
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes += sides * rng.uniform(-0.4, 0.4, boxes.shape)
    return {
        "boxes": boxes * _extent(height=608, width=1000),
        "scores": rng.random(proposals, np.float32),
    }


def res5(
    seed: int = 0,
    *,
    batch: int = 1,
    grid: Grid = (38, 63),
    channels: int = 512,
    offset_groups: int = 4,
) -> Arrays:
    """A deformable 3x3 convolution in the last stage of a dilated ResNet."""
    data = _normals(
        np.random.default_rng(seed),
        features=(batch, *grid, channels),
        offsets=(batch, *grid, offset_groups * 3 * 3 * 2),
        kernel=(3, 3, channels, channels),
        grad=(batch, *grid, channels),
    )
    data["kernel"] /= round(3 * channels**0.5)  # The fan-in's root, for outputs of unit variance.
    return data


def segmented_photo(
    seed: int = 0, *, photo: str = "astronaut", step: int = 1, labels: int = _VOC_CLASSES
) -> Arrays:
    """Every `step`th pixel of one of scikit-image's photographs, and blocky, noisy logits."""
    from skimage import data  # Not at the top: the peers' environments lack it.

    image = np.ascontiguousarray(getattr(data, photo)()[::step, ::step])
    rng, grid = np.random.default_rng(seed), image.shape[:2]
    parts = _normals(rng, blocks=(8, 8, labels), noise=(*grid, labels))
    blocks = parts["blocks"][np.ix_(*(8 * np.arange(size) // size for size in grid))]
    return {"image": image, "logits": 2 * blocks + parts["noise"]}


def stacked(workload: Callable[..., Arrays], batch: int, **options: int) -> Arrays:
    """A batch of a workload that has no batch axis, with a seed for each image."""
    images = [workload(seed, **options) for seed in range(batch)]
    return {name: np.stack([image[name] for image in images]) for name in images[0]}


def with_exact_samples(workload: Callable[[], Arrays]) -> Arrays:
    """A workload with `unit_rois` moved slightly, so that float32 holds each sample's position.

    On a map hundreds of cells wide, rounding them would part the libraries by more than is allowed.
    """
    data, step = workload(), (BINS - 1) / 2**14
    data["unit_rois"][:, 1:] = np.round(data["unit_rois"][:, 1:] / step) * step
    return data


def in_bfloat16_steps(workload: Callable[[], Arrays]) -> Arrays:
    """A workload cut to values that bfloat16 holds exactly, so that float32 gets the same ones."""
    return {
        name: (x.view(np.uint32) >> 16 << 16).view(np.float32) if name in ACTIVATIONS else x
        for name, x in workload().items()
    }


def _normals(rng: np.random.Generator, **shapes: tuple[int, ...]) -> Arrays:
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _object_counts(rng: np.random.Generator, batch: int, objects: int | None) -> np.ndarray:
    if objects is not None:
        return np.full(batch, objects)
    return rng.integers(1, _MOST_OBJECTS, batch, endpoint=True)


def _extent(height: int, width: int) -> np.ndarray:
    return np.array([width, height, width, height], np.float32)


def _shared_among(batch: int, boxes: np.ndarray) -> np.ndarray:
    images = np.arange(batch, dtype=boxes.dtype).repeat(len(boxes) // batch)
    return np.column_stack([images, boxes])


def _unit_boxes(rng: np.random.Generator, count: int, least: float, most: float) -> np.ndarray:
    """Boxes strictly inside the unit square, their sides log-uniform from `least` to `most`."""
    side = np.exp(rng.uniform(np.log(least), np.log(most), count))
    stretch = np.exp(rng.uniform(-0.35, 0.35, count))
    size = np.column_stack([side * stretch, side * (1 / stretch)]).clip(max=0.98)
    start = rng.uniform(0.005, 0.995 - size)
    return np.column_stack([start, start + size]).astype(np.float32)


def _ssd_anchors(count: int) -> np.ndarray:
    """SSD300's default boxes in 0..1, by level, row, column and shape.

    For another count than its 8,732, the grids are scaled and the first few boxes left out.
    """
    levels = [(38, 0.1, 4), (19, 0.2, 6), (10, 0.37, 6), (5, 0.54, 6), (3, 0.71, 4), (1, 0.88, 4)]
    anchors = []
    for ssd300_cells, side, num_shapes in levels:
        cells = math.ceil(ssd300_cells * math.sqrt(count / _SSD300_ANCHORS))
        halfway = np.sqrt(side * (side + 0.17))  # To the next level's side.
        sizes = [(side, side), (halfway, halfway)]
        sizes += [(side * stretch, side / stretch) for stretch in np.sqrt([2, 1 / 2, 3, 1 / 3])]
        y, x = (np.indices((cells, cells)).reshape(2, -1, 1) + 0.5) / cells
        dx, dy = np.transpose(sizes[:num_shapes]) / 2
        anchors.append(np.stack([x - dx, y - dy, x + dx, y + dy], axis=-1).reshape(-1, 4))
    return np.concatenate(anchors)[-count:].astype(np.float32)

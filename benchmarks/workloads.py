"""Seeded inputs and op settings, at the sizes of the papers that introduced each op.

Maps are channels-last and ROIs are rows `(image, x1, y1, x2, y2)`. `grad` is the gradient that a
backward pass receives. Every published time rests on these numbers, and so on the order of the
random draws.
"""

import math
from collections.abc import Callable, Sequence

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
SOFT_NMS_SIGMA = 0.5  # The paper's: a score decays by exp(-IoU^2 / sigma).
SOFT_NMS_THRESHOLD = 0.001
SOFT_NMS_KEEP = 300

PYRAMID = {"p2": 4, "p3": 8, "p4": 16, "p5": 32}  # Each level's name and stride.

ROTATED_NMS_IOU = 0.1
ROTATED_STRIDE = 8

CONV_DILATION = 2
CONV_PADDING = 2

CRF_STEPS = 5
GAUSSIAN_STD, GAUSSIAN_WEIGHT = 3.0, 3.0
BILATERAL_STD, COLOR_STD, BILATERAL_WEIGHT = 80.0, 13.0, 10.0

# What a bfloat16 model holds in that type. Coordinates stay in float32.
ACTIVATIONS = ("features", "kernel", "logits", "scores", "grad", *PYRAMID, "values", "weights")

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


def fpn(
    seed: int = 0,
    *,
    batch: int = 1,
    image: Grid = (800, 1344),
    channels: int = 256,
    proposals: int = 1000,
) -> Arrays:
    """The inputs of Mask R-CNN's box head: a pyramid's four levels, and each image's proposals."""
    rng, count = np.random.default_rng(seed), batch * proposals
    boxes = _unit_boxes(rng, count, 0.02, 0.8) * _extent(*image)
    levels = {
        name: (batch, image[0] // stride, image[1] // stride, channels)
        for name, stride in PYRAMID.items()
    }
    maps = _normals(rng, **levels, grad=(count, BINS, BINS, channels))
    return {"rois": _shared_among(batch, boxes), **maps}


def deformable_detr(
    seed: int = 0, *, batch: int = 1, side: int = 80, heads: int = 8, channels: int = 32
) -> Arrays:
    """An encoder layer of Deformable DETR for a 640x640 image, in which each cell is a query.

    A head looks at four points on each of four levels, a few cells from its query.
    """
    rng, shapes = np.random.default_rng(seed), _square_levels(side, 4)
    cells = [(np.indices(shape)[::-1].reshape(2, -1).T + 0.5) / shape[::-1] for shape in shapes]
    centres = np.concatenate(cells).reshape(-1, 1, 1, 1, 2)
    points = (batch, len(centres), heads, len(shapes), 4)
    offsets = rng.normal(0, 2.5, (*points, 2)) / shapes[:, None, ::-1]
    return _attention(rng, shapes, centres + offsets, channels)


def d_fine(seed: int = 0, *, batch: int = 8, points: Sequence[int] = (3, 6, 3)) -> Arrays:
    """A decoder layer of D-FINE for 640x640 images: 300 queries, each looking within its box."""
    rng, shapes = np.random.default_rng(seed), _square_levels(80, len(points))
    boxes = _unit_boxes(rng, batch * 300, 0.05, 0.8).reshape(batch, 300, 1, 1, 4)
    locations = rng.uniform(boxes[..., :2], boxes[..., 2:], (batch, 300, 8, sum(points), 2))
    return {**_attention(rng, shapes, locations, 32), "points_per_level": np.array(points)}


def detr_matching(
    seed: int = 0, *, batch: int = 16, outputs: int = 7, queries: int = 300, slots: int = 100
) -> Arrays:
    """The costs of one DETR training step: each image's truths against each decoder output.

    Truths fill at most half of the slots.
    """
    rng, problems = np.random.default_rng(seed), batch * outputs
    truths = _unit_boxes(rng, batch * slots, 0.05, 0.8).reshape(batch, 1, slots, 4)
    boxes = _unit_boxes(rng, problems * queries, 0.05, 0.8).reshape(problems, queries, 1, 4)
    distances = np.abs(boxes - truths.repeat(outputs, axis=0)).sum(axis=-1)
    costs = 5 * distances - rng.random((problems, queries, 1), np.float32)
    counts = rng.integers(1, slots // 2, batch, endpoint=True)
    return {"costs": costs, "counts": counts.repeat(outputs).astype(np.int32)}


def dota(seed: int = 0, *, objects: int = 200, proposals: int = 4000) -> Arrays:
    """Rotated boxes `(cx, cy, width, height, radians)` round the objects of a 1024x1024 tile."""
    return _rotated_boxes(np.random.default_rng(seed), objects, proposals)


def dota_rois(
    seed: int = 0, *, batch: int = 1, side: int = 128, channels: int = 256, proposals: int = 1000
) -> Arrays:
    """A map of that tile and the first of its boxes, as rows that start with their image."""
    rng, count = np.random.default_rng(seed), batch * proposals
    boxes = _rotated_boxes(rng, 200, max(4000, count))["boxes"][:count]
    boxes[:, :4] *= side * ROTATED_STRIDE / 1024
    maps = _normals(rng, features=(batch, side, side, channels), grad=(count, BINS, BINS, channels))
    return {"rois": _shared_among(batch, boxes), **maps}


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


def fpn_with_exact_samples() -> Arrays:
    """Likewise for `fpn`, whose corners move by a seventieth of a pixel at most."""
    data, step = fpn(), BINS / 2**8
    data["rois"][:, 1:] = np.round(data["rois"][:, 1:] / step) * step
    return data


def in_bfloat16_steps(workload: Callable[[], Arrays]) -> Arrays:
    """A workload cut to values that bfloat16 holds exactly, so that float32 gets the same ones."""
    return {
        name: (x.view(np.uint32) >> 16 << 16).view(np.float32) if name in ACTIVATIONS else x
        for name, x in workload().items()
    }


def attention_levels(data: Arrays) -> list[tuple[int, int, int]]:
    """Each level's height, width and number of points, in either form of the attention's inputs."""
    shapes = data["level_shapes"].tolist()
    points = data.get("points_per_level", np.full(len(shapes), data["weights"].shape[-1]))
    return [(*shape, count) for shape, count in zip(shapes, points.tolist(), strict=True)]


def _normals(rng: np.random.Generator, **shapes: tuple[int, ...]) -> Arrays:
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _square_levels(side: int, count: int) -> np.ndarray:
    return np.array([[side >> level] * 2 for level in range(count)], np.int32)


def _attention(
    rng: np.random.Generator, shapes: np.ndarray, locations: np.ndarray, channels: int
) -> Arrays:
    batch, queries, heads = locations.shape[:3]
    weights = np.exp(rng.standard_normal(locations.shape[:-1], np.float32))
    weights /= weights.sum(axis=tuple(range(3, weights.ndim)), keepdims=True)
    activations = _normals(
        rng,
        values=(batch, shapes.prod(axis=1).sum(), heads, channels),
        grad=(batch, queries, heads * channels),
    )
    points = {"locations": locations.astype(np.float32), "weights": weights}
    return {"level_shapes": shapes, **points, **activations}


def _rotated_boxes(rng: np.random.Generator, objects: int, proposals: int) -> Arrays:
    widths = np.exp(rng.uniform(np.log(16), np.log(160), objects))
    centres = rng.uniform(40, 984, (objects, 2))
    heights = widths * rng.uniform(0.2, 0.8, objects)
    truths = np.column_stack([centres, widths, heights, rng.uniform(-1.57, 1.57, objects)])
    boxes = truths[rng.integers(objects, size=proposals)]
    boxes[:, :4] += boxes[:, [2, 3, 2, 3]] * rng.uniform(-0.2, 0.2, (proposals, 4))
    boxes[:, 4] += rng.normal(0, 0.15, proposals)
    return {
        "truths": truths.astype(np.float32),
        "boxes": boxes.astype(np.float32),
        "scores": rng.random(proposals, np.float32),
    }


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

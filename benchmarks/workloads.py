"""Seeded inputs and op settings, at the sizes of the papers that introduced each op.

Maps are channels-last and ROIs are rows `(image, x1, y1, x2, y2)`. `grad` is the gradient that a
backward pass receives. Every published time rests on these numbers, and so on the order of the
random draws.
"""

import numpy as np

Arrays = dict[str, np.ndarray]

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
CONV_OFFSET_GROUPS = 4

CRF_STEPS = 5
GAUSSIAN_STD, GAUSSIAN_WEIGHT = 3.0, 3.0
BILATERAL_STD, COLOR_STD, BILATERAL_WEIGHT = 80.0, 13.0, 10.0

_VOC_CLASSES = 21  # With the background.
_MOST_OBJECTS = 16


def faster_rcnn(seed: int = 0) -> Arrays:
    """VGG-16's conv5 for a 608x800 image, and 300 proposals in pixels and in 0..1."""
    rng = np.random.default_rng(seed)
    extent = _extent(height=608, width=800)
    boxes = _unit_boxes(rng, 300, 0.06, 0.9) * extent
    return {
        "rois": _in_first_image(boxes),
        "unit_rois": _in_first_image(boxes / extent),
        **_normals(rng, features=(1, 38, 50, 512), grad=(300, BINS, BINS, 512)),
    }


def rfcn(seed: int = 0) -> Arrays:
    """Deformable R-FCN's class maps for a 608x1000 VOC image, and 300 proposals."""
    rng = np.random.default_rng(seed)
    maps = _normals(rng, features=(1, 38, 63, _VOC_CLASSES * BINS**2))
    boxes = _unit_boxes(rng, 300, 0.06, 0.9) * _extent(height=608, width=1000)
    bins = _normals(rng, offsets=(300, BINS, BINS, 2), grad=(300, BINS, BINS, _VOC_CLASSES))
    return {**maps, "rois": _in_first_image(boxes), **bins}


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


def ssd300(seed: int = 0, batch: int = 32, max_boxes: int = 50) -> Arrays:
    """An SSD300 training batch on VOC, its truths padded with -1."""
    rng = np.random.default_rng(seed)
    anchors = _ssd300_anchors()
    boxes = np.full((batch, max_boxes, 4), -1, np.float32)
    labels = np.full((batch, max_boxes), -1, np.int32)
    for image, objects in enumerate(_object_counts(rng, batch)):
        boxes[image, :objects] = _unit_boxes(rng, objects, 0.05, 0.8)
        labels[image, :objects] = rng.integers(_VOC_CLASSES - 1, size=objects)
    logits = _normals(rng, logits=(batch, len(anchors), _VOC_CLASSES))
    return {"anchors": anchors, "boxes": boxes, "labels": labels, **logits}


def ssd300_matches(seed: int = 0, batch: int = 32, anchors: int = 8732) -> Arrays:
    """A matched SSD300 batch: 12 positives and 36 negatives an object, as ragged rows."""
    rng = np.random.default_rng(seed)
    counts = _object_counts(rng, batch)
    matches = np.full((batch, anchors), -1, np.int32)
    negatives = []
    for row, objects in zip(matches, counts, strict=True):
        positive, negative, _ = np.split(rng.permutation(anchors), [12 * objects, 48 * objects])
        row[positive] = rng.integers(objects, size=len(positive))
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


def res5(seed: int = 0) -> Arrays:
    """A deformable 3x3 convolution in the last stage of a dilated ResNet."""
    data = _normals(
        np.random.default_rng(seed),
        features=(1, 38, 63, 512),
        offsets=(1, 38, 63, CONV_OFFSET_GROUPS * 3 * 3 * 2),
        kernel=(3, 3, 512, 512),
        grad=(1, 38, 63, 512),
    )
    data["kernel"] /= 68  # The root of the fan-in, for outputs of unit variance.
    return data


def segmented_photo(seed: int = 0) -> Arrays:
    """A real 512x512 photograph, and blocky, noisy logits for VOC's classes."""
    from skimage.data import astronaut  # Not at the top: the peers' environments lack it.

    rng = np.random.default_rng(seed)
    parts = _normals(rng, blocks=(8, 8, _VOC_CLASSES), noise=(512, 512, _VOC_CLASSES))
    blocks = parts["blocks"].repeat(64, axis=0).repeat(64, axis=1)
    return {"image": astronaut(), "logits": 2 * blocks + parts["noise"]}


def _normals(rng: np.random.Generator, **shapes: tuple[int, ...]) -> Arrays:
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _object_counts(rng: np.random.Generator, batch: int) -> np.ndarray:
    return rng.integers(1, _MOST_OBJECTS, batch, endpoint=True)


def _extent(height: int, width: int) -> np.ndarray:
    return np.array([width, height, width, height], np.float32)


def _in_first_image(boxes: np.ndarray) -> np.ndarray:
    return np.pad(boxes, [(0, 0), (1, 0)])


def _unit_boxes(rng: np.random.Generator, count: int, least: float, most: float) -> np.ndarray:
    """Boxes strictly inside the unit square, their sides log-uniform from `least` to `most`."""
    side = np.exp(rng.uniform(np.log(least), np.log(most), count))
    stretch = np.exp(rng.uniform(-0.35, 0.35, count))
    size = np.column_stack([side * stretch, side * (1 / stretch)]).clip(max=0.98)
    start = rng.uniform(0.005, 0.995 - size)
    return np.column_stack([start, start + size]).astype(np.float32)


def _ssd300_anchors() -> np.ndarray:
    """SSD300's 8,732 default boxes in 0..1, by level, row, column and shape."""
    levels = [(38, 0.1, 4), (19, 0.2, 6), (10, 0.37, 6), (5, 0.54, 6), (3, 0.71, 4), (1, 0.88, 4)]
    anchors = []
    for cells, side, num_shapes in levels:
        halfway = np.sqrt(side * (side + 0.17))  # To the next level's side.
        sizes = [(side, side), (halfway, halfway)]
        sizes += [(side * stretch, side / stretch) for stretch in np.sqrt([2, 1 / 2, 3, 1 / 3])]
        y, x = (np.indices((cells, cells)).reshape(2, -1, 1) + 0.5) / cells
        dx, dy = np.transpose(sizes[:num_shapes]) / 2
        anchors.append(np.stack([x - dx, y - dy, x + dx, y + dy], axis=-1).reshape(-1, 4))
    return np.concatenate(anchors).astype(np.float32)

"""Seeded random calls of every op: builders that take sizes, and a small table made with them."""

import math

import numpy as np
import pytest

from tests.cases.calls import LEVELS, Call
from tests.references import CRFKernel
from tests.references.sizes import convolution_grid, pair


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def scattered_boxes(rng, *shape, size=0.4):
    """Boxes centred in the unit square, with sides up to `size`."""
    centre, half = rng.random((*shape, 2)), rng.uniform(0.05, 0.5, (*shape, 2)) * size
    return np.concatenate([centre - half, centre + half], axis=-1).astype(np.float32)


def turned(rng, boxes):
    """Corner boxes as rotated ones, at angles of up to more than a half turn either way."""
    low, high, angles = boxes[..., :2], boxes[..., 2:], rng.uniform(-4, 4, (*boxes.shape[:-1], 1))
    return np.concatenate([(low + high) / 2, high - low, angles], axis=-1).astype(np.float32)


def _padded_labels(rng, batch, truths):
    """Labels with padding rows anywhere, but for the first of each image."""
    labels = rng.integers(-1, 4, (batch, truths), np.int32)
    labels[:, :1] = labels[:, :1].clip(0)
    return labels


def pooling(op, *, shape=(2, 7, 9), depth=3, rois=6, offsets=None, seed=0, **options):
    """A call of a ROI op with `depth` output channels, whose ROIs take the images in turn.

    ROIs reach past the map, and every sixth is a padding row. `offsets` is `(part, classes)`.
    """
    rng = np.random.default_rng(seed)
    batch, height, width = shape
    grouped = op.endswith("psroi_pool") or options.get("position_sensitive")
    groups = pair(options.get("group_size") or options["output_size"]) if grouped else (1, 1)
    corners = scattered_boxes(rng, rois, size=0.9)
    if options.get("method") != "bilinear":
        corners = corners * (width, height, width, height) / options.get("spatial_scale", 1)
    image = np.where(np.arange(rois) % 6 == 4, -1, np.arange(rois) % batch)
    if op == "deformable_psroi_pool":
        options["offsets"] = offsets and normal(rng, rois, *pair(offsets[0]), 2 * offsets[1])
    if op == "rotated_roi_align":
        corners = turned(rng, corners)
    return Call(
        op,
        features=normal(rng, *shape, depth * math.prod(groups)),
        rois=np.column_stack([image, corners]).astype(np.float32),
        **options,
    )


def pyramid(*, shape=(2, 9, 11), levels=3, depth=3, rois=6, finest_scale=0.5, seed=0, **options):
    """A call of multilevel_roi_align, whose ROIs take the levels in turn. `shape` is level 0's."""
    rng = np.random.default_rng(seed)
    batch, *size = shape
    extent = np.array(size[::-1]) / finest_scale
    canonical_size = float(extent.min()) / 2 ** (levels - 1)
    side = canonical_size * 2 ** (np.arange(rois) % levels - 1 + rng.random(rois))
    half = side[:, None] / 2 * rng.uniform(0.7, 1.4, (rois, 1)) ** [1, -1]
    centre = rng.random((rois, 2)) * extent
    image = np.where(np.arange(rois) % 6 == 4, -1, np.arange(rois) % batch)
    return Call(
        "multilevel_roi_align",
        **{
            name: normal(rng, batch, *(-(-cells // 2**level) for cells in size), depth)
            for level, name in enumerate(LEVELS[:levels])
        },
        rois=np.column_stack([image, centre - half, centre + half]).astype(np.float32),
        spatial_scales=[finest_scale / 2**level for level in range(levels)],
        canonical_size=canonical_size,
        canonical_scale=finest_scale / 2,
        **options,
    )


def attention(*, batch=2, levels=((5, 7), (3, 2)), queries=4, heads=2, depth=3, points=3, seed=0):
    """Locations reach past the maps. `points` is a number, or a list with one for each level."""
    rng = np.random.default_rng(seed)
    uneven = isinstance(points, list)
    shape = batch, queries, heads, *([sum(points)] if uneven else [len(levels), points])
    return Call(
        "deformable_attention",
        values=normal(rng, batch, sum(map(math.prod, levels)), heads, depth),
        level_shapes=list(levels),
        locations=rng.uniform(-0.2, 1.2, (*shape, 2)).astype(np.float32),
        weights=normal(rng, *shape),
        points_per_level=points if uneven else None,
    )


def convolution(
    *, shape=(2, 6, 7, 4), kernel=(3, 3, 4, 3), offset_groups=1, masked=True, seed=0, **geometry
):
    rng = np.random.default_rng(seed)
    _, grid = convolution_grid(shape[1:3], kernel[:2], **geometry)
    taps = shape[0], *grid, offset_groups * kernel[0] * kernel[1]
    return Call(
        "deform_conv2d",
        features=normal(rng, *shape),
        offsets=1.5 * normal(rng, *taps[:3], 2 * taps[3]),
        kernel=normal(rng, *kernel) / math.sqrt(math.prod(kernel[:3])),
        mask=rng.random(taps, np.float32) if masked else None,
        **geometry,
    )


def matching(*, batch=2, anchors=40, truths=5, classes=3, per_image=False, seed=0, **options):
    rng = np.random.default_rng(seed)
    mining = options.get("negative_mining_ratio") is not None
    return Call(
        "multibox_target",
        anchors=scattered_boxes(rng, *([batch] if per_image else []), anchors),
        boxes=scattered_boxes(rng, batch, truths),
        labels=_padded_labels(rng, batch, truths),
        logits=2 * normal(rng, batch, anchors, 1 + classes) if mining else None,
        **options,
    )


def with_padding_anchors(call):
    """Every third anchor of a call of multibox_target becomes four zeros."""
    return call.with_entry("anchors", np.s_[..., ::3, :], 0)


def assignment(*, batch=2, anchors=11, truths=4, negatives=5, seed=0, **options):
    rng = np.random.default_rng(seed)
    labels = _padded_labels(rng, batch, truths)
    matches = [rng.choice([-1, -1, *np.flatnonzero(row >= 0)], anchors) for row in labels]
    return Call(
        "target_assign",
        encoded_boxes=normal(rng, batch, truths, anchors, 4),
        labels=labels,
        matches=np.array(matches, np.int32).reshape(batch, anchors),
        negatives=rng.integers(-1, anchors, (batch, negatives), np.int32) if negatives else None,
        **options,
    )


def suppression(*, batch=2, boxes=30, classes=0, size=0.6, max_outputs=20, seed=0, **options):
    """Scores are multiples of 1/16, so that many are tied."""
    rng = np.random.default_rng(seed)
    return Call(
        "nms",
        boxes=scattered_boxes(rng, batch, boxes, size=size),
        scores=np.round(16 * normal(rng, batch, boxes)) / 16,
        max_outputs=max_outputs,
        labels=rng.integers(0, classes, (batch, boxes), np.int32) if classes else None,
        **options,
    )


def flipped(call):
    """With the corners of some boxes swapped in x, of some in y, and of some in both."""
    boxes = call["boxes"].copy()
    boxes[:, ::2, [0, 2]], boxes[:, ::3, [1, 3]] = boxes[:, ::2, [2, 0]], boxes[:, ::3, [3, 1]]
    return call.replace(boxes=boxes)


def rotated_suppression(*, seed=0, **options):
    upright = suppression(seed=seed, **options)
    boxes = turned(np.random.default_rng(seed + 1), upright["boxes"])
    return Call("rotated_nms", **upright.arguments | {"boxes": boxes})


def soft_suppression(*, seed=0, **options):
    """Scores are distinct probabilities, since the last bit of a decay could break a tie."""
    hard = suppression(seed=seed, **options)
    scores = np.random.default_rng(seed + 1).random(hard["scores"].shape, np.float32)
    return Call("soft_nms", **hard.arguments | {"scores": scores})


def rotated_overlaps(*, batch=2, first=7, second=9, size=0.9, seed=0):
    rng = np.random.default_rng(seed)
    boxes1, boxes2 = (
        turned(rng, scattered_boxes(rng, batch, count, size=size)) for count in (first, second)
    )
    return Call("rotated_box_iou", boxes1=boxes1, boxes2=boxes2)


def least_cost(*, batch=2, rows=6, columns=9, counts=None, seed=0):
    """A call of linear_assignment. Its costs are distinct, so that one matching is best."""
    costs = normal(np.random.default_rng(seed), batch, rows, columns)
    return Call("linear_assignment", costs=costs, counts=counts and np.int32(counts))


def filtering(*, shape=(2, 4, 5), channels=3, dimensions=3, spread=1.0, seed=0, **options):
    rng = np.random.default_rng(seed)
    return Call(
        "permutohedral_filter",
        values=normal(rng, *shape, channels),
        positions=spread * normal(rng, *shape, dimensions),
        **options,
    )


def crf(*, shape=(2, 5, 6), labels=3, seed=0):
    rng = np.random.default_rng(seed)
    kernels = [
        CRFKernel((1.3, 2.1), weight=rng.random(labels).tolist()),
        CRFKernel(4.3, (61.0, 83.0, 97.0), normal(rng, labels, labels).tolist(), "after"),
    ]
    image = rng.integers(0, 256, (*shape, 3)).astype(np.float32)
    logits = normal(rng, *shape, labels)
    return Call("dense_crf", logits=logits, image=image, kernels=kernels, iterations=2)


# One call for each path through the ops. Every batch has two images.
POOLING = {
    "max_pool": pooling("roi_pool", output_size=(2, 3), spatial_scale=0.5),
    "bilinear_pool": pooling("roi_pool", output_size=(2, 3), method="bilinear"),
    "roi_align": pooling("roi_align", output_size=(2, 3), spatial_scale=0.5),
    "sensitive_align": pooling(
        "roi_align", output_size=(2, 3), sampling_ratio=2, aligned=False, position_sensitive=True
    ),
    "psroi_pool": pooling("psroi_pool", output_size=3, group_size=2, spatial_scale=0.5),
    "deformable_pool": pooling(
        "deformable_psroi_pool", depth=4, offsets=(2, 2), output_size=3, group_size=2
    ),
    "unmoved_pool": pooling("deformable_psroi_pool", output_size=2, sampling_ratio=2),
    "multilevel_align": pyramid(output_size=(2, 3)),
    "rotated_align": pooling("rotated_roi_align", output_size=(2, 3), spatial_scale=0.5),
}
ATTENTION = {"attention": attention(), "uneven_attention": attention(points=[1, 4])}
CONVOLUTION = {
    "masked_conv": convolution(padding="same"),
    "grouped_conv": convolution(
        kernel=(2, 3, 2, 6), offset_groups=2, masked=False, strides=(2, 1), dilation_rate=(1, 2)
    ),
}
FILTERING = {
    "filter": filtering(),
    "symmetric_filter": filtering(dimensions=2, normalize="symmetric"),
}
SELECTION = {
    "matching": matching(per_image=True, overlap_threshold=0.2),
    "mining": with_padding_anchors(
        matching(negative_mining_ratio=2.0, negative_mining_thresh=0.3, ignore_label=-7)
    ),
    "assignment": assignment(background_label=9),
    "nms": suppression(iou_threshold=0.2),
    "class_nms": flipped(suppression(classes=3, iou_threshold=0.1, score_threshold=-0.5)),
    "rotated_nms": rotated_suppression(classes=2, iou_threshold=0.1, score_threshold=-0.5),
    "soft_nms": soft_suppression(classes=2, sigma=0.1, score_threshold=0.3),
    "rotated_iou": rotated_overlaps(),
    "least_cost": least_cost(counts=[8, 4]),
}
CRF = {"crf": crf()}

DIFFERENTIABLE = POOLING | ATTENTION | CONVOLUTION | FILTERING
SINGLE_OPS = DIFFERENTIABLE | SELECTION
ALL = SINGLE_OPS | CRF

# Enough work to be shared between threads, most of it landing on the same few cells.
_CROWD = {"shape": (1, 4, 4), "depth": 8, "rois": 2000}
CROWDED = {
    "max_pool": pooling("roi_pool", output_size=7, **_CROWD),
    "roi_align": pooling("roi_align", output_size=7, **_CROWD),
    "deformable_pool": pooling(
        "deformable_psroi_pool", output_size=7, group_size=1, offsets=(3, 1), **_CROWD
    ),
    "conv": convolution(shape=(1, 40, 40, 8), kernel=(3, 3, 8, 2), padding="same"),
    "filter": filtering(shape=(1, 5000), channels=8, normalize="symmetric"),
    "mining": matching(anchors=9001, truths=60, negative_mining_ratio=3.0),
    "assignment": assignment(anchors=5000, negatives=900),
    "nms": suppression(boxes=3000, size=0.2, max_outputs=300),
    "multilevel_align": pyramid(output_size=7, levels=2, **_CROWD | {"rois": 600}),
    "rotated_align": pooling("rotated_roi_align", output_size=7, **_CROWD | {"rois": 600}),
    "attention": attention(levels=[(4, 4), (2, 2)], queries=700, depth=8),
    "rotated_nms": rotated_suppression(boxes=1000, size=0.2, max_outputs=70),
    "soft_nms": soft_suppression(boxes=3000, size=0.2, max_outputs=70),
    "rotated_iou": rotated_overlaps(first=200, second=150, size=0.3),
    "least_cost": least_cost(batch=4, rows=300, columns=30, counts=[30, 9, 0, 21]),
}


# Maps that are large enough to be cut into tiles and planes.
_MAP = {"shape": (2, 30, 24), "rois": 60, "output_size": 3}
SPREAD = {
    "tiled_max_pool": pooling("roi_pool", depth=136, **_MAP),
    "tiled_align": pooling("roi_align", depth=131, **_MAP),
    "planes": pooling("deformable_psroi_pool", depth=42, offsets=(3, 2), **_MAP),
    "tiled_levels": pyramid(depth=131, **_MAP),
    "tiled_rotated_align": pooling("rotated_roi_align", depth=131, **_MAP),
    "tiled_conv": convolution(shape=(1, 20, 20, 136), kernel=(3, 3, 136, 1), padding="same"),
    "crf": crf(shape=(1, 90, 90), labels=9),
}


# Maps of many channels, read so often that the CPU packs tiles of them.
_OVERLAP = {"shape": (1, 19, 26), "depth": 155, "rois": 90}
OVERLAPPING = {
    "max_pool": pooling("roi_pool", output_size=(5, 2), **_OVERLAP),
    "roi_align": pooling("roi_align", output_size=(5, 4), sampling_ratio=2, **_OVERLAP),
    "adaptive_align": pooling("roi_align", output_size=(4, 6), **_OVERLAP),
    "fine_align": pooling("roi_align", output_size=(40, 35), shape=(1, 9, 7), depth=64, rois=4),
    "bilinear_pool": pooling("roi_pool", output_size=(5, 4), method="bilinear", **_OVERLAP),
    "deformable_pool": pooling(
        "deformable_psroi_pool", output_size=4, group_size=1, offsets=(2, 1), **_OVERLAP
    ),
}


def wasteful_if_tabulated():
    """Calls, each with the bytes that a float32 table of all its samples or pairs would take."""
    boxes = {"batch": 1, "boxes": 8000, "size": 0.05, "max_outputs": 100}
    return {
        "attention": (
            attention(batch=1, queries=25, depth=512, points=256),
            4 * 25 * 2 * 512 * 512,
        ),
        "nms": (suppression(**boxes), 4 * 8000**2),
        "rotated_nms": (rotated_suppression(**boxes), 4 * 8000**2),
        "soft_nms": (soft_suppression(**boxes), 4 * 8000**2),
    }


def each(table, names="call"):
    """Parametrises a test over a table, with its keys as the ids."""
    return pytest.mark.parametrize(names, table.values(), ids=table)


def emptied(call, *names, axis=0):
    """`call` with one axis of the named arguments, where it has them, cut to length 0."""
    present = set(names) & call.tensors.keys()
    return call.replace(**{name: call[name].take([], axis) for name in present})


def per_image(call):
    """The names of the tensors whose first axis goes with the images."""
    shared = {"kernel", "anchors"} if np.ndim(call.tensors.get("anchors")) == 2 else {"kernel"}
    return [name for name in call.tensors if name not in shared]


def without_images(call):
    return emptied(call, *per_image(call))


EMPTY = {
    **{f"{name}-no_images": without_images(call) for name, call in SINGLE_OPS.items()},
    **{f"{name}-no_rois": emptied(call, "rois", "offsets") for name, call in POOLING.items()},
    **{
        f"{name}-no_channels": emptied(POOLING[name], "features", axis=3)
        for name in ("max_pool", "roi_align")
    },
    **{
        f"{name}-no_rows": emptied(POOLING[name], "features", axis=1)
        for name in ("max_pool", "psroi_pool")
    },
    "matching-no_truths": matching(truths=0),
    "mining-no_truths": matching(truths=0, negative_mining_ratio=3.0, minimum_negative_samples=4),
    "mining-no_anchors": matching(anchors=0, negative_mining_ratio=3.0),
    "assignment-no_truths": assignment(truths=0),
    "assignment-no_anchors": assignment(anchors=0, negatives=0),
    "assignment-no_negatives": emptied(assignment(), "negatives", axis=1),
    "nms-no_boxes": suppression(boxes=0),
    "nms-no_outputs": suppression(max_outputs=0),
    "multilevel_align-no_channels": pyramid(output_size=2, depth=0),
    "rotated_align-no_channels": emptied(POOLING["rotated_align"], "features", axis=3),
    "attention-no_queries": attention(queries=0),
    "attention-no_heads": attention(heads=0),
    "attention-no_channels": attention(depth=0),
    "attention-no_points": attention(points=0),
    "attention-a_level_without_points": attention(points=[0, 2]),
    "rotated_nms-no_boxes": rotated_suppression(boxes=0),
    "rotated_nms-no_outputs": rotated_suppression(max_outputs=0),
    "soft_nms-no_boxes": soft_suppression(boxes=0),
    "soft_nms-no_outputs": soft_suppression(max_outputs=0),
    "rotated_iou-no_first_boxes": rotated_overlaps(first=0),
    "rotated_iou-no_second_boxes": rotated_overlaps(second=0),
    "least_cost-no_rows": least_cost(rows=0),
    "least_cost-no_columns": least_cost(columns=0),
    "filter-no_points": filtering(shape=(2, 0), normalize="symmetric"),
    "filter-no_channels": filtering(channels=0),
}

"""For mask_rcnn.py: scenes of overlapping shapes, and masks scored and drawn on them."""

import contextlib
import io
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pycocotools.mask import encode

Arrays = dict[str, np.ndarray]

SIZE = 128
MOST_SHAPES = 4
# The distance of each corner from the centre, going round.
CLASSES = {"circle": [1.0] * 40, "star": [1.0, 0.5] * 5, "triangle": [1.0] * 3}


def scenes(count: int, seed: int) -> Arrays:
    """Returns images, and `MOST_SHAPES` boxes, labels and masks for each. The label -1 pads."""
    random = np.random.default_rng(seed)
    clouds = (Image.fromarray(x) for x in random.integers(20, 120, (count, 4, 4, 3), np.uint8))
    images = np.stack([np.asarray(cloud.resize((SIZE, SIZE))) for cloud in clouds])
    masks = np.zeros((count, MOST_SHAPES, SIZE, SIZE), bool)
    labels = np.full((count, MOST_SHAPES), -1, np.int32)
    for image, row in np.ndindex(labels.shape):
        label = int(random.integers(len(CLASSES)))
        mask, earlier = _shape(label, random), masks[image]
        if ((earlier & mask).sum((1, 2)) > 0.25 * earlier.sum((1, 2))).any():
            continue  # It would hide too much of another.
        earlier &= ~mask
        masks[image, row], labels[image, row] = mask, label
        images[image, mask] = random.permutation([255, *random.integers(50, 256, 2)])

    boxes = np.zeros((count, MOST_SHAPES, 4), np.float32)
    for image, row in np.argwhere(labels >= 0):
        y, x = masks[image, row].nonzero()
        boxes[image, row] = x.min(), y.min(), x.max() + 1, y.max() + 1
    return {"images": images, "boxes": boxes, "labels": labels, "masks": masks}


def _shape(label: int, random: np.random.Generator) -> np.ndarray:
    radius = random.uniform(10, 36)
    reach = radius * np.array(list(CLASSES.values())[label])
    angles = 2 * np.pi * (np.arange(len(reach)) / len(reach) + random.random())
    corners = (
        random.uniform(radius, SIZE - radius, 2) + (reach * [np.cos(angles), np.sin(angles)]).T
    )
    mask = Image.new("1", (SIZE, SIZE))
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=1)
    return np.asarray(mask)


def mask_map(truth: Arrays, found: Arrays) -> tuple[float, float]:
    """Returns COCO's mask mAP over the IoUs from 0.5 to 0.95, and at 0.5."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(truth), _as_coco(found), "segm")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0], evaluation.stats[1]


def _as_coco(objects: Arrays) -> COCO:
    labels, masks = objects["labels"], objects["masks"]
    scores = objects.get("scores", np.ones(labels.shape))
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image, "height": SIZE, "width": SIZE} for image in range(len(labels))],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": labels[image, row],
                "score": scores[image, row],
                "segmentation": encode(np.asfortranarray(masks[image, row], np.uint8)),
                "area": masks[image, row].sum(),
                "iscrowd": 0,
            }
            for number, (image, row) in enumerate(np.argwhere(labels >= 0), 1)
        ],
    }
    coco.createIndex()
    return coco


def draw(images: np.ndarray, found: Arrays, path: Path) -> None:
    """Saves the first few images above their masks, for the detections that score over 0.5."""
    count = min(len(images), 6)
    figure = Figure((2.4 * count, 4.8), layout="constrained")
    for image, (above, below) in enumerate(figure.subplots(2, count, squeeze=False).T):
        painted = np.zeros((SIZE, SIZE, 3))
        for row in np.flatnonzero(found["scores"][image] > 0.5)[::-1]:  # The best lie on top.
            color = colormaps["tab10"](row % 10)[:3]
            painted[found["masks"][image, row]] = color
            x1, y1, x2, y2 = found["boxes"][image, row]
            below.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=color))
            name = list(CLASSES)[found["labels"][image, row]]
            caption = f"{name} {found['scores'][image, row]:.2f}"
            below.text(x1, y1, caption, color="w", va="top", clip_on=True)
        for axes, pixels in (above, images[image]), (below, painted):
            axes.imshow(pixels, extent=(0, SIZE, SIZE, 0))
            axes.set_axis_off()
    figure.savefig(path)

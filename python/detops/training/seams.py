"""The detections of overlapping tiles, merged into those of their image."""

from collections.abc import Sequence

import numpy as np

from detops import ops
from detops.data.augmentation import View
from detops.training.found import Found, joined

# A box within this share of a tile's side from its edge is taken to be cut there.
EDGE = 0.015
# Two boxes show one object if they share this much of the smaller's area, and of the better score.
SHARED = 0.5


def merge(tiles: Sequence[tuple[View, Found]], overlap: float, iou_threshold: float) -> Found:
    """Takes each tile with its detections in the image's pixels, and the least overlap of tiles."""
    whole, pieces = [], []
    for view, found in tiles:
        near, far = view.corner, view.corner + view.size
        is_cut = (near > 0) & (found.boxes[:, :2] < near + EDGE * view.size)
        is_cut |= (far < view.image_size) & (found.boxes[:, 2:] > far - EDGE * view.size)
        # The next tile sees all of a piece that is narrower than the overlap, and more.
        is_narrow = found.boxes[:, 2:] - found.boxes[:, :2] < (overlap - 2 * EDGE) * view.size
        whole.append(found.take(~is_cut.any(axis=1)))
        pieces.append(found.take(is_cut.any(axis=1) & ~(is_cut & is_narrow).any(axis=1)))
    found = joined([joined(whole), _assembled(joined(pieces), joined(whole))])
    kept, counts = ops.nms(
        found.boxes[None].astype(np.float32),
        found.scores[None],
        len(found.scores),
        iou_threshold=iou_threshold,
        labels=found.labels[None],
    )
    return found.take(kept[0, : counts[0]].numpy())


def _assembled(pieces: Found, whole: Found) -> Found:
    """Drops the pieces of objects that some tile saw whole, and joins those of the others."""
    pieces = pieces.take(np.argsort(-pieces.scores, kind="stable"))
    is_left, kept = np.ones(len(pieces.scores), bool), np.zeros(len(pieces.scores), bool)
    for row, (box, score, label) in enumerate(zip(*pieces, strict=True)):
        if not is_left[row] or _belong(box, score, label, whole, of_itself=True).any():
            continue
        kept[row], is_left[row] = True, False
        while (others := is_left & _belong(box, score, label, pieces)).any():
            is_left &= ~others
            box[:2] = np.minimum(box[:2], pieces.boxes[others, :2].min(axis=0))
            box[2:] = np.maximum(box[2:], pieces.boxes[others, 2:].max(axis=0))
    return pieces.take(kept)


def _belong(
    box: np.ndarray, score: float, label: int, others: Found, of_itself: bool = False
) -> np.ndarray:
    """Which of `others` show the same object. With `of_itself`, they must cover `box`."""
    sides = np.minimum(box[2:], others.boxes[:, 2:]) - np.maximum(box[:2], others.boxes[:, :2])
    area, areas = np.prod(box[2:] - box[:2]), (others.boxes[:, 2:] - others.boxes[:, :2]).prod(1)
    covers = sides.clip(0).prod(axis=1) > SHARED * (area if of_itself else np.minimum(area, areas))
    return covers & (others.labels == label) & (others.scores > SHARED * score)

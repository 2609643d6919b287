"""The detections of overlapping tiles, merged into those of their image."""

from collections.abc import Sequence

import numpy as np

from detops import ops
from detops.data.augmentation import View
from detops.training.found import Found, joined

# A box within this share of a tile's side from its edge is taken to be cut there.
EDGE = 0.015
# Two boxes show one object if they share this much of their area, and of the better score.
SHARED = 0.5


def merge(tiles: Sequence[tuple[View, Found]], overlap: float, iou_threshold: float) -> Found:
    """Takes each tile with its detections in the image's pixels, and the least overlap of tiles."""
    whole, pieces, windows = [], [], []
    for view, found in tiles:
        near, far = view.corner, view.corner + view.size
        is_cut = (near > 0) & (found.boxes[:, :2] < near + EDGE * view.size)
        is_cut |= (far < view.image_size) & (found.boxes[:, 2:] > far - EDGE * view.size)
        # The next tile sees all of a piece that is narrower than the overlap, and more.
        is_narrow = found.boxes[:, 2:] - found.boxes[:, :2] < (overlap - 2 * EDGE) * view.size
        whole.append(found.take(~is_cut.any(axis=1)))
        pieces.append(found.take(is_cut.any(axis=1) & ~(is_cut & is_narrow).any(axis=1)))
        windows.append(np.tile([*near, *far], (len(pieces[-1].boxes), 1)))
    found = joined([*whole, _assembled(joined(pieces), np.vstack(windows), joined(whole))])
    kept, counts = ops.nms(
        found.boxes[None].astype(np.float32),
        found.scores[None],
        len(found.scores),
        iou_threshold=iou_threshold,
        labels=found.labels[None],
    )
    return found.take(kept[0, : counts[0]].numpy())


def _assembled(pieces: Found, windows: np.ndarray, whole: Found) -> Found:
    """Drops the pieces of objects that some tile saw whole, and joins those of the others.

    `windows` has the corners of each piece's tile.
    """
    boxes = pieces.boxes.copy()
    is_left, kept = np.ones(len(boxes), bool), np.zeros(len(boxes), bool)
    for row in np.argsort(-pieces.scores, kind="stable"):
        box, score, label = (column[row] for column in pieces)
        covers = _area(_within(whole.boxes, box)) > SHARED * _area(box)
        if not is_left[row] or (covers & _are_like(whole, score, label)).any():
            continue
        kept[row], is_left[row] = True, False
        members = [row]
        for member in members:
            # Two pieces of one object agree where both of their tiles can see.
            own = _within(pieces.boxes[member], windows)
            others = _within(pieces.boxes, windows[member])
            agree = _area(_within(own, others)) > SHARED * np.maximum(_area(own), _area(others))
            joining = np.flatnonzero(agree & is_left & _are_like(pieces, score, label))
            is_left[joining] = False
            members += joining.tolist()
        boxes[row] = [*boxes[members, :2].min(axis=0), *boxes[members, 2:].max(axis=0)]
    return pieces._replace(boxes=boxes).take(kept)


def _are_like(others: Found, score: float, label: int) -> np.ndarray:
    return (others.labels == label) & (others.scores > SHARED * score)


def _within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    near, far = np.maximum(boxes, windows)[..., :2], np.minimum(boxes, windows)[..., 2:]
    return np.concatenate([near, far], axis=-1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)

"""The overlap and suppression of rotated boxes, in plain PyTorch."""

import torch
from torch import Tensor

_TINY = 1e-20  # For lengths that divide, which may be 0.


def iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of boxes `(..., 5)` that broadcast, with no list of vertices to build and sort.

    In the second box's frame, the shared area is the integral of x dy round the first box, with
    both x and y clamped to the second.
    """
    x, y, width, height, angle = first.unbind(-1)
    x2, y2, width2, height2, angle2 = second.unbind(-1)
    centre_x, centre_y = _turn(x - x2, y - y2, -angle2)
    u = torch.stack([-width, width, width, -width, -width]) / 2
    v = torch.stack([-height, -height, height, height, -height]) / 2
    u, v = _turn(u, v, angle - angle2)
    xs, ys = centre_x + u, centre_y + v

    cut = ys.clamp(-height2 / 2, height2 / 2)
    rise = ys.diff(dim=0)
    slope = xs.diff(dim=0) / torch.where(rise == 0, _TINY, rise)
    start, end = (torch.addcmul(xs[:-1], at - ys[:-1], slope) for at in (cut[:-1], cut[1:]))
    shared = (_mean_of_clamped(start, end, width2 / 2) * cut.diff(dim=0)).sum(0)
    return shared / (width * height + width2 * height2 - shared)


def survivors(boxes: Tensor, threshold: float) -> Tensor:
    """Which of `boxes`, best first, greedy suppression keeps.

    Only pairs whose circles meet are measured. Each round then lets every box that still stands
    suppress those after it, and a few rounds reach the greedy result.
    """
    x, y, radii = boxes[:, 0], boxes[:, 1], torch.hypot(boxes[:, 2], boxes[:, 3]) / 2
    near = torch.hypot(x[:, None] - x, y[:, None] - y) < radii[:, None] + radii
    better, worse = near.triu_(1).nonzero(as_tuple=True)
    overlapping = iou(boxes[better], boxes[worse]) > threshold
    kept = torch.ones_like(x, dtype=torch.bool)
    while True:
        blows = torch.zeros_like(x).index_add_(0, worse, (kept[better] & overlapping).float())
        kept, before = blows == 0, kept
        if torch.equal(kept, before):
            return kept


def _turn(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = angle.cos(), angle.sin()
    return torch.addcmul(x * cos, y, sin, value=-1), torch.addcmul(x * sin, y, cos)


def _mean_of_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    """The mean of x clamped to `-limit..limit`, as x goes evenly from `start` to `end`."""
    first, last = start.clamp(-limit, limit), end.clamp(-limit, limit)
    lean = ((end - last) + (start - first)) / (end - start).abs().clamp_(min=_TINY)
    return torch.addcmul(first + last, (last - first).abs_(), lean.clamp_(-1, 1)) / 2

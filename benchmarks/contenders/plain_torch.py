"""Vectorised PyTorch versions of the ops that torchvision lacks.

The bilinear and PS-ROI poolings take ROIs that are all of one image.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from benchmarks import workloads as w
from benchmarks.contenders import (
    Case,
    image_of_each,
    padded_indices,
    to_channels_first,
    to_channels_last,
    torch_rotated,
)
from benchmarks.contenders.heads_first import HeadsFirst
from benchmarks.contenders.torch_case import tensor_case, to_arrays
from benchmarks.contenders.torch_lattice import Lattice, crf_kernels

Tensors = tuple[Tensor, ...]

# grid_sample takes coordinates in -1..1, and the round trip moves a sample by up to this many
# cells. Across a pixel's centre, that changes the slope.
_KINK_WIDTH = 2e-5


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__)}


def roi_bilinear_pool(data: w.Arrays, device: str) -> Case:
    fractions = torch.linspace(0, 1, w.BINS, device=device)[:, None]

    def pool(features: Tensor, unit_rois: Tensor) -> Tensor:
        corners = unit_rois[:, None, 1:] * 2 - 1
        points = torch.lerp(corners[..., :2], corners[..., 2:], fractions)
        # A GPU thread walks all of an image's channels, so thin slices keep more threads busy.
        slices = features.unflatten(0, (-1, 8))
        grid = _cross(points).expand(len(slices), -1, -1, -1)
        sampled = grid_sample(slices, grid, align_corners=True)
        return sampled.view(len(features), len(unit_rois), w.BINS, w.BINS)

    def read(results: Tensors) -> list[np.ndarray]:
        output, *gradients = (np.moveaxis(array, 0, -1) for array in to_arrays(results))
        return [output, *(gradient[None] for gradient in gradients)]

    maps = data | {"features": data["features"][0]}
    layout = {name: np.moveaxis(maps[name], -1, 0) for name in ("features", "grad") if name in maps}
    return Case(tensor_case(pool, data | layout, device).run, read)


def deformable_psroi_pool(data: w.Arrays, device: str) -> Case:
    """Treats each bin's channels as an image of their own, so one `grid_sample` does it all."""
    _, height, width, _ = data["features"].shape
    last_cell = torch.tensor([width - 1.0, height - 1.0], device=device)
    bins = torch.tensor([w.BINS], device=device)  # A GPU divides by a Python number less exactly.
    steps = torch.arange(max(w.BINS, w.PSROI_SAMPLES), dtype=torch.float32, device=device)
    bin_xy = _cross(steps[: w.BINS, None].expand(-1, 2))[:, None]

    def samples(rois: Tensor, offsets: Tensor) -> Tensor:
        """`(bins, rois, samples per axis, 2)`, in cells."""
        corners = torch.floor(rois[:, 1:] + 0.5)
        start = corners[:, :2] / w.STRIDE - 0.5
        size = ((corners[:, 2:] + 1) / w.STRIDE - 0.5 - start).clamp(min=0.1)
        first = bin_xy * (size / bins) + start + offsets * w.PSROI_OFFSET_SCALE * size
        spacing = size[:, None] / bins / w.PSROI_SAMPLES
        return first[:, :, None] + steps[: w.PSROI_SAMPLES, None] * spacing

    def pool(features: Tensor, rois: Tensor, offsets: Tensor) -> Tensor:
        points = _cross(samples(rois, offsets))
        kept = ((points >= -0.5) & (points <= last_cell + 0.5)).all(-1)
        weights = kept / kept.sum(-1, keepdim=True).clamp(min=1)
        grid = points * (2 / last_cell) - 1
        sampled = grid_sample(features, grid, padding_mode="border", align_corners=True)
        return (sampled * weights[:, None]).sum(-1)

    def by_roi(by_bin: np.ndarray) -> np.ndarray:
        return by_bin.swapaxes(0, 1).reshape(-1, w.BINS, w.BINS, by_bin.shape[-1])

    def by_bin(by_roi: np.ndarray) -> np.ndarray:
        return by_roi.reshape(len(by_roi), w.BINS**2, -1).swapaxes(0, 1)

    layout = {
        "features": data["features"].reshape(height, width, -1, w.BINS**2).transpose(3, 2, 0, 1),
        "offsets": by_bin(data["offsets"]),
    }
    if "grad" in data:
        layout["grad"] = by_bin(data["grad"]).swapaxes(1, 2)

    def read(results: Tensors) -> list[np.ndarray]:
        output, *gradients = to_arrays(results)
        output = by_roi(output.swapaxes(1, 2))
        if not gradients:
            return [output]
        points = samples(
            *(torch.tensor(x, device=device) for x in (data["rois"], layout["offsets"]))
        )
        on_kink = ((points - points.round()).abs() < _KINK_WIDTH).any(2).cpu().numpy()
        features_grad = gradients[0].transpose(2, 3, 1, 0).reshape(data["features"].shape)
        return [output, features_grad, np.ma.array(by_roi(gradients[1]), mask=by_roi(on_kink))]

    return Case(tensor_case(pool, data | layout, device).run, read)


def target_assign(data: w.Arrays, device: str) -> Case:
    num_anchors = data["matches"].shape[1]
    anchor = torch.arange(num_anchors, device=device)

    def assign(
        encoded_boxes: Tensor, labels: Tensor, starts: Tensor, matches: Tensor, negatives: Tensor
    ) -> Tensors:
        matched = matches >= 0
        truths = starts + matches.clamp(min=0)
        boxes = torch.where(matched[..., None], encoded_boxes[truths, anchor], 0)
        classes = torch.where(matched, labels[truths], 0)
        label_weights = matched.float()
        classes.view(-1).index_fill_(0, negatives, 0)
        label_weights.view(-1).index_fill_(0, negatives, 1)
        return boxes, matched.float(), classes, label_weights

    negatives = image_of_each(data["negative_splits"]) * num_anchors + data["negatives"]
    layout = {"starts": data["box_splits"][:-1, None], "negatives": negatives}
    return tensor_case(assign, data | layout, device)


def multibox_target(data: w.Arrays, device: str) -> Case:
    variances = torch.tensor(w.VARIANCES, device=device)

    def match(anchors: Tensor, boxes: Tensor, labels: Tensor, logits: Tensor) -> Tensors:
        used = 1 + int((labels >= 0).nonzero()[:, 1].max())  # Skips the padding that all share.
        iou = _iou(boxes[:, :used], anchors)
        best_iou, best_truth = iou.max(1)
        matches = _match_bipartite(iou)
        matches = torch.where((matches < 0) & (best_iou > w.MATCH_IOU), best_truth, matches)
        positive = matches >= 0
        negative = _mine(logits, positive, ~positive & (best_iou < w.MATCH_IOU))

        truths = matches.clamp(min=0)
        centres, sizes = _centres_and_sizes(boxes.take_along_dim(truths[..., None], dim=1))
        anchor_centres, anchor_sizes = _centres_and_sizes(anchors)
        deltas = [(centres - anchor_centres) / anchor_sizes, torch.log(sizes / anchor_sizes)]
        return (
            torch.where(positive[..., None], torch.cat(deltas, dim=-1) / variances, 0),
            positive.float(),
            torch.where(positive, labels.gather(1, truths) + 1, negative.int() - 1),
            (positive | negative).float(),
        )

    return tensor_case(match, data, device)


def dense_crf(data: w.Arrays, device: str) -> Case:
    kernels = crf_kernels(device)

    def refine(logits: Tensor, image: Tensor) -> Tensor:
        lattices = [(Lattice(positions), weight) for positions, weight in kernels(image)]
        refined = unary = logits.flatten(0, 1)
        for _ in range(w.CRF_STEPS):
            beliefs, refined = refined.softmax(-1), unary
            for lattice, weight in lattices:
                refined = refined.add(lattice.filter(beliefs), alpha=weight)
        return refined.softmax(-1).view_as(logits)

    return tensor_case(refine, data, device)


def deformable_attention(data: w.Arrays, device: str = "cpu") -> Case:
    """One `grid_sample` a level, with each head as an image of its own."""
    levels = w.attention_levels(data)
    cells, points = [rows * cols for rows, cols, _ in levels], [count for *_, count in levels]

    def attend(values: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        grids = (2 * locations - 1).split(points, 1)
        parts = zip(levels, values.split(cells, 2), grids, weights.split(points, 1), strict=True)
        sums = [
            (grid_sample(x.unflatten(2, level[:2]), grid, align_corners=False) * by[:, None]).sum(2)
            for level, x, grid, by in parts
        ]
        return sum(sums[1:], sums[0])

    layout = HeadsFirst(data)
    run = tensor_case(attend, layout.inputs, device).run
    return Case(run, lambda results: layout.restore(to_arrays(results)))


def soft_nms(data: w.Arrays, device: str) -> Case:
    """Decays every score in each step, and so never waits for the GPU."""

    def suppress(boxes: Tensor, scores: Tensor) -> Tensors:
        corners = boxes.T.contiguous()
        areas = (corners[2:] - corners[:2]).prod(0)
        table, kept = torch.cat([corners, areas[None]]), []
        for _ in range(w.SOFT_NMS_KEEP):
            score, index = scores.max(0, keepdim=True)
            kept.append((index, score))
            box = table.index_select(1, index)
            sides = corners[2:].minimum(box[2:4]) - corners[:2].maximum(box[:2])
            shared = torch.mul(*sides.clamp_(min=0))
            iou = shared / (areas + box[4] - shared)
            scores = iou.square_().div_(-w.SOFT_NMS_SIGMA).exp_().mul_(scores)
            scores.index_fill_(0, index, 0)
        indices, decayed = map(torch.cat, zip(*kept, strict=True))
        above = decayed > w.SOFT_NMS_THRESHOLD
        return torch.where(above, indices, -1), decayed * above

    return tensor_case(suppress, data, device)


def rotated_box_iou(data: w.Arrays, device: str = "cpu") -> Case:
    def overlap(boxes: Tensor, truths: Tensor) -> Tensor:
        return torch_rotated.iou(boxes[:, None], truths[None])

    return tensor_case(overlap, data, device)


def rotated_nms(data: w.Arrays, device: str) -> Case:
    def suppress(boxes: Tensor, scores: Tensor) -> Tensor:
        order = scores.argsort(descending=True, stable=True)
        return order[torch_rotated.survivors(boxes[order], w.ROTATED_NMS_IOU)][: w.NMS_KEEP]

    case = tensor_case(suppress, data, device)
    return Case(case.run, lambda kept: padded_indices(case.read(kept), data))


def rotated_roi_align(data: w.Arrays, device: str = "cpu") -> Case:
    batch, height, width, channels = data["features"].shape
    side, size = w.BINS * w.ALIGN_SAMPLES, torch.tensor([width, height], device=device)
    fractions = (torch.arange(side, device=device) + 0.5) / side - 0.5
    # A GPU thread walks all of an image's channels, so thin slices keep more threads busy.
    slices = channels // math.gcd(channels, 8)

    def align(features: Tensor, rois: Tensor) -> Tensor:
        boxes = rois[:, 1:, None, None]
        x, y, box_width, box_height = (boxes[:, :4] / w.ROTATED_STRIDE).unbind(1)
        u, v = fractions * box_width, fractions[:, None] * box_height
        cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
        points = torch.stack([x + u * cos - v * sin, y + u * sin + v * cos], -1)
        points = points.view(batch, 1, -1, side, 2)
        # ROI align repeats the border for a cell's width, and gives 0 past that.
        inside = ((points >= -0.5) & (points <= size + 0.5)).all(-1, keepdim=True)
        clamped = torch.minimum(points.clamp(min=0.5), size - 0.5)
        grid = torch.where(inside, clamped * (2 / size) - 1, -3)
        grid = grid.expand(-1, slices, -1, -1, -1).flatten(0, 1)
        sampled = grid_sample(
            features.view(batch * slices, -1, height, width), grid, align_corners=False
        )
        return avg_pool2d(sampled.view(batch, channels, -1, side), w.ALIGN_SAMPLES)

    def read(results: Tensors) -> list[np.ndarray]:
        output, *gradients = to_channels_last(to_arrays(results), data)
        return [output.reshape(-1, w.BINS, w.BINS, channels), *gradients]

    stacked = {"grad": data["grad"].reshape(batch, -1, w.BINS, channels)} if "grad" in data else {}
    return Case(tensor_case(align, to_channels_first(data | stacked), device).run, read)


def _cross(points: Tensor) -> Tensor:
    """From `(..., n, 2)` to the `(..., n * n, 2)` grid of every x with every y, row by row."""
    x, y = torch.broadcast_tensors(points[..., None, :, 0], points[..., :, None, 1])
    return torch.stack([x, y], dim=-1).flatten(-3, -2)


def _centres_and_sizes(boxes: Tensor) -> Tensors:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _iou(boxes: Tensor, anchors: Tensor) -> Tensor:
    """`(batch, truths, anchors)`. Padding has no area, and so overlaps nothing."""
    truth, anchor = boxes[..., None], anchors.T.contiguous()
    sides = truth[:, :, 2:].minimum(anchor[2:]) - truth[:, :, :2].maximum(anchor[:2])
    shared = torch.mul(*sides.clamp_(min=0).unbind(2))
    areas = (truth[:, :, 2:] - truth[:, :, :2]).prod(2) + (anchor[2:] - anchor[:2]).prod(0)
    return shared / (areas - shared)


def _match_bipartite(iou: Tensor) -> Tensor:
    """Each anchor's truth under greedy matching, or -1. Overwrites `iou`.

    A truth and an anchor that are each other's best would be paired sooner or later, so a round
    pairs all of those at once. A few rounds then do the work of one per truth.
    """
    truths = torch.arange(iou.shape[1], device=iou.device)
    matches = torch.full_like(iou[:, 0], -1, dtype=torch.int64)
    while True:
        overlap, wanted = iou.max(2)
        if not (waiting := overlap > 1e-6).any():
            return matches
        paired = waiting & (iou.take_along_dim(wanted[:, None], dim=2).argmax(1) == truths)
        matches.scatter_reduce_(1, wanted, torch.where(paired, truths, -1), "amax")
        iou.masked_fill_(paired[..., None] | (matches[:, None] >= 0), 0)


def _mine(logits: Tensor, positive: Tensor, candidate: Tensor) -> Tensor:
    """The candidates least sure of being background."""
    quota = w.NEGATIVES_PER_POSITIVE * positive.sum(1, keepdim=True)
    background = torch.where(candidate, logits.softmax(-1)[..., 0], torch.inf)
    hardest = background.topk(min(int(quota.max()), logits.shape[1]), largest=False).indices
    taken = torch.arange(hardest.shape[1], device=logits.device) < quota
    return torch.zeros_like(candidate).scatter_(1, hardest, taken) & candidate

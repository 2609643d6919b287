"""Vectorised PyTorch versions of the ops that torchvision lacks. ROIs are all of one image."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from benchmarks import workloads as w
from benchmarks.contenders import Case, image_of_each
from benchmarks.contenders.torch_case import tensor_case, to_arrays
from benchmarks.contenders.torch_lattice import Lattice, crf_kernels

Tensors = tuple[Tensor, ...]

# grid_sample takes coordinates in -1..1, and the round trip moves a sample by up to this many
# cells. Across a pixel's centre, that changes the slope.
_KINK_WIDTH = 2e-5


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

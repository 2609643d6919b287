"""detops's raw kernels on PyTorch tensors, composed as `detops.ops` composes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import workloads as w
from benchmarks.contenders import Case, matching_summary
from benchmarks.contenders.torch_case import tensor_case, to_arrays, to_tensors

Tensors = tuple[Tensor, ...]
Run = Callable[..., Any]  # `detops_kernels.run`, with or without `deterministic=True`.

_POSITION_SENSITIVE = {"group_rows": w.BINS, "group_cols": w.BINS}
_LEVEL_SLOTS = 8  # The multilevel ops take this many maps, of which they read `levels`.


def roi_max_pool(data: w.Arrays, device: str, run: Run) -> Case:
    inputs = to_tensors(data, device)
    pool = _bind_rois(run, inputs)
    return _pooling_case(pool, inputs, "RoiMaxPool", ["RoiMaxPoolGrad"])


def roi_bilinear_pool(data: w.Arrays, device: str, run: Run) -> Case:
    unit = data | {"rois": data["unit_rois"]}
    return _sampling_case(unit, device, partial(run, method="bilinear"))


def roi_align(data: w.Arrays, device: str, run: Run) -> Case:
    align = partial(run, method="align", sampling_ratio=w.ALIGN_SAMPLES, aligned=True)
    return _sampling_case(data, device, align)


def multilevel_roi_align(data: w.Arrays, device: str, run: Run) -> Case:
    inputs, strides = to_tensors(data, device), list(w.PYRAMID.values())
    maps = [inputs[name] for name in w.PYRAMID]
    maps += [maps[0].new_empty(0, 0, 0, 0)] * (_LEVEL_SLOTS - len(maps))
    align = partial(
        run,
        **{f"level{level}": x for level, x in enumerate(maps)},
        rois=inputs["rois"][None],
        rows=w.BINS,
        cols=w.BINS,
        spatial_scale=1 / strides[0],
        levels=len(strides),
        sampling_ratio=w.ALIGN_SAMPLES,
        aligned=False,
        canonical_level=strides.index(16),
    )

    def call() -> Tensors:
        output = align("MultilevelRoiAlign")[0]
        if "grad" not in inputs:
            return (output,)
        return output, *align("MultilevelRoiAlignGrad", grad=inputs["grad"][None])[: len(strides)]

    return Case(call, to_arrays)


def rotated_roi_align(data: w.Arrays, device: str, run: Run) -> Case:
    inputs = to_tensors(data, device)
    align = partial(
        _bind_rois(run, inputs), spatial_scale=1 / w.ROTATED_STRIDE, sampling_ratio=w.ALIGN_SAMPLES
    )
    return _pooling_case(align, inputs, "RotatedRoiAlign", ["RotatedRoiAlignGrad"])


def psroi_pool(data: w.Arrays, device: str, run: Run) -> Case:
    return _sampling_case(data, device, partial(run, method="average", **_POSITION_SENSITIVE))


def deformable_psroi_pool(data: w.Arrays, device: str, run: Run) -> Case:
    pool = partial(
        run,
        method="deformable",
        sampling_ratio=w.PSROI_SAMPLES,
        offset_scale=w.PSROI_OFFSET_SCALE,
        **_POSITION_SENSITIVE,
    )
    return _sampling_case(data, device, pool)


def deform_conv2d(data: w.Arrays, device: str, run: Run) -> Case:
    inputs = to_tensors(data, device)
    offsets, kernel = inputs["offsets"], inputs["kernel"]
    matrix = kernel.flatten(0, 2)
    sample = partial(
        run,
        features=inputs["features"],
        offsets=offsets,
        mask=offsets.new_empty(*offsets.shape[:3], 0),
        pixels=torch.arange(offsets.shape[:3].numel(), device=device),
        kernel_rows=kernel.shape[0],
        kernel_cols=kernel.shape[1],
        dilation_y=w.CONV_DILATION,
        dilation_x=w.CONV_DILATION,
        padding_y=w.CONV_PADDING,
        padding_x=w.CONV_PADDING,
    )

    def convolve() -> Tensors:
        columns = sample("DeformSample")
        output = (columns.flatten(1) @ matrix).view(*offsets.shape[:3], -1)
        if "grad" not in inputs:
            return (output,)
        grad = inputs["grad"].flatten(0, 2)
        columns_grad = (grad @ matrix.T).view_as(columns)
        return (
            output,
            sample("DeformSampleGrad", grad=columns_grad),
            sample("DeformSampleOffsetsGrad", grad=columns_grad)[0].view_as(offsets),
            (columns.flatten(1).T @ grad).view_as(kernel),
        )

    return Case(convolve, to_arrays)


def deformable_attention(data: w.Arrays, device: str, run: Run) -> Case:
    inputs, levels = to_tensors(data, device), np.array(w.attention_levels(data))
    values, locations, weights = inputs["values"], inputs["locations"], inputs["weights"]
    cells = levels[:, 0] * levels[:, 1]
    by_point = np.column_stack([cells.cumsum() - cells, levels[:, :2]]).repeat(levels[:, 2], axis=0)
    attend = partial(
        run,
        values=values,
        levels=torch.tensor(by_point, device=device),
        locations=locations.flatten(3, -2),
        weights=weights.flatten(3),
    )

    def call() -> Tensors:
        output = attend("DeformableAttention")
        if "grad" not in inputs:
            return (output.flatten(2),)
        gradients = attend("DeformableAttentionGrad", grad=inputs["grad"].view_as(output))
        return output.flatten(2), *map(Tensor.view_as, gradients, (values, locations, weights))

    return Case(call, to_arrays)


def multibox_target(data: w.Arrays, device: str, run: Run) -> Case:
    variances = ["variance_x", "variance_y", "variance_width", "variance_height"]
    match = partial(
        run,
        **to_tensors(data | {"anchors": data["anchors"][None]}, device),
        overlap_threshold=w.MATCH_IOU,
        negative_mining_ratio=w.NEGATIVES_PER_POSITIVE,
        negative_mining_thresh=w.MATCH_IOU,
        **dict(zip(variances, w.VARIANCES, strict=True)),
    )
    return Case(lambda: match("MultiBoxTarget")[:4], to_arrays)


def target_assign(data: w.Arrays, device: str, run: Run) -> Case:
    return Case(partial(run, "TargetAssign", **to_tensors(data, device)), to_arrays)


def linear_assignment(data: w.Arrays, device: str, run: Run) -> Case:
    match = partial(run, "LinearAssignment", **to_tensors(data, device))
    return Case(match, lambda matches: matching_summary(matches.cpu().numpy(), data))


def nms(data: w.Arrays, device: str, run: Run) -> Case:
    suppress = partial(run, "Nms", max_outputs=w.NMS_KEEP, iou_threshold=w.NMS_IOU)
    return _suppression_case(data, device, suppress)


def soft_nms(data: w.Arrays, device: str, run: Run) -> Case:
    settings = {"sigma": w.SOFT_NMS_SIGMA, "score_threshold": w.SOFT_NMS_THRESHOLD}
    suppress = partial(run, "SoftNms", max_outputs=w.SOFT_NMS_KEEP, **settings)
    return _suppression_case(data, device, suppress)


def rotated_nms(data: w.Arrays, device: str, run: Run) -> Case:
    suppress = partial(run, "RotatedNms", max_outputs=w.NMS_KEEP, iou_threshold=w.ROTATED_NMS_IOU)
    return _suppression_case(data, device, suppress)


def rotated_box_iou(data: w.Arrays, device: str, run: Run) -> Case:
    def overlap(boxes: Tensor, truths: Tensor) -> Tensor:
        return run("RotatedBoxIou", boxes1=boxes[None], boxes2=truths[None])[0]

    return tensor_case(overlap, data, device)


def dense_crf(data: w.Arrays, device: str, run: Run) -> Case:
    widths = [[w.GAUSSIAN_STD] * 2 + [1] * 3, [w.BILATERAL_STD] * 2 + [w.COLOR_STD] * 3]
    stds = torch.tensor(widths, dtype=torch.float32, device=device)
    weights = torch.tensor([w.GAUSSIAN_WEIGHT, w.BILATERAL_WEIGHT], dtype=stds.dtype, device=device)
    gains = weights[:, None, None].repeat(1, 1, data["logits"].shape[-1])

    def refine(logits: Tensor, image: Tensor) -> Tensor:
        refined = run(
            "DenseCrf",
            logits=logits[None],
            image=image[None].float(),
            stds=stds,
            gains=gains,
            kernels="spatial symmetric,bilateral symmetric",
            iterations=w.CRF_STEPS,
        )
        return refined[0].softmax(-1)

    return tensor_case(refine, data, device)


def _suppression_case(data: w.Arrays, device: str, run: Run) -> Case:
    one_class = torch.empty(1, 0, dtype=torch.int32, device=device)

    def suppress(boxes: Tensor, scores: Tensor) -> Tensors:
        *kept, _ = run(boxes=boxes[None], scores=scores[None], labels=one_class)
        return tuple(x[0] for x in kept)

    return tensor_case(suppress, data, device)


def _sampling_case(data: w.Arrays, device: str, run: Run) -> Case:
    inputs = to_tensors(data, device)
    if "offsets" in inputs:
        offsets, gradient_ops = inputs["offsets"][None], ["RoiSampleGrad", "RoiSampleOffsetsGrad"]
    else:
        offsets, gradient_ops = torch.empty(0, 0, 0, 0, 0, device=device), ["RoiSampleGrad"]
    sample = partial(_bind_rois(run, inputs), offsets=offsets)
    return _pooling_case(sample, inputs, "RoiSample", gradient_ops)


def _bind_rois(run: Run, inputs: dict[str, Tensor]) -> Run:
    grid = {"rows": w.BINS, "cols": w.BINS, "spatial_scale": 1 / w.STRIDE}
    return partial(run, features=inputs["features"], rois=inputs["rois"][None], **grid)


def _pooling_case(run: Run, inputs: dict[str, Tensor], op: str, gradient_ops: list[str]) -> Case:
    calls = [partial(run, op)]
    if "grad" in inputs:
        calls += [partial(run, name, grad=inputs["grad"][None]) for name in gradient_ops]
    # The raw ops take lists of ROIs, and what they return for each ROI has that extra axis too.
    return Case(
        lambda: tuple(call() for call in calls),
        lambda results: [x[0] if x.ndim == 5 else x for x in to_arrays(results)],
    )

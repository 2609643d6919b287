"""detops's raw kernels on PyTorch tensors, composed as `detops.ops` composes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import workloads as w
from benchmarks.contenders import Case
from benchmarks.contenders.torch_case import tensor_case, to_arrays, to_tensors
from benchmarks.contenders.torch_lattice import crf_kernels

Tensors = tuple[Tensor, ...]
Run = Callable[..., Any]  # `detops_kernels.run`, with or without `deterministic=True`.

_POSITION_SENSITIVE = {"group_rows": w.BINS, "group_cols": w.BINS}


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


def nms(data: w.Arrays, device: str, run: Run) -> Case:
    one_class = torch.empty(1, 0, dtype=torch.int32, device=device)
    limited = partial(run, max_outputs=w.NMS_KEEP, iou_threshold=w.NMS_IOU)

    def suppress(boxes: Tensor, scores: Tensor) -> Tensor:
        indices, _ = limited("Nms", boxes=boxes[None], scores=scores[None], labels=one_class)
        return indices[0]

    return tensor_case(suppress, data, device)


def dense_crf(data: w.Arrays, device: str, run: Run) -> Case:
    kernels = crf_kernels(device)

    def build_update(positions: Tensor, gains: Tensor) -> Run:
        weights, vertices, neighbours, counts = run("LatticeBuild", positions=positions[None])
        on_lattice = partial(run, vertices=vertices, neighbours=neighbours, counts=counts)
        ones = torch.ones_like(weights[..., :1])
        mass = on_lattice(
            "LatticeFilter", values=ones, splat_weights=weights, slice_weights=weights
        )
        weights = weights * torch.rsqrt(mass + 1e-20)
        return partial(
            on_lattice, "MeanFieldUpdate", gains=gains, splat_weights=weights, slice_weights=weights
        )

    def refine(logits: Tensor, image: Tensor) -> Tensor:
        updates = [
            build_update(positions, logits.new_full(logits.shape[-1:], weight))
            for positions, weight in kernels(image)
        ]
        refined = unary = logits.flatten(0, 1)[None]
        for _ in range(w.CRF_STEPS):
            previous, refined = refined, unary
            for update in updates:
                refined = update(logits=previous, base=refined)
        return refined.softmax(-1).view_as(logits)

    return tensor_case(refine, data, device)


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

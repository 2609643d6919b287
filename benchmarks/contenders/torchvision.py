"""torchvision's native ops, on either device. They copy any other layout to channels-first."""

from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor
from torchvision import ops

from benchmarks import workloads as w
from benchmarks.contenders import Case, padded_indices
from benchmarks.contenders.torch_case import channels_first_case, tensor_case


def versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "torchvision": torchvision.__version__}


def roi_max_pool(data: w.Arrays, device: str = "cpu") -> Case:
    def pool(features: Tensor, rois: Tensor) -> Tensor:
        return ops.roi_pool(features, rois, w.BINS, 1 / w.STRIDE)

    return channels_first_case(pool, data, device)


def roi_align(data: w.Arrays, device: str = "cpu") -> Case:
    def align(features: Tensor, rois: Tensor) -> Tensor:
        return ops.roi_align(features, rois, w.BINS, 1 / w.STRIDE, w.ALIGN_SAMPLES, aligned=True)

    return channels_first_case(align, data, device)


def multilevel_roi_align(data: w.Arrays, device: str = "cpu") -> Case:
    pooler = ops.MultiScaleRoIAlign(list(w.PYRAMID), w.BINS, w.ALIGN_SAMPLES)
    batch, height, width, _ = data["p2"].shape
    sizes = [(height * w.PYRAMID["p2"], width * w.PYRAMID["p2"])] * batch

    def align(p2: Tensor, p3: Tensor, p4: Tensor, p5: Tensor, boxes: Tensor) -> Tensor:
        return pooler({"p2": p2, "p3": p3, "p4": p4, "p5": p5}, list(boxes), sizes)

    boxes = data["rois"][:, 1:].reshape(batch, -1, 4)
    return channels_first_case(align, data | {"boxes": boxes}, device)


def psroi_pool(data: w.Arrays, device: str = "cpu") -> Case:
    def pool(features: Tensor, rois: Tensor) -> Tensor:
        return ops.ps_roi_pool(features, rois, w.BINS, 1 / w.STRIDE)

    return channels_first_case(pool, data, device)


def deform_conv2d(data: w.Arrays, device: str = "cpu") -> Case:
    def convolve(features: Tensor, offsets: Tensor, kernel: Tensor) -> Tensor:
        return ops.deform_conv2d(
            features, offsets, kernel, padding=w.CONV_PADDING, dilation=w.CONV_DILATION
        )

    return channels_first_case(convolve, data, device)


def nms(data: w.Arrays, device: str = "cpu") -> Case:
    def suppress(boxes: Tensor, scores: Tensor) -> Any:
        if scores.ndim == 2:  # Image by image, as `batched_nms` does for so many boxes.
            return tuple(map(suppress, boxes, scores))
        return ops.nms(boxes, scores, w.NMS_IOU)[: w.NMS_KEEP]

    case = tensor_case(suppress, {name: x.squeeze() for name, x in data.items()}, device)
    return Case(case.run, lambda kept: padded_indices(case.read(kept), data))


def has_rotated_iou() -> bool:
    return hasattr(torch.ops.torchvision, "box_iou_rotated")


def rotated_box_iou(data: w.Arrays, device: str = "cpu") -> Case:
    def overlap(boxes: Tensor, truths: Tensor) -> Tensor:
        return ops.box_iou(boxes, truths, fmt="cxcywhr")

    counterclockwise_degrees = np.array([1, 1, 1, 1, -180 / np.pi], np.float32)
    layout = {name: data[name] * counterclockwise_degrees for name in ("boxes", "truths")}
    return tensor_case(overlap, layout, device)

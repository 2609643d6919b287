"""OpenVINO, as one-op models compiled for latency. It has no backward passes."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import workloads as w
from benchmarks.contenders import (
    Case,
    padded_indices,
    padded_with_scores,
    to_channels_first,
    to_channels_last,
)
from benchmarks.contenders.heads_first import HeadsFirst
from benchmarks.report import usable_cores

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report usage.

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402
from openvino.utils.node_factory import NodeFactory  # noqa: E402

_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 where the CPU has it.
    "INFERENCE_NUM_THREADS": usable_cores(),
    "ENABLE_HYPER_THREADING": True,
}


def versions() -> dict[str, str]:
    return {"openvino": ov.__version__.partition("-")[0]}


def roi_max_pool(data: w.Arrays) -> Case:
    def pool(features: Any, rois: Any) -> Any:
        return ops.roi_pooling(features, rois, [w.BINS, w.BINS], 1 / w.STRIDE, "max")

    return _map_case(pool, data)


def roi_bilinear_pool(data: w.Arrays) -> Case:
    def pool(features: Any, unit_rois: Any) -> Any:
        return ops.roi_pooling(features, unit_rois, [w.BINS, w.BINS], 1.0, "bilinear")

    return _map_case(pool, data)


def roi_align(data: w.Arrays) -> Case:
    def align(features: Any, boxes: Any, images: Any) -> Any:
        return ops.roi_align(
            features,
            boxes,
            images,
            pooled_h=w.BINS,
            pooled_w=w.BINS,
            sampling_ratio=w.ALIGN_SAMPLES,
            spatial_scale=1 / w.STRIDE,
            mode="avg",
            aligned_mode="half_pixel_for_nn",
        )

    rois = data["rois"]
    return _map_case(align, data | {"boxes": rois[:, 1:], "images": rois[:, 0].astype(np.int32)})


def multilevel_roi_align(data: w.Arrays) -> Case:
    """The op takes one image, so a batch has a node for each."""
    settings = {
        "output_size": w.BINS,
        "sampling_ratio": w.ALIGN_SAMPLES,
        "pyramid_scales": list(w.PYRAMID.values()),
        "aligned": False,
    }
    batch = len(data["p2"])

    def align(boxes: Any, p2: Any, p3: Any, p4: Any, p5: Any) -> Any:
        parts = (ops.split(x, 0, batch).outputs() for x in (boxes, p2, p3, p4, p5))
        make = functools.partial(
            NodeFactory("opset6").create, "ExperimentalDetectronROIFeatureExtractor"
        )
        pooled = [make(list(image), settings).output(0) for image in zip(*parts, strict=True)]
        return ops.concat(pooled, 0)

    return _map_case(align, data | {"boxes": data["rois"][:, 1:]})


def deformable_psroi_pool(data: w.Arrays) -> Case:
    def pool(features: Any, rois: Any, offsets: Any) -> Any:
        return ops.deformable_psroi_pooling(
            features,
            rois,
            output_dim=features.shape[1] // w.BINS**2,
            spatial_scale=1 / w.STRIDE,
            group_size=w.BINS,
            spatial_bins_x=w.PSROI_SAMPLES,
            spatial_bins_y=w.PSROI_SAMPLES,
            trans_std=w.PSROI_OFFSET_SCALE,
            part_size=w.BINS,
            offsets=offsets,
        )

    return _map_case(pool, data)


def deform_conv2d(data: w.Arrays) -> Case:
    # A constant, as in a deployed model, so that OpenVINO repacks it once.
    kernel = ops.constant(to_channels_first(data)["kernel"])

    def convolve(features: Any, offsets: Any) -> Any:
        return ops.deformable_convolution(
            features,
            offsets,
            kernel,
            strides=[1, 1],
            pads_begin=[w.CONV_PADDING] * 2,
            pads_end=[w.CONV_PADDING] * 2,
            dilations=[w.CONV_DILATION] * 2,
            deformable_group=offsets.shape[1] // (2 * 3 * 3),
            bilinear_interpolation_pad=True,
        )

    return _map_case(convolve, data)


def deformable_attention(data: w.Arrays) -> Case:
    """One `GridSample` a level, with each head as an image of its own."""
    levels = w.attention_levels(data)
    cells, points = [rows * cols for rows, cols, _ in levels], [count for *_, count in levels]

    def attend(values: Any, locations: Any, weights: Any) -> Any:
        grids = ops.subtract(ops.multiply(locations, np.float32(2)), np.float32(1))
        parts = [
            ops.variadic_split(values, 2, cells).outputs(),
            ops.variadic_split(grids, 1, points).outputs(),
            ops.variadic_split(ops.unsqueeze(weights, 1), 2, points).outputs(),
        ]
        sums = []
        for (rows, cols, _), x, grid, by in zip(levels, *parts, strict=True):
            sampled = ops.grid_sample(ops.reshape(x, [0, 0, rows, cols], True), grid, {})
            sums.append(ops.reduce_sum(ops.multiply(sampled, by), 2))
        return functools.reduce(ops.add, sums)

    layout = HeadsFirst(data)
    return Case(_compile(attend, layout.inputs), lambda results: layout.restore([results[0]]))


def nms(data: w.Arrays) -> Case:
    def suppress(boxes: Any, scores: Any) -> Any:
        limits = _limits(w.NMS_KEEP, w.NMS_IOU)
        return ops.non_max_suppression(boxes, scores, *limits, sort_result_descending=False)

    run = _compile(suppress, _of_one_class(data))
    return Case(run, lambda results: padded_indices(_by_image(results[0], data), data))


def soft_nms(data: w.Arrays) -> Case:
    def suppress(boxes: Any, scores: Any) -> Any:
        limits = _limits(w.SOFT_NMS_KEEP, 1, w.SOFT_NMS_THRESHOLD, w.SOFT_NMS_SIGMA / 2)
        return ops.non_max_suppression(boxes, scores, *limits, sort_result_descending=False)

    def read(results: Any) -> list[np.ndarray]:
        return padded_with_scores(_by_image(results[0], data), _by_image(results[1], data), data)

    return Case(_compile(suppress, _of_one_class(data), outputs=2), read)


def rotated_nms(data: w.Arrays) -> Case:
    def suppress(boxes: Any, scores: Any) -> Any:
        limits = _limits(w.NMS_KEEP, w.ROTATED_NMS_IOU, 0)
        return ops.nms_rotated(boxes, scores, *limits, sort_result_descending=False, clockwise=True)

    run = _compile(suppress, _of_one_class(data))
    return Case(run, lambda results: padded_indices(_by_image(results[0], data), data))


def _limits(max_outputs: int, *thresholds: float) -> list[Any]:
    return [ops.constant([max_outputs]), *(ops.constant([x], np.float32) for x in thresholds)]


def _of_one_class(data: w.Arrays) -> w.Arrays:
    count, coordinates = data["boxes"].shape[-2:]
    boxes = data["boxes"].reshape(-1, count, coordinates)
    return {"boxes": boxes, "scores": data["scores"].reshape(-1, 1, count)}


def _by_image(selected: np.ndarray, data: w.Arrays) -> list[np.ndarray]:
    """From rows of (image, class, value), each image's values."""
    images, _, values = selected.T
    return [values[images == image] for image in range(data["scores"][..., 0].size)]


def _map_case(function: Callable[..., Any], data: w.Arrays) -> Case:
    run = _compile(function, to_channels_first(data))
    return Case(run, lambda results: to_channels_last([results[0]], data))


def _compile(function: Callable[..., Any], data: w.Arrays, outputs: int = 1) -> Callable[[], Any]:
    """A call that runs `function`'s model without copying its inputs or its first `outputs`."""
    inputs = [data[name] for name in inspect.signature(function).parameters]
    parameters = [ops.parameter(array.shape, array.dtype) for array in inputs]
    model = ov.Model(function(*parameters).outputs()[:outputs], parameters)
    tensors = [ov.Tensor(np.ascontiguousarray(array)) for array in inputs]

    @functools.cache  # In the first call, so that the model's buffers count among its memory.
    def request() -> Any:
        made = ov.Core().compile_model(model, "CPU", _SETTINGS).create_infer_request()
        for index, tensor in enumerate(tensors):
            made.set_input_tensor(index, tensor)
        return made

    return lambda: request().infer(share_outputs=True)

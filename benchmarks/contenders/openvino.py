"""OpenVINO, as one-op models compiled for latency. It has no backward passes."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import workloads as w
from benchmarks.contenders import Case, padded_indices, to_channels_first, to_channels_last
from benchmarks.report import usable_cores

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report usage.

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402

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


def nms(data: w.Arrays) -> Case:
    def suppress(boxes: Any, scores: Any) -> Any:
        limits = ops.constant([w.NMS_KEEP]), ops.constant([w.NMS_IOU], np.float32)
        return ops.non_max_suppression(boxes, scores, *limits, sort_result_descending=False)

    scores = data["scores"].reshape(-1, 1, data["scores"].shape[-1])
    run = _compile(suppress, {"boxes": data["boxes"].reshape(len(scores), -1, 4), "scores": scores})

    def read(selected: np.ndarray) -> list[np.ndarray]:
        images, _, indices = selected.T
        return padded_indices((indices[images == image] for image in range(len(scores))), data)

    return Case(run, read)


def _map_case(function: Callable[..., Any], data: w.Arrays) -> Case:
    return Case(_compile(function, to_channels_first(data)), lambda x: to_channels_last([x]))


def _compile(function: Callable[..., Any], data: w.Arrays) -> Callable[[], np.ndarray]:
    """A call that runs `function`'s model without copying its inputs or its output."""
    inputs = [data[name] for name in inspect.signature(function).parameters]
    parameters = [ops.parameter(array.shape, array.dtype) for array in inputs]
    model = ov.Model([function(*parameters).output(0)], parameters)
    tensors = [ov.Tensor(np.ascontiguousarray(array)) for array in inputs]

    @functools.cache  # In the first call, so that the model's buffers count among its memory.
    def request() -> Any:
        made = ov.Core().compile_model(model, "CPU", _SETTINGS).create_infer_request()
        for index, tensor in enumerate(tensors):
            made.set_input_tensor(index, tensor)
        return made

    return lambda: request().infer(share_outputs=True)[0]

"""MXNet, where most of these ops were first written."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np

from benchmarks import workloads as w
from benchmarks.contenders import DIFFERENTIABLE, Case, to_channels_first, to_channels_last


def versions() -> dict[str, str]:
    return {"mxnet": mx.__version__}


def roi_max_pool(data: w.Arrays) -> Case:
    def pool(features: Any, rois: Any) -> Any:
        return mx.nd.ROIPooling(features, rois, (w.BINS, w.BINS), 1 / w.STRIDE)

    return _pooling_case(pool, data)


def roi_align(data: w.Arrays) -> Case:
    def align(features: Any, rois: Any) -> Any:
        return mx.nd.contrib.ROIAlign(
            features, rois, (w.BINS, w.BINS), 1 / w.STRIDE, w.ALIGN_SAMPLES, aligned=True
        )

    return _pooling_case(align, data)


def deformable_psroi_pool(data: w.Arrays) -> Case:
    def pool(features: Any, rois: Any, offsets: Any) -> Any:
        return mx.nd.contrib.DeformablePSROIPooling(
            features,
            rois,
            offsets,
            spatial_scale=1 / w.STRIDE,
            output_dim=features.shape[1] // w.BINS**2,
            group_size=w.BINS,
            pooled_size=w.BINS,
            sample_per_part=w.PSROI_SAMPLES,
            trans_std=w.PSROI_OFFSET_SCALE,
        )

    return _pooling_case(pool, data)


def multibox_target(data: w.Arrays) -> Case:
    anchors = mx.nd.array(data["anchors"][None])
    truths = mx.nd.array(np.dstack([data["labels"], data["boxes"]]))
    logits = mx.nd.array(data["logits"].transpose(0, 2, 1))

    def run() -> Any:
        targets = mx.nd.contrib.MultiBoxTarget(
            anchors,
            truths,
            logits,
            overlap_threshold=w.MATCH_IOU,
            negative_mining_ratio=w.NEGATIVES_PER_POSITIVE,
            negative_mining_thresh=w.MATCH_IOU,
            variances=w.VARIANCES,
        )
        mx.nd.waitall()
        return targets

    def read(targets: Any) -> list[np.ndarray]:
        boxes, box_mask, labels = (array.asnumpy() for array in targets)
        return [boxes.reshape(*labels.shape, 4), box_mask[:, ::4], labels, labels >= 0]

    return Case(run, read)


def _pooling_case(function: Callable[..., Any], data: w.Arrays) -> Case:
    arrays = {name: mx.nd.array(array) for name, array in to_channels_first(data).items()}
    inputs = {name: arrays[name] for name in inspect.signature(function).parameters}
    backward = "grad" in data
    sources = [inputs[name] for name in DIFFERENTIABLE if backward and name in inputs]

    @functools.cache  # In the first call, so that the gradients count among its memory.
    def attach_gradients() -> None:
        for source in sources:
            source.attach_grad()

    def run() -> list[Any]:
        attach_gradients()
        with mx.autograd.record() if backward else mx.autograd.pause():
            output = function(**inputs)
        if backward:
            output.backward(arrays["grad"])
        mx.nd.waitall()
        return [output, *(source.grad for source in sources)]

    return Case(run, lambda results: to_channels_last([array.asnumpy() for array in results], data))

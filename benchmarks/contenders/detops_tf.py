"""detops, through its public TensorFlow functions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

import detops
from benchmarks import workloads as w
from benchmarks.contenders import (
    GRAPH,
    Case,
    Mode,
    matching_summary,
    to_channels_first,
    to_channels_last,
)
from benchmarks.contenders.tf_case import graph_case


def versions() -> dict[str, str]:
    return {"detops": detops.__version__, "detops instruction set": detops.build_info()["isa"]}


def roi_max_pool(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def pool(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_pool(
            features, rois, w.BINS, spatial_scale=1 / w.STRIDE, data_format=mode.data_format
        )

    return _map_case(pool, data, mode)


def roi_bilinear_pool(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def pool(features: tf.Tensor, unit_rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_pool(
            features, unit_rois, w.BINS, method="bilinear", data_format=mode.data_format
        )

    return _map_case(pool, data, mode)


def roi_align(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def align(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_align(
            features,
            rois,
            w.BINS,
            spatial_scale=1 / w.STRIDE,
            sampling_ratio=w.ALIGN_SAMPLES,
            data_format=mode.data_format,
        )

    return _map_case(align, data, mode)


def multilevel_roi_align(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def align(p2: tf.Tensor, p3: tf.Tensor, p4: tf.Tensor, p5: tf.Tensor, rois: tf.Tensor) -> Any:
        return detops.multilevel_roi_align(
            [p2, p3, p4, p5],
            rois,
            w.BINS,
            spatial_scales=[1 / stride for stride in w.PYRAMID.values()],
            sampling_ratio=w.ALIGN_SAMPLES,
            aligned=False,
            data_format=mode.data_format,
        )

    return _map_case(align, data, mode)


def rotated_roi_align(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def align(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return detops.rotated_roi_align(
            features,
            rois,
            w.BINS,
            spatial_scale=1 / w.ROTATED_STRIDE,
            sampling_ratio=w.ALIGN_SAMPLES,
            data_format=mode.data_format,
        )

    return _map_case(align, data, mode)


def deformable_psroi_pool(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def pool(features: tf.Tensor, rois: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        return detops.deformable_psroi_pool(
            features,
            rois,
            offsets,
            w.BINS,
            spatial_scale=1 / w.STRIDE,
            sampling_ratio=w.PSROI_SAMPLES,
            offset_scale=w.PSROI_OFFSET_SCALE,
            data_format=mode.data_format,
        )

    return _map_case(pool, data, mode)


def deform_conv2d(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def convolve(features: tf.Tensor, offsets: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return detops.deform_conv2d(
            features,
            offsets,
            kernel,
            padding=w.CONV_PADDING,
            dilation_rate=w.CONV_DILATION,
            data_format=mode.data_format,
        )

    return _map_case(convolve, data, mode)


def deformable_attention(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    shapes = data["level_shapes"].tolist()
    points = data["points_per_level"].tolist() if "points_per_level" in data else None

    def attend(values: tf.Tensor, locations: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return detops.deformable_attention(
            values, shapes, locations, weights, points_per_level=points
        )

    return graph_case(attend, data, mode)


def multibox_target(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def match(anchors: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor) -> Any:
        targets = detops.multibox_target(
            anchors,
            boxes,
            labels,
            logits,
            overlap_threshold=w.MATCH_IOU,
            negative_mining_ratio=w.NEGATIVES_PER_POSITIVE,
            negative_mining_thresh=w.MATCH_IOU,
            variances=w.VARIANCES,
        )
        return targets[:4]

    return graph_case(match, data, mode)


def target_assign(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def assign(
        encoded_boxes: tf.Tensor,
        labels: tf.Tensor,
        box_splits: tf.Tensor,
        matches: tf.Tensor,
        negatives: tf.Tensor,
        negative_splits: tf.Tensor,
    ) -> Any:
        truths = tf.RaggedTensor.from_row_splits(encoded_boxes, box_splits, validate=False)
        mined = tf.RaggedTensor.from_row_splits(negatives, negative_splits, validate=False)
        return detops.target_assign(truths, truths.with_values(labels), matches, mined)[:4]

    return graph_case(assign, data, mode)


def linear_assignment(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def match(costs: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return detops.linear_assignment(costs, counts)

    run = graph_case(match, data, mode).run
    return Case(run, lambda results: matching_summary(results[0].numpy(), data))


def nms(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        if scores.ndim == 1:
            return suppress(boxes[None], scores[None])[0]
        return detops.nms(boxes, scores, w.NMS_KEEP, iou_threshold=w.NMS_IOU)[0]

    return graph_case(suppress, data, mode)


def soft_nms(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> Any:
        if scores.ndim == 1:
            return [x[0] for x in suppress(boxes[None], scores[None])]
        return detops.soft_nms(
            boxes,
            scores,
            w.SOFT_NMS_KEEP,
            sigma=w.SOFT_NMS_SIGMA,
            score_threshold=w.SOFT_NMS_THRESHOLD,
        )[:2]

    return graph_case(suppress, data, mode)


def rotated_nms(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        if scores.ndim == 1:
            return suppress(boxes[None], scores[None])[0]
        return detops.rotated_nms(boxes, scores, w.NMS_KEEP, iou_threshold=w.ROTATED_NMS_IOU)[0]

    return graph_case(suppress, data, mode)


def rotated_box_iou(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    def overlap(boxes: tf.Tensor, truths: tf.Tensor) -> tf.Tensor:
        return detops.rotated_box_iou(boxes, truths)

    return graph_case(overlap, data, mode)


def dense_crf(data: w.Arrays, mode: Mode = GRAPH) -> Case:
    kernels = [
        detops.CRFKernel(w.GAUSSIAN_STD, weight=w.GAUSSIAN_WEIGHT),
        detops.CRFKernel(w.BILATERAL_STD, w.COLOR_STD, weight=w.BILATERAL_WEIGHT),
    ]

    def refine(logits: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
        if logits.ndim == 3:
            return refine(logits[None], image[None])[0]
        refined = detops.dense_crf(
            logits, image, kernels, iterations=w.CRF_STEPS, data_format=mode.data_format
        )
        # pydensecrf's time includes the softmax, so ours does.
        return tf.nn.softmax(refined, 1 if mode.data_format == "channels_first" else -1)

    return _map_case(refine, data, mode)


def _map_case(function: Callable[..., Any], data: w.Arrays, mode: Mode) -> Case:
    """A case whose maps are in the mode's format. A kernel has one layout in both."""
    if mode.data_format == "channels_last":
        return graph_case(function, data, mode)
    maps = to_channels_first({name: x for name, x in data.items() if name != "kernel"})
    case = graph_case(function, data | maps, mode)

    def read(tensors: list[tf.Tensor]) -> list[np.ndarray]:
        results = case.read(tensors)
        end = -1 if "kernel" in data and "grad" in data else len(results)
        return [*to_channels_last(results[:end], maps), *results[end:]]

    return replace(case, read=read)

"""detops, through its public TensorFlow functions."""

from typing import Any

import tensorflow as tf

import detops
from benchmarks import workloads as w
from benchmarks.contenders import Case
from benchmarks.contenders.tf_case import graph_case


def versions() -> dict[str, str]:
    return {"detops": detops.__version__, "detops instruction set": detops.build_info()["isa"]}


def roi_max_pool(data: w.Arrays, xla: bool = False) -> Case:
    def pool(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_pool(features, rois, w.BINS, spatial_scale=1 / w.STRIDE)

    return graph_case(pool, data, xla)


def roi_bilinear_pool(data: w.Arrays, xla: bool = False) -> Case:
    def pool(features: tf.Tensor, unit_rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_pool(features, unit_rois, w.BINS, method="bilinear")

    return graph_case(pool, data, xla)


def roi_align(data: w.Arrays, xla: bool = False) -> Case:
    def align(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return detops.roi_align(
            features, rois, w.BINS, spatial_scale=1 / w.STRIDE, sampling_ratio=w.ALIGN_SAMPLES
        )

    return graph_case(align, data, xla)


def deformable_psroi_pool(data: w.Arrays, xla: bool = False) -> Case:
    def pool(features: tf.Tensor, rois: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        return detops.deformable_psroi_pool(
            features,
            rois,
            offsets,
            w.BINS,
            spatial_scale=1 / w.STRIDE,
            sampling_ratio=w.PSROI_SAMPLES,
            offset_scale=w.PSROI_OFFSET_SCALE,
        )

    return graph_case(pool, data, xla)


def deform_conv2d(data: w.Arrays, xla: bool = False) -> Case:
    def convolve(features: tf.Tensor, offsets: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return detops.deform_conv2d(
            features, offsets, kernel, padding=w.CONV_PADDING, dilation_rate=w.CONV_DILATION
        )

    return graph_case(convolve, data, xla)


def multibox_target(data: w.Arrays, xla: bool = False) -> Case:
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

    return graph_case(match, data, xla)


def target_assign(data: w.Arrays, xla: bool = False) -> Case:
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

    return graph_case(assign, data, xla)


def nms(data: w.Arrays, xla: bool = False) -> Case:
    def suppress(boxes: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        indices, _ = detops.nms(boxes[None], scores[None], w.NMS_KEEP, iou_threshold=w.NMS_IOU)
        return indices[0]

    return graph_case(suppress, data, xla)


def dense_crf(data: w.Arrays, xla: bool = False) -> Case:
    kernels = [
        detops.CRFKernel(w.GAUSSIAN_STD, weight=w.GAUSSIAN_WEIGHT),
        detops.CRFKernel(w.BILATERAL_STD, w.COLOR_STD, weight=w.BILATERAL_WEIGHT),
    ]

    def refine(logits: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
        refined = detops.dense_crf(logits[None], image[None], kernels, iterations=w.CRF_STEPS)
        return tf.nn.softmax(refined[0])  # pydensecrf's time includes it, so ours does.

    return graph_case(refine, data, xla)

"""OpenVINO's ROI pooling, which is mkl-dnn's. Maps are `(batch, channels, height, width)`."""

import tensorflow as tf

from detops import ops
from detops.arguments import IntPair, TensorLike, op_function, real_tensors, refuse_autocast

__all__ = ["ROIPooling"]


@op_function
def ROIPooling(
    data: TensorLike,
    rois: TensorLike,
    output_size: IntPair,
    spatial_scale: float,
    method: str = "max",
) -> tf.Tensor:
    """Pools to `(num_rois, channels, rows, cols)`; see `detops.roi_pool`.

    `rois` has rows `(image, x1, y1, x2, y2)`. The first with image -1 ends the list: it and
    all later rows give zeros.

    Example:

    >>> data = tf.reshape(tf.range(16.0), (1, 1, 4, 4))
    >>> rois = [[0, 0, 0, 3, 3], [-1, 0, 0, 0, 0], [0, 0, 0, 3, 3]]
    >>> ROIPooling(data, rois, (1, 1), 1.0)[:, 0, 0, 0].numpy().tolist()
    [15.0, 0.0, 0.0]
    """
    refuse_autocast(rois=rois)
    (rois,) = real_tensors(rois=(rois, "num_rois, 5"))
    ended = tf.cumsum(tf.cast(rois[:, :1] == -1, tf.int32)) > 0
    return ops.roi_pool(
        data,
        tf.where(ended, -tf.ones_like(rois), rois),
        output_size,
        spatial_scale=spatial_scale,
        method=method,
        data_format="channels_first",
    )

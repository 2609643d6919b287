"""A detector's last step."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    choice,
    number,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
    refuse_unused,
    sizes,
    tensor,
)
from detops.boxes.coding import decode_boxes
from detops.boxes.selection import best_candidates, clip_boxes, is_usable, take
from detops.boxes.voting import vote
from detops.ops import nms, soft_nms
from detops.ops.targets import SSD_VARIANCES

ACTIVATIONS = ("softmax", "sigmoid")
SUPPRESSIONS = ("hard", "soft")


class Detections(NamedTuple):
    """Each image's detections, best first, then padding.

    Attributes:
        boxes: `(batch, max_outputs, 4)`, padded with zeros.
        scores: `(batch, max_outputs)` probabilities, padded with zeros.
        labels: int32 `(batch, max_outputs)` classes from 0, padded with -1.
        counts: int32 `(batch,)`, the number of rows before the padding.
    """

    boxes: tf.Tensor
    scores: tf.Tensor
    labels: tf.Tensor
    counts: tf.Tensor


@op_function
def decode_detections(
    anchors: TensorLike,
    deltas: TensorLike,
    logits: TensorLike,
    image_size: TensorLike | None = None,
    *,
    activation: str = "softmax",
    max_outputs: int = 100,
    max_candidates: int | None = 2000,
    score_threshold: float = 0.01,
    suppression: str = "hard",
    iou_threshold: float = 0.45,
    sigma: float = 0.5,
    voting_threshold: float | None = None,
    variances: Sequence[float] = SSD_VARIANCES,
) -> Detections:
    """Turns a head's deltas and logits into labelled boxes, as SSD and Faster R-CNN do.

    Every pair of an anchor and a class is a candidate, scored by its probability.
    The best candidates go through non-maximum suppression, class by class.
    Boxes that are not finite or have no area are dropped, so the padding rows of
    `generate_proposals` are harmless as `anchors`. Ties go to the lowest anchor, then
    the lowest class.

    Args:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`.
        deltas: `(batch, num_anchors, 4)`, as `decode_boxes` takes them; or
            `(batch, num_anchors, num_classes, 4)`, with none for the background.
        logits: `(batch, num_anchors, 1 + num_classes)`; the first is the background.
            With "sigmoid", `(batch, num_anchors, num_classes)`.
        image_size: `(height, width)`, or `(batch, 2)` of them, to clip the boxes to.
        activation: "softmax", as `multibox_loss` trains, or "sigmoid", as `focal_loss` does.
        max_outputs: Rows in the result.
        max_candidates: How many candidates per image enter suppression; None for all.
        score_threshold: A candidate needs a probability above this.
        suppression: "hard" drops overlapping boxes, by `nms`. "soft" lowers their scores, by
            `soft_nms`; the lowered scores are returned, and must still pass `score_threshold`.
        iou_threshold: For "hard": a box suppresses those of its class that it overlaps by more.
        sigma: For "soft": a box multiplies the scores of its class by `exp(-IoU ** 2 / sigma)`.
            This is the paper's sigma, and twice TensorFlow's `soft_nms_sigma`.
        voting_threshold: If given, a kept box moves to the mean, weighted by score, of its class's
            boxes that it overlaps by more, even those under `score_threshold`. That places it more
            exactly, at a cost in proportion to `max_outputs * max_candidates`.
        variances: The four divisors that the deltas were encoded with.

    Returns:
        `Detections(boxes, scores, labels, counts)`.

    Example:

    >>> priors = [[0, 0, 10, 10], [1, 0, 11, 10]]
    >>> logits = [[[0.0, -9.0, 2.0], [0.0, -9.0, 3.0]]]
    >>> found = decode_detections(priors, tf.zeros((1, 2, 4)), logits, max_outputs=2)
    >>> found.boxes.numpy().tolist(), found.labels.numpy().tolist()
    ([[[1.0, 0.0, 11.0, 10.0], [0.0, 0.0, 0.0, 0.0]]], [[1, -1]])
    """
    check_suppression(suppression, iou_threshold, sigma)
    refuse_autocast(anchors=anchors)
    anchors, deltas, probabilities = _predictions(anchors, deltas, logits, activation)
    batch, num_anchors, num_classes = sizes(probabilities)

    is_per_class = deltas.shape.rank == 4
    if is_per_class:
        boxes = decode_boxes(anchors[..., None, :], deltas, variances=variances)
        boxes = tf.reshape(boxes, [batch, num_anchors * num_classes, 4])
    else:
        boxes = decode_boxes(anchors, deltas, variances=variances)
    if image_size is not None:
        boxes = clip_boxes(boxes, image_size)
    usable = is_usable(boxes)

    scores, pairs = best_candidates(
        tf.reshape(probabilities, [batch, num_anchors * num_classes]),
        usable if is_per_class else tf.repeat(usable, num_classes, axis=1),
        max_candidates,
    )
    boxes = take(boxes, pairs if is_per_class else pairs // num_classes)
    labels = pairs % num_classes
    options = {"score_threshold": score_threshold, "labels": labels}
    if suppression == "hard":
        kept, counts = nms(boxes, scores, max_outputs, iou_threshold=iou_threshold, **options)
        kept_scores = take(scores, kept)
    else:
        kept, kept_scores, counts = soft_nms(boxes, scores, max_outputs, sigma=sigma, **options)
        kept_scores = tf.cast(kept_scores, scores.dtype)

    if voting_threshold is None:
        boxes = take(boxes, kept)
    else:
        threshold = number_in("voting_threshold", voting_threshold, 0, 1)
        boxes = vote(boxes, scores, labels, kept, threshold)
        if image_size is not None:  # A mean may be rounded past the edge.
            boxes = clip_boxes(boxes, image_size)
    return Detections(boxes, kept_scores, take(labels, kept, fill=-1), counts)


def check_suppression(suppression: str, iou_threshold: float, sigma: float) -> None:
    """Refuses the option of the kind of suppression that is not in use."""
    if choice("suppression", suppression, SUPPRESSIONS) == "hard":
        refuse_unused('unless `suppression` is "soft"', sigma=(sigma, 0.5))
        return
    refuse_unused('unless `suppression` is "hard"', iou_threshold=(iou_threshold, 0.45))
    if not number("sigma", sigma) > 0:
        raise ArgumentValueError(f"`sigma` must be above 0, but it is {sigma}.")


def _predictions(
    anchors: TensorLike, deltas: TensorLike, logits: TensorLike, activation: str
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the anchors, the deltas and `(batch, num_anchors, num_classes)` probabilities."""
    has_background = choice("activation", activation, ACTIVATIONS) == "softmax"
    rank = tensor("deltas", deltas).shape.rank
    if rank is None:
        raise ArgumentValueError("`deltas` must have a known rank, 3 or 4, but it has none.")
    is_per_class = rank == 4
    deltas, logits, anchors = real_tensors(
        deltas=(deltas, f"batch, num_anchors, {'num_classes, ' if is_per_class else ''}4"),
        logits=(logits, f"batch, num_anchors, {'1 + ' if has_background else ''}num_classes"),
        anchors=(anchors, "[batch], num_anchors, 4"),
    )
    if logits.shape[-1] in (0, int(has_background)):
        columns = "for the background and one per class" if has_background else "per class"
        raise ArgumentValueError(
            f"`logits` needs a column {columns}, but its shape is {logits.shape}."
        )
    probabilities = tf.nn.softmax(logits)[..., 1:] if has_background else tf.sigmoid(logits)
    if is_per_class and not deltas.shape[2:3].is_compatible_with(probabilities.shape[2:]):
        raise ArgumentValueError(
            f"`deltas` must have a row for each of the {probabilities.shape[2]} classes of "
            f"`logits` and none for the background, but its shape is {deltas.shape}."
        )
    return anchors, deltas, probabilities

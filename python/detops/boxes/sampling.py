"""Random samples with a set share of positives, which the two stages of Faster R-CNN train on."""

from typing import NamedTuple

import tensorflow as tf

from detops import arguments
from detops.arguments import (
    ArgumentTypeError,
    TensorLike,
    check_shapes,
    coordinates,
    integer,
    number_in,
    op_function,
    refuse_autocast,
)
from detops.boxes.selection import take
from detops.ops import Targets

# What each field holds for an anchor that does not count.
_IGNORED = Targets(boxes=0, box_weights=0, labels=-1, label_weights=0, matches=-1)


class SampledProposals(NamedTuple):
    """Each image's positives, then its negatives, then padding.

    Attributes:
        boxes: `(batch, num_samples, 4)`, padded with zeros; the ROI ops take it as `rois`.
        targets: `Targets` with `num_samples` rows. Padding has the label -1 and no weight.
        indices: int32 `(batch, num_samples)` rows of the proposals, padded with -1.
    """

    boxes: tf.Tensor
    targets: Targets
    indices: tf.Tensor


@op_function
def sample_anchors(
    targets: Targets, seed: TensorLike, *, num_samples: int = 256, positive_fraction: float = 0.5
) -> Targets:
    """Keeps a balanced random sample of each image's anchors, and marks the others as ignored.

    Positives are drawn first, up to their share, and negatives fill the rest as far as they go.
    No anchor is drawn twice, and an ignored one is never drawn.

    Args:
        targets: What `match_boxes` or `multibox_target` returned.
        seed: Two integers, on which alone the draw depends. Pass new ones at each step, such as
            `generator.next()` of a `keras.random.SeedGenerator`.
        num_samples: The most anchors to keep in an image.
        positive_fraction: At most `int(num_samples * positive_fraction)` of them are positives.

    Returns:
        `Targets` of the same shape. An anchor that is left out has the label -1 and no weight.

    Example:

    >>> import detops
    >>> anchors = [[0, 0, 1, 1]] * 5 + [[2, 2, 3, 3]] * 5
    >>> targets = detops.match_boxes(anchors, [[[0, 0, 1, 1]]], [[0]])
    >>> sorted(sample_anchors(targets, (1, 2), num_samples=4).labels[0].numpy().tolist())
    [-1, -1, -1, -1, -1, -1, 0, 0, 1, 1]
    """
    targets = _checked(targets)
    drawn = _draw(targets, seed, num_samples, positive_fraction)
    batch, num_anchors = arguments.sizes(targets.labels)
    images = tf.broadcast_to(tf.range(batch)[:, None], tf.shape(drawn))
    # Padding lands in a first column, which is then dropped.
    places = tf.stack([images, drawn + 1], -1)
    kept = tf.scatter_nd(places, tf.ones_like(drawn, tf.float32), [batch, num_anchors + 1])[:, 1:]
    kept = tf.ensure_shape(kept > 0, targets.labels.shape)
    return Targets._make(
        tf.where(kept[..., None] if field.shape.rank == 3 else kept, field, fill)
        for field, fill in zip(targets, _IGNORED, strict=True)
    )


@op_function
def sample_proposals(
    proposals: TensorLike,
    targets: Targets,
    seed: TensorLike,
    *,
    num_samples: int = 512,
    positive_fraction: float = 0.25,
) -> SampledProposals:
    """Gathers a balanced random sample of each image's proposals, for a second stage to pool.

    The draw is that of `sample_anchors`. All positives lie in the first
    `int(num_samples * positive_fraction)` rows, so a mask head needs only those.

    Args:
        proposals: `(batch, num_proposals, 4)`.
        targets: What `match_boxes` returned for them.
        seed: Two integers, as for `sample_anchors`.
        num_samples: Rows in the result.
        positive_fraction: The greatest share of those rows that are positives.

    Returns:
        `SampledProposals(boxes, targets, indices)`.

    Example:

    >>> import detops
    >>> proposals = [[[2, 2, 3, 3], [0, 0, 1, 1], [0, 0, 0, 0]]]
    >>> targets = detops.match_boxes(proposals, [[[0, 0, 1, 1]]], [[6]])
    >>> sample = sample_proposals(proposals, targets, (1, 2), num_samples=4)
    >>> sample.indices.numpy().tolist(), sample.targets.labels.numpy().tolist()
    ([[1, 0, -1, -1]], [[7, 0, -1, -1]])
    """
    refuse_autocast(proposals=proposals)
    targets = _checked(targets)
    axes = "batch, num_proposals, 4"
    proposals = arguments.with_rank(
        "proposals", coordinates("proposals", proposals), 3, f"({axes})"
    )
    check_shapes(targets=(targets.boxes, axes), proposals=(proposals, axes))
    drawn = _draw(targets, seed, num_samples, positive_fraction)
    gathered = (take(field, drawn, fill) for field, fill in zip(targets, _IGNORED, strict=True))
    return SampledProposals(take(proposals, drawn), Targets._make(gathered), drawn)


def _draw(
    targets: Targets, seed: TensorLike, num_samples: int, positive_fraction: float
) -> tf.Tensor:
    """Returns `(batch, num_samples)` anchors: positives, then negatives, then -1."""
    num_samples = integer("num_samples", num_samples, minimum=1)
    most_positives = int(num_samples * number_in("positive_fraction", positive_fraction, 0, 1))
    # XLA draws the same integers as TensorFlow if the algorithm is named, but not the same floats.
    shape = tf.shape(targets.labels)
    keys = tf.random.stateless_uniform(shape, _seed(seed), 0, 2**24, tf.int32, alg="philox")
    keys = tf.cast(keys, tf.float32)

    def shuffled(eligible: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(
            tf.where(eligible, keys, -1), [[0, 0], [0, num_samples]], constant_values=-1
        )
        best = tf.math.top_k(padded, num_samples)
        return tf.where(best.values >= 0, best.indices, -1)

    counted = targets.label_weights != 0
    positives = shuffled(counted & (targets.matches >= 0))
    negatives = shuffled(counted & (targets.matches < 0))

    rows = tf.range(num_samples)
    is_positive = (positives >= 0) & (rows < most_positives)
    num_positives = tf.reduce_sum(tf.cast(is_positive, tf.int32), 1, keepdims=True)
    return tf.where(is_positive, positives, take(negatives, tf.maximum(rows - num_positives, -1)))


def _seed(value: TensorLike) -> tf.Tensor:
    seed = arguments.tensor("seed", value)
    if not seed.dtype.is_integer:
        raise ArgumentTypeError(f"`seed` must be two integers, but it is {value!r}.")
    check_shapes(seed=(seed, "2"))
    return tf.cast(seed, tf.int64)


def _checked(targets: Targets) -> Targets:
    # Keras hands a saved model's named tuples back as plain ones.
    if not isinstance(targets, tuple | list) or len(targets) != len(Targets._fields):
        raise ArgumentTypeError(f"`targets` must be a Targets, but it is {targets!r}.")
    fields = {}
    for field, value in zip(Targets._fields, targets, strict=True):
        name = f"targets.{field}"
        convert = arguments.indices if field in ("labels", "matches") else coordinates
        axes = "batch, num_anchors, 4" if field == "boxes" else "batch, num_anchors"
        rank = len(axes.split(", "))
        fields[name] = arguments.with_rank(name, convert(name, value), rank, f"({axes})"), axes
    check_shapes(**fields)
    return Targets._make(value for value, _ in fields.values())

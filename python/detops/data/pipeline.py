"""A dataset as a stream of batches, in Keras's bounding-box form."""

from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from detops._images import resize_image
from detops.data.augmentation import Augmentation
from detops.data.dataset import Dataset
from detops.data.images import load_picture

_SAME_COLORS = np.eye(4, 3, dtype=np.float32)
_SEEDS = 2**63


def batches(
    dataset: Dataset,
    image_size: tuple[int, int],
    batch_size: int,
    *,
    augment: bool | Augmentation = False,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    """One epoch of `dataset`, decoded as it is needed. Crowd boxes are left out.

    Args:
        dataset: What `read` returned, or a subset of it.
        image_size: `(height, width)` to which images are stretched.
        batch_size: Images in a batch; the last one may have fewer.
        augment: Whether, or how, to vary the images.
        shuffle: Whether to shuffle them.
        seed: Makes every pass have the same order and augmentation. With None each pass draws
            its own, from NumPy's global generator, which `keras.utils.set_random_seed` sets.

    Returns:
        Batches of `{"images": (batch, height, width, 3), "bounding_boxes": {"boxes":
        (batch, most, 4), "labels": (batch, most)}}`. Images are float32 from 0 to 255, boxes
        `(x1, y1, x2, y2)` in their pixels, and labels int32, padded with -1 up to the most
        that any image has.
    """
    if np.shape(image_size) != (2,) or not all(_is_count(side, 1) for side in image_size):
        raise ValueError(f"batches: `image_size` must be (height, width), but is {image_size!r}")
    if not _is_count(batch_size, 1):
        raise ValueError(f"batches: `batch_size` must be an integer from 1, but is {batch_size!r}")
    if seed is not None and not (_is_count(seed, 0) and seed < _SEEDS):
        raise ValueError(f"batches: `seed` must be None or from 0 to 2**63 - 1, but is {seed!r}")
    if not isinstance(augment, bool | Augmentation):
        raise TypeError(f"batches: `augment` must be a bool or an Augmentation, but is {augment!r}")
    if not (samples := dataset.samples):
        raise ValueError("batches: `dataset` has no images")
    height, width = map(int, image_size)
    augmentation = Augmentation() if augment is True else augment
    most = max(int(np.sum(~sample.crowd)) for sample in samples) or 1

    def plan() -> np.ndarray:
        """Returns a row for each image in a pass: its index, and the seed of the pass."""
        own_seed = np.random.randint(_SEEDS) if seed is None else seed
        order = np.arange(len(samples))
        if shuffle:
            np.random.default_rng([own_seed, 0]).shuffle(order)
        return np.stack([order, np.full_like(order, own_seed)], axis=1)

    def load(index: int, own_seed: int) -> tuple[np.ndarray, ...]:
        sample = samples[index]
        boxes = sample.boxes[~sample.crowd] / np.tile([sample.width, sample.height], 2)
        labels = sample.labels[~sample.crowd]
        if augmentation:
            # A generator to each image, so that the threads' timing changes nothing.
            random = np.random.default_rng([int(own_seed), 1 + int(index)])
            pixels = load_picture(sample.path, at_least=(2 * height, 2 * width))
            colors = augmentation.recolor(pixels, random)
            pixels, boxes, kept = augmentation.reframe(pixels, boxes, random)
            labels = labels[kept]
        else:
            pixels, colors = load_picture(sample.path), _SAME_COLORS
        padded_boxes, padded_labels = np.zeros((most, 4), np.float32), np.full(most, -1, np.int32)
        padded_boxes[: len(boxes)] = boxes * [width, height, width, height]
        padded_labels[: len(labels)] = labels
        return pixels, colors, padded_boxes, padded_labels

    @tf.autograph.experimental.do_not_convert
    def example(index: tf.Tensor, own_seed: tf.Tensor) -> dict[str, Any]:
        pixels, colors, boxes, labels = tf.numpy_function(
            load, [index, own_seed], [tf.uint8, tf.float32, tf.float32, tf.int32], stateful=False
        )
        image = resize_image(tf.ensure_shape(pixels, (None, None, 3)), (height, width))
        if augmentation:
            image = tf.reshape(image, (-1, 3)) @ colors[:3] + colors[3]
        return {
            "images": tf.reshape(tf.clip_by_value(image, 0, 255), (height, width, 3)),
            "bounding_boxes": {
                "boxes": tf.ensure_shape(boxes, (most, 4)),
                "labels": tf.ensure_shape(labels, (most,)),
            },
        }

    @tf.autograph.experimental.do_not_convert
    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        rows = tf.ensure_shape(tf.numpy_function(plan, [], tf.int64), (len(samples), 2))
        return tf.data.Dataset.from_tensor_slices((rows[:, 0], rows[:, 1]))

    examples = (
        tf.data.Dataset.range(1)
        .flat_map(one_pass)
        .apply(tf.data.experimental.assert_cardinality(len(samples)))
        .map(example, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
    )
    return examples.batch(batch_size).prefetch(2)


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least

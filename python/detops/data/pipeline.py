"""A dataset as a stream of batches, in Keras's bounding-box form."""

import re
from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from detops._images import resize_image
from detops.data.augmentation import Augmentation, View
from detops.data.dataset import Dataset, Sample
from detops.data.exiting import LOADS
from detops.data.images import load_picture
from detops.data.problems import FileError, Kind, Problem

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
    masks: bool = False,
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
        masks: Whether to add each box's instance mask. Every box must then have one.

    Returns:
        Batches of `{"images": (batch, height, width, 3), "bounding_boxes": {"boxes":
        (batch, most, 4), "labels": (batch, most)}}`. Images are float32 from 0 to 255, boxes
        `(x1, y1, x2, y2)` in their pixels, and labels int32, padded with -1 up to the most
        that any image has. With `masks`, also `"masks": (batch, most, height, width)`, uint8,
        which is 1 on the object.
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
    for sample in samples if masks else ():
        sample.require_masks()
    height, width = map(int, image_size)
    augmentation = Augmentation() if augment is True else augment
    augmentation = augmentation and augmentation.for_dataset(dataset)
    most = max(len(sample.crowd) - int(np.count_nonzero(sample.crowd)) for sample in samples) or 1

    def plan() -> np.ndarray:
        """Returns a row for each image in a pass: its index, and the seed of the pass."""
        own_seed = np.random.randint(_SEEDS) if seed is None else seed
        order = np.arange(len(samples))
        if shuffle:
            np.random.default_rng([own_seed, 0]).shuffle(order)
        return np.stack([order, np.full_like(order, own_seed)], axis=1)

    def load(index: int, own_seed: int) -> tuple[np.ndarray, ...]:
        # A generator to each image, so that the threads' timing changes nothing.
        random = np.random.default_rng([int(own_seed), 1 + int(index)])
        try:
            with LOADS.running():
                return _load(
                    samples[index], (width, height), most, augmentation or None, random, masks
                )
        except FileError:
            raise
        except Exception as error:
            cause = f"the image cannot be prepared: {error or type(error).__name__}"
            raise FileError(Problem(Kind.BROKEN_IMAGE, samples[index].path, cause)) from error

    @tf.autograph.experimental.do_not_convert
    def example(index: tf.Tensor, own_seed: tf.Tensor) -> dict[str, Any]:
        types = [tf.uint8, tf.float32, tf.float32, tf.int32, tf.uint8]
        pixels, colors, boxes, labels, instances = tf.numpy_function(
            load, [index, own_seed], types, stateful=False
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
            **({"masks": tf.ensure_shape(instances, (most, height, width))} if masks else {}),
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
    # TensorFlow's autotuning thread can miss the end of a pass, which then waits up to a minute
    # for it to wake. Without it, AUTOTUNE means a call for each core.
    options = tf.data.Options()
    options.autotune.enabled = False
    return examples.batch(batch_size).prefetch(2).with_options(options)


def failure_in(error: tf.errors.OpError) -> str:
    """One line for an error that came out of `batches`, where TensorFlow's has many."""
    found = re.search(r"FileError: (.*)", error.message)
    return found[1] if found else f"The input pipeline failed: {error.message.splitlines()[0]}"


def _load(
    sample: Sample,
    size: tuple[int, int],
    most: int,
    augmentation: Augmentation | None,
    random: np.random.Generator,
    masks: bool,
) -> tuple[np.ndarray, ...]:
    """The pixels and their colour map, and the boxes, labels and masks, padded to `most`."""
    width, height = size
    if augmentation:
        pixels = load_picture(sample.path, at_least=(2 * height, 2 * width))
        colors, view = (
            augmentation.recolor(pixels, random),
            augmentation.choose_view(pixels, random),
        )
    else:
        pixels = load_picture(sample.path)
        colors, view = _SAME_COLORS, View.whole(pixels)
    rows = np.flatnonzero(~sample.crowd)
    in_view, kept = view.of_boxes(sample.boxes[rows] / np.tile([sample.width, sample.height], 2))
    rows = rows[kept]

    boxes, labels = np.zeros((most, 4), np.float32), np.full(most, -1, np.int32)
    boxes[: len(rows)], labels[: len(rows)] = in_view * np.tile(size, 2), sample.labels[rows]
    instances = np.zeros((most if masks else 0, height, width), np.uint8)
    for instance, mask in zip(instances, sample.masks()[rows] if masks else (), strict=False):
        instance[:] = view.of_mask(mask, size)
    return view.of_pixels(pixels), colors, boxes, labels, instances


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least

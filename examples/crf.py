"""Trains a dense CRF behind a segmentation network, and compares it with fixed ones on COCO.

True masks, shrunk and enlarged again, stand in for the network's output. Fits on train2017, and
prints IoU / boundary IoU on val2017. Needs pycocotools and scikit-image.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from crf_masks import Coarsening, Sample, crops, load, scores

import detops
from detops import CRFKernel

BLOCKY, SMOOTH = ([Coarsening(factor, smooth) for factor in (16, 32)] for smooth in (False, True))
CUSTOMARY = [CRFKernel(3, weight=3), CRFKernel(80, 13, weight=10)]
FIRST_GUESS = [CRFKernel(3, weight=2), CRFKernel(12, 15, weight=6), CRFKernel(24, weight=-4)]


def build_model(crf: detops.layers.DenseCRF, learn_guide: bool) -> keras.Model:
    photo = keras.Input((None, None, 3))
    logits = keras.Input((None, None, None))  # with a real network: logits = network(photo)
    guide = photo
    if learn_guide:
        # The colour space in which the CRF compares pixels. It starts as RGB.
        mix = keras.layers.Conv2D(3, 1, use_bias=False, kernel_initializer="zeros")
        guide = photo + mix(photo / 4)
    return keras.Model((logits, photo), crf(logits, guide))


def soft_iou_loss(truth: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Unlike cross-entropy, it minds a small object as much as a large one."""
    # Sharpened, so that being right counts and being sure does not.
    predicted, truth = tf.nn.softmax(3 * logits)[..., 1:], truth[..., 1:]
    intersection = tf.reduce_sum(predicted * truth, (1, 2))
    union = tf.reduce_sum(predicted + truth, (1, 2)) - intersection
    present = tf.reduce_sum(tf.reduce_max(truth, (1, 2)), -1)
    return 1 - tf.reduce_sum(intersection / (union + 1), -1) / present


def fit(
    kernels: list[CRFKernel] | None,
    batches: tf.data.Dataset,
    steps: int,
    learn_guide: bool,
) -> keras.Model:
    # Each photo numbers its own few categories, so a compatibility of labels would mean nothing.
    crf = detops.layers.DenseCRF(kernels, learn_widths=True, learn_compatibility=False, name="crf")
    model = build_model(crf, learn_guide)
    rate = keras.optimizers.schedules.CosineDecay(0.08, steps)
    # XLA would compile again for each size of crop and number of labels.
    model.compile(
        keras.optimizers.Adam(rate, global_clipnorm=0.1), soft_iou_loss, jit_compile=False
    )
    model.fit(batches.take(steps), steps_per_epoch=steps, shuffle=False, verbose=0)
    return model


def measure(refine: Callable, samples: Sequence[Sample], coarsening: Coarsening) -> str:
    found = []
    for photo, truth in samples:
        refined = refine(coarsening.logits(truth)[None], np.float32(photo[None]))
        found += scores(np.argmax(refined[0], -1), truth)
    return "{:.1f} / {:.1f}".format(*100 * np.mean(found, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="holds annotations, train2017 and val2017")
    parser.add_argument("--photos", type=int, default=50, help="per split (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=250, help="default: %(default)s")
    parser.add_argument("--fit-defaults", action="store_true", help="only fit and print kernels")
    arguments = parser.parse_args()
    if min(arguments.photos, arguments.steps) < 1:
        parser.error(f"--photos {arguments.photos} and --steps {arguments.steps} must be positive")
    try:
        train, val = (load(arguments.coco, s, arguments.photos) for s in ("train2017", "val2017"))
    except OSError as error:
        parser.error(f"cannot read COCO: {error}")

    if arguments.fit_defaults:
        model = fit(FIRST_GUESS, crops(train, BLOCKY + SMOOTH), arguments.steps, learn_guide=False)
        for kernel in model.get_layer("crf").current_kernels():
            print({name: f"{x:.1f}" for name, x in vars(kernel).items() if tf.is_tensor(x)})
        return

    print("| Mask | No CRF | Customary | Default, no image | Default | Learned |")
    print("|---" * 6 + "|")
    for coarsenings in BLOCKY, SMOOTH:
        model = fit(None, crops(train, coarsenings), arguments.steps, learn_guide=True)
        refiners: list[Callable] = [
            lambda logits, _: logits,
            partial(detops.dense_crf, kernels=CUSTOMARY),
            lambda logits, _: detops.dense_crf(logits),
            detops.dense_crf,
            lambda *inputs, model=model: model(inputs),
        ]
        for coarsening in coarsenings:
            cells = (measure(refine, val, coarsening) for refine in refiners)
            print(f"| {coarsening} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
